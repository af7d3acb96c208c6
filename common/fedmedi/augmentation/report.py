"""The quality report: `quality.json`, and a page with real and synthetic rows side by side."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy

from fedmedi.arrays import Array
from fedmedi.augmentation import gate
from fedmedi.augmentation.balancing import Batch, Quality
from fedmedi.augmentation.rows import Rows
from fedmedi.config.study import Study
from fedmedi.data.labels import classes
from fedmedi.files import write_atomically
from fedmedi.web.charts import Chart
from fedmedi.web.pages import render

FORMAT = 1
QUALITY_FILE, REPORT_FILE = "quality.json", "report.html"
MAX_SHOWN = 40
_HISTOGRAM_BINS, _DENSITY_BINS = 20, 100

Effect = Sequence[Mapping[str, str | float | None]]
"""A row for each metric."""


@dataclass(frozen=True)
class Overlay:
    """One class. With many features, those that differ most."""

    name: str
    check: gate.ClassCheck
    real: Rows
    drawn: Rows

    @property
    def shown(self) -> list[int]:
        distances = [-own.distance for own in self.check.features]
        return sorted(np.argsort(distances, kind="stable")[:MAX_SHOWN].tolist())

    def charts(self, smooth: bool) -> list[Chart]:
        charts = []
        for name, real, drawn in self._columns(categories=False):
            known = {"Real": real[~np.isnan(real)], "Synthetic": drawn[~np.isnan(drawn)]}
            if all(map(len, known.values())):
                span = tuple(np.quantile(known["Real"], [0.005, 0.995]))
                lines = {side: _outline(own, span, smooth) for side, own in known.items()}
                unit, height = self.real.features[name].unit, "Density" if smooth else "Share"
                charts.append(Chart(name, unit or "", height, lines, counted=False))
        return charts

    def shares(self) -> Iterable[tuple[str, str, float, float]]:
        """Of each category's commonest values, and of missing ones."""
        for name, real, drawn in self._columns(categories=True):
            values = self.real.features[name].values
            counts = np.bincount(real[~np.isnan(real)].astype(int), minlength=len(values))
            for own in np.argsort(-counts, kind="stable")[: gate.BINS]:
                yield name, values[own], (real == own).mean(), (drawn == own).mean()
        for name, real, drawn in (*self._columns(True), *self._columns(False)):
            if np.isnan(real).any():
                yield name, "(missing)", np.isnan(real).mean(), np.isnan(drawn).mean()

    def correlations(self) -> list[list[float]]:
        """Real ones below the diagonal, and synthetic ones above."""
        real, drawn = (
            gate.correlations(own.values[:, self.shown]) for own in (self.real, self.drawn)
        )
        return list((np.tril(real, -1) + np.triu(drawn, 1)).tolist())

    def _columns(self, categories: bool) -> Iterable[tuple[str, Array, Array]]:
        features = list(self.real.features.items())
        for place in self.shown:
            if bool(features[place][1].values) == categories:
                yield features[place][0], self.real.values[:, place], self.drawn.values[:, place]


def write_report(
    study: Study, batches: Sequence[Batch], out: Path, effects: Mapping[str, Effect] = {}
) -> None:
    """Both files describe patients, so only their owner can read them."""
    overlays, courses = {}, {}
    for own in batches:
        task, verdict = own.quality.task, own.quality.verdict
        names, losses = classes(study.tasks[task]), list(enumerate(own.quality.losses, 1))
        courses[task] = Chart(
            "The generator's training",
            "Epoch",
            "Validation loss",
            {"": losses},
            marked=min(losses, key=lambda own: own[1], default=(0,))[0],
        )
        overlays[task] = [
            Overlay(names[at], check, own.real.of_class(at), own.drawn.of_class(at))
            for check in (verdict.classes if verdict else [])
            for at in [check.position]
        ]
    qualities = [own.quality for own in batches]
    page = render(
        __package__,
        "quality.html",
        study=study,
        qualities=qualities,
        overlays=overlays,
        courses=courses,
        effects=effects,
        gate=gate,
    )
    write_atomically(out / REPORT_FILE, page.encode())
    content = {
        "format": FORMAT,
        "tasks": [own.model_dump() for own in qualities],
        "effects": effects,
    }
    write_atomically(out / QUALITY_FILE, json.dumps(content, indent=1).encode())


def read_qualities(folder: Path) -> list[Quality]:
    """Empty if no report is there."""
    path = folder / QUALITY_FILE
    tasks = json.loads(path.read_bytes())["tasks"] if path.exists() else []
    return [Quality.model_validate(own) for own in tasks]


def _outline(values: Array, span: tuple[float, ...], smooth: bool) -> list[tuple[float, float]]:
    bins = _DENSITY_BINS if smooth else _HISTOGRAM_BINS
    counts, edges = np.histogram(values, bins, (span[0], span[1]))
    if not smooth:
        return list(zip(edges.repeat(2)[1:-1], counts.repeat(2) / len(values), strict=True))
    density = scipy.ndimage.gaussian_filter1d(
        counts / len(values) / np.diff(edges), bins / _HISTOGRAM_BINS
    )
    return list(zip((edges[1:] + edges[:-1]) / 2, density, strict=True))
