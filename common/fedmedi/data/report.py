"""What was read from a site folder, and what was left out and why. It stays at the site."""

import logging

from pydantic import BaseModel

from fedmedi.errors import listing

logger = logging.getLogger(__name__)


class LabelReport(BaseModel):
    labelled: int
    unlabelled: int
    classes: dict[str, int]


class GlucoseSummary(BaseModel):
    """Glucose is in mg/dL. GMI, CV and the shares of readings are percentages."""

    readings: int
    first: str
    last: str
    days: float
    mean: float
    gmi: float
    sd: float
    cv: float
    below_54: float
    below_70: float
    time_in_range: float
    above_180: float
    above_250: float


class VariableReport(BaseModel):
    values: int
    records: int
    spread: list[float]
    """The lowest, median and highest value."""


class ReadReport(BaseModel):
    file: str
    rows: int = 0
    patients: int = 0
    missing: dict[str, int] = {}
    """For each feature, the rows that have no value."""
    spread: dict[str, list[float]] = {}
    """For each number, its lowest, median and highest value."""
    tasks: dict[str, LabelReport] = {}
    dropped: dict[str, int] = {}
    skipped: dict[str, str] = {}
    """By file, why it is of no use."""
    converted: dict[str, str] = {}
    unused_columns: list[str] = []
    unlisted: dict[str, list[str]] = {}
    """By modality, the patients who have no row in the table of patients."""
    images: int = 0
    cgm: dict[str, GlucoseSummary] = {}
    labs: dict[str, VariableReport] = {}
    unused_variables: list[str] = []
    notes: int = 0
    visits: int = 0
    absent_codes: list[str] = []
    """Those of the study's vocabulary that no history has."""

    def drop(self, what: str, count: int) -> None:
        if count:
            self.dropped[what] = self.dropped.get(what, 0) + count

    def log(self) -> None:
        readings = sum(own.readings for own in self.cgm.values())
        counts = {"rows": self.rows, "CGM readings": readings, "images": self.images}
        counts["lab values"] = sum(own.values for own in self.labs.values())
        counts |= {"notes": self.notes, "visits": self.visits}
        read = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        logger.info("%s: read %s of %d patients", self.file, read or "nothing", self.patients)
        for file, reason in self.skipped.items():
            logger.warning("Left out %s: %s", file, reason)
        for what, count in self.dropped.items():
            logger.warning("%s: left out %s: %d", self.file, what, count)
        for modality, patients in self.unlisted.items():
            logger.warning(
                "%s: has no row for the %s of %s", self.file, modality, listing(patients, 5)
            )
        for task, labels in self.tasks.items():
            if labels.unlabelled:
                logger.info("Cases with no label for task %s: %d", task, labels.unlabelled)
