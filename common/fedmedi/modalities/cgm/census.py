"""Which kinds of event are recorded. Glucose is scaled by constants, which cost no budget."""

import math

import numpy as np
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.modalities.census import Census
from fedmedi.modalities.cgm.export import EVENTS
from fedmedi.modalities.cgm.windows import SUM_UNIT, Scaling, event_kinds
from fedmedi.privacy.noise import Noisy, Rows

USUAL_MEAN, USUAL_SD = 145.0, 55.0


class CgmCensus(Census):
    sizes = {"events": len(EVENTS)}

    def rows(self, values: Array) -> dict[str, Rows]:
        held = [event_kinds(own.trace) if own else set() for own in values]
        flags = np.array([[kind in own for kind in EVENTS] for own in held], dtype=float)
        return {"events": flags.reshape(-1, len(EVENTS)) / math.sqrt(len(EVENTS))}

    def accepts(self, fitted: JsonValue) -> bool:
        return set(Scaling.model_validate(fitted).events) <= EVENTS.keys()

    def restore(self, sums: Blocks) -> Blocks:
        if not sums:
            return {}
        seen = dict(zip(EVENTS, Noisy.of(sums["events"]).clear, strict=True))
        mean, sd = USUAL_MEAN / SUM_UNIT, USUAL_SD / SUM_UNIT
        events = {kind: np.ones(1) for kind, count in seen.items() if count}
        return {"glucose": np.array([1, mean, mean**2 + sd**2])} | events
