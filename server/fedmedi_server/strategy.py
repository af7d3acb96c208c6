"""Federated averaging in which every update passes through the secure sum."""

import hashlib
import logging
import math
from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedmedi.arrays import Array
from fedmedi.config.study import Federation
from fedmedi.secure_sum.messages import MAX_PARTICIPANTS, Abandoned
from fedmedi.statistics import Statistics
from fedmedi_server.consortium import Consortium
from fedmedi_server.grid_sum import GridSum, Topic
from fedmedi_server.weighing import Weighing

logger = logging.getLogger(__name__)


def as_record(weights: Array) -> ArrayRecord:
    data = weights.astype("<f4", copy=False).tobytes()
    return ArrayRecord({"model": FlowerArray("float32", weights.shape, "raw", data)})


def from_record(arrays: ArrayRecord) -> Array:
    return np.frombuffer(arrays["model"].data, dtype="<f4")


def sample(sites: list[str], federation: Federation, *draw: int) -> list[str]:
    """The same sites for the same `draw`, whatever the order in which they joined."""
    # Rounded first, or 0.7 * 10 would count as more than 7.
    wanted = max(federation.min_sites, math.ceil(round(federation.fraction * len(sites), 9)))
    by_lot = sorted(sites, key=lambda name: hashlib.sha256(f"{draw} {name}".encode()).digest())
    return sorted(by_lot[: min(wanted, MAX_PARTICIPANTS)])


class SecureFedAvg(Strategy):
    """FedAvg with optional server momentum. FedProx's term is added at the sites.

    Configuring exchanges keys, and aggregating unmasks; either may raise `Abandoned`.
    """

    def __init__(
        self, consortium: Consortium, statistics: Statistics, layout: Mapping[str, slice]
    ) -> None:
        self._consortium, self._statistics, self._layout = consortium, statistics, layout
        self._study = consortium.members.study
        self._velocity: dict[str, Array] = {}
        self._open: tuple[GridSum, Array] | None = None
        self._sampled: list[str] = []
        self._weighing: Weighing | None = None
        self.survivors: list[str] = []
        self.withheld: list[str] = []

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        consortium, attempt = self._consortium, int(str(config.get("attempt", 0)))
        available = consortium.quorum()
        lost_some = attempt and self.survivors != self._sampled
        self._sampled = (lost_some and consortium.retry_with(self.survivors)) or sample(
            available, self._study.federation, self._study.seed, server_round, attempt
        )
        self.survivors = []
        payload = {"model": arrays["model"].data}
        topic = consortium.topic("update", server_round, self._statistics, payload)
        weighing = self._weigh(topic, available if attempt == 0 else None)
        present = [name for name in self._sampled if name in weighing.sites]
        if len(present) >= self._study.federation.min_sites:
            self._sampled = present
        update = GridSum(consortium.members, weighing.applied_to(topic), self._sampled)
        self._open = update, from_record(arrays)
        return update.open()

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        if self._open is None:
            raise RuntimeError("configure_train comes first")
        (update, start), self._open = self._open, None
        try:
            steps = update.close(replies)
        finally:
            self.survivors = update.survivors
        if not steps:
            raise Abandoned("no block has three contributors")
        self.withheld = [name for name in self._layout if name not in steps]
        weights, momentum = start.copy(), self._study.federation.server_momentum
        for name, step in steps.items():
            if momentum:
                step = self._velocity[name] = step + momentum * self._velocity.get(name, 0.0)
            weights[self._layout[name]] += step
        return as_record(weights), MetricRecord({"sites": len(self.survivors)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """None: a `Judge` validates, since it may work without the sites."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        logger.debug("Secure FedAvg: %s", self._study.federation)

    def _weigh(self, topic: Topic, everyone: list[str] | None) -> Weighing:
        """One sum over everyone serves most rounds. A retry does not rely on it."""
        members, known = self._consortium.members, self._weighing
        self._weighing = None
        if everyone and len(everyone) <= MAX_PARTICIPANTS:
            if not (known and set(self._sampled) <= set(known.sites)):
                known = Weighing.of(members, topic, everyone)
            self._weighing = known
            if known.serves(self._sampled):
                return known
        return Weighing.of(members, topic, self._sampled)
