"""The mean of a frozen backbone's features. Their spread is a constant, which costs no budget."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.modalities.census import Census
from fedmedi.modalities.fundus.features import TOKENS, features
from fedmedi.modalities.fundus.inputs import FeatureScaling, FrozenInputs
from fedmedi.modalities.fundus.photo import Photo
from fedmedi.privacy.noise import CLEAR, Noisy, Rows

USUAL_SD = 0.3


class FeatureCensus(Census):
    def __init__(self, inputs: FrozenInputs, usable: Callable[[Photo], bool]) -> None:
        self._inputs, self._usable = inputs, usable
        self._size = TOKENS * inputs.settings.width
        self.sizes = {"features": self._size, "photographed": 1}
        self.constant_sizes = {"backbone": inputs.count_sizes()["backbone"]}

    def rows(self, values: Array) -> dict[str, Rows]:
        firsts = [next(filter(self._usable, photos), None) for photos in values]
        held = np.array([own is not None for own in firsts], dtype=bool)
        plain = features([own for own in firsts if own], self._inputs.settings, 1)
        rows = np.zeros((len(values), self._size), dtype=np.float32)
        # Each token has been through a layer norm, so a feature is about one in size.
        rows[held] = plain.reshape(-1, self._size) / math.sqrt(self._size)
        return {"features": rows, "photographed": held[:, None].astype(float)}

    def accepts(self, fitted: JsonValue) -> bool:
        own = FeatureScaling.model_validate(fitted)
        return (
            own.backbone == self._inputs.mark().hex() and len(own.mean) == len(own.sd) == self._size
        )

    def constants(self) -> Blocks:
        return {"backbone": self._inputs.mark_moments()}

    def restore(self, sums: Blocks) -> Blocks:
        if not sums:
            return {}
        total, count = Noisy.of(sums["features"]), Noisy.of(sums["photographed"])
        scale = math.sqrt(self._size) / max(count.values[0], CLEAR * count.sd)
        # Shrunk towards zero by the share of its size that is noise.
        mean = total.values * scale / (1 + (total.sd * scale) ** 2)
        moments = np.concatenate([[1], mean, mean**2 + USUAL_SD**2])
        return {"features": moments, "backbone": sums["backbone"]}
