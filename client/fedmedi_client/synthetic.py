"""A site's synthetic rows. They are made once, and stay in its folder."""

import hashlib
import hmac
import logging
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedmedi.augmentation.balancing import balance_all
from fedmedi.augmentation.report import read_qualities, write_report
from fedmedi.augmentation.rows import Rows, class_tasks
from fedmedi.data.cohort import Cohort
from fedmedi.files import write_atomically

logger = logging.getLogger(__name__)

FOLDER = "augmentation"


@dataclass(frozen=True)
class SyntheticRows:
    site_run: Path
    secret: bytes = field(repr=False)

    def of(self, training: Cohort) -> dict[str, Rows]:
        """By task, for those that get any. Other training patients get other rows."""
        real = {task: Rows.of(training, task) for task in class_tasks(training.study)}
        hasher = hashlib.sha256(training.study.digest())
        for own in real.values():
            hasher.update(own.values.tobytes() + own.classes.tobytes())
        path = self.site_run / FOLDER / f"rows-1-{hasher.hexdigest()[:32]}.safetensors"
        if not path.exists():
            self._make(training, path)
        for quality in read_qualities(path.parent):
            logger.log(logging.WARNING if quality.obstacle else logging.INFO, "%s", quality)
        tables = safetensors.numpy.load_file(path)
        return {
            task: real[task].strangers(own[:, 1:], own[:, 0].astype(int))
            for task, own in sorted(tables.items())
        }

    def _make(self, training: Cohort, path: Path) -> None:
        shutil.rmtree(path.parent, ignore_errors=True)
        seed = int.from_bytes(hmac.digest(self.secret, FOLDER.encode(), "sha256")[:7])
        batches = balance_all(training, seed)
        write_report(training.study, list(batches.values()), path.parent)
        tables = {
            task: np.ascontiguousarray(np.column_stack([rows.classes, rows.values]))
            for task, own in batches.items()
            if len(rows := own.accepted)
        }
        write_atomically(path, safetensors.numpy.save(tables))
