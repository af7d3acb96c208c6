"""What was read from a site folder, and what was left out and why. It stays at the site."""

import logging

from pydantic import BaseModel

logger = logging.getLogger(__name__)


class LabelReport(BaseModel):
    labelled: int
    unlabelled: int
    classes: dict[str, int]


class ReadReport(BaseModel):
    file: str
    rows: int
    patients: int = 0
    missing: dict[str, int] = {}
    """For each feature, the rows that have no value."""
    tasks: dict[str, LabelReport] = {}
    dropped: dict[str, int] = {}
    converted: dict[str, str] = {}
    unused_columns: list[str] = []

    def drop(self, what: str, count: int) -> None:
        if count:
            self.dropped[what] = count

    def log(self) -> None:
        logger.info("%s: read %d rows of %d patients", self.file, self.rows, self.patients)
        for what, count in self.dropped.items():
            logger.warning("%s: left out %s: %d", self.file, what, count)
        for task, labels in self.tasks.items():
            if labels.unlabelled:
                logger.info("%s: %d rows have no label for %s", self.file, labels.unlabelled, task)
