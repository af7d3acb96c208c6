"""Each feature's coarse histogram, whose last cell counts the missing values."""

from collections.abc import Iterable, Mapping

import numpy as np
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.config.feature import Feature
from fedmedi.data.histogram import Grid
from fedmedi.modalities.census import Census
from fedmedi.modalities.clinical.scaling import SCALES
from fedmedi.privacy.histograms import CoarseGrid
from fedmedi.privacy.noise import Noisy, Rows, one_hot


class ClinicalCensus(Census):
    def __init__(self, features: Mapping[str, Feature], counted: Iterable[str]) -> None:
        self._features, self._names = features, sorted(features)
        self._grids = {name: CoarseGrid(Grid(features[name].range)) for name in counted}
        self.sizes = {
            name: 1 + (len(features[name].values) or grid.size)
            for name, grid in self._grids.items()
        }

    def rows(self, values: Array) -> dict[str, Rows]:
        found: dict[str, Rows] = {}
        for name, size in self.sizes.items():
            column = values[:, self._names.index(name)]
            cells = column if self._features[name].values else self._grids[name].cells(column)
            found[name] = one_hot(np.where(np.isnan(column), size - 1, cells), size)
        return found

    def accepts(self, fitted: JsonValue) -> bool:
        return all(
            name in self._features
            and len(own.knots) == len(own.scaled)
            and bool(own.knots) != bool(self._features[name].values)
            for name, own in SCALES.validate_python(fitted).items()
        )

    def restore(self, sums: Blocks) -> Blocks:
        found = {}
        for name, block in sums.items():
            noisy, values = Noisy.of(block), self._features[name].values
            counts = np.ones(len(values)) if values else self._grids[name].restore(noisy)
            if counts.any() and not noisy.is_plainly_empty:
                found[name] = counts
        return found
