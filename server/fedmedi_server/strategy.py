"""Federated averaging in which every update passes through the secure sum."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedmedi.arrays import Array
from fedmedi.secure_sum.messages import MAX_PARTICIPANTS, Abandoned
from fedmedi_server.consortium import Consortium
from fedmedi_server.grid_sum import GridSum, Topic
from fedmedi_server.progress import Progress
from fedmedi_server.sampling import sample
from fedmedi_server.weighing import Weighing

logger = logging.getLogger(__name__)


class BudgetSpent(Exception):
    """Too few sites of a private study may still train. Rounds that were tried again use it up."""


def as_record(weights: Array) -> ArrayRecord:
    data = weights.astype("<f4", copy=False).tobytes()
    return ArrayRecord({"model": FlowerArray("float32", weights.shape, "raw", data)})


def from_record(arrays: ArrayRecord) -> Array:
    return np.frombuffer(arrays["model"].data, dtype="<f4")


class SecureFedAvg(Strategy):
    """FedAvg with optional server momentum. FedProx's term is added at the sites.

    Configuring exchanges keys, and aggregating unmasks; either may raise `Abandoned`.
    What lasts between rounds is in `progress`.
    """

    def __init__(
        self, consortium: Consortium, progress: Progress, layout: Mapping[str, slice]
    ) -> None:
        self._consortium, self._layout, self._study = consortium, layout, consortium.members.study
        self._statistics, self._census = progress.facts.statistics, progress.facts.census
        self._velocity = progress.weights.velocity
        self._open: tuple[GridSum, Array] | None = None
        self._sampled: list[str] = []
        self.survivors: list[str] = []
        self.withheld: list[str] = []

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        consortium, attempt = self._consortium, int(str(config.get("attempt", 0)))
        members, census = consortium.members, self._census
        available, payload = consortium.quorum(), {"model": arrays["model"].data}
        topic = consortium.topic("update", server_round, self._statistics, payload)
        if attempt:
            # A site's data may have changed, so a retry relies on no earlier totals.
            census.everyone = None
            survivors = self.survivors if self.survivors != self._sampled else []
            retried = consortium.still_here(members.earlier_set or survivors)
        else:
            self._weigh_everyone(topic, available)
            retried = []
        self.survivors = []
        draw = (self._study.seed, server_round, attempt)
        self._sampled = retried or sample(
            members.demands(available), census.holdings, self._study.federation, draw
        )
        weighing = census.everyone
        if not (weighing and weighing.serves(self._sampled)):
            weighing = Weighing.of(members, topic, self._sampled)
            weighed = [name for name in self._sampled if name in weighing.sites]
            self._sampled = consortium.still_here(weighed) or self._sampled
        if self._study.privacy and not weighing.totals and () in weighing.sites.values():
            raise BudgetSpent
        update = GridSum(members, weighing.applied_to(topic), self._sampled)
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
            raise Abandoned("no part of the model was trained by enough sites")
        self.withheld = [name for name in self._layout if name not in steps]
        weights, momentum = start.copy(), self._study.federation.server_momentum
        for name, step in steps.items():
            if momentum:
                velocity = self._velocity[self._layout[name]]
                velocity *= momentum
                step = np.add(velocity, step, out=velocity)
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

    def _weigh_everyone(self, topic: Topic, sites: list[str]) -> None:
        """One sum tells who holds what, and its totals serve most rounds."""
        census = self._census
        if not (census.everyone and set(sites) <= set(census.everyone.sites)):
            # Past the limit of one sum, those not yet known come first.
            unknown_first = sorted(sites, key=census.holdings.__contains__)[:MAX_PARTICIPANTS]
            census.everyone = Weighing.of(self._consortium.members, topic, unknown_first)
            census.holdings |= census.everyone.sites
