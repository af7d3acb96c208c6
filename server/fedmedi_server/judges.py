"""Where a model is validated and tested: on the server's folder, or at the sites."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fedmedi.arrays import Array, Blocks
from fedmedi.assessment import Assessment, assess, tally
from fedmedi.attacks.success import Success, successes
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.dialogue import Purpose
from fedmedi.evaluation import Scored, score
from fedmedi.models.network import Network
from fedmedi.privacy import membership, scores
from fedmedi.statistics import Statistics
from fedmedi.tasks.base import Readout
from fedmedi.training.examples import Examples
from fedmedi_server.consortium import Consortium

Readouts = Mapping[str, Readout]


@dataclass(frozen=True)
class Verdict:
    gains: dict[str, float]
    """For each task, how much lower the model's mean loss is than its rival's."""
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)


class Judge(Protocol):
    """Models are flat weights. A task that cannot be scored is absent from a result."""

    place: str

    def compare(self, round_: int, model: Array, rival: Array) -> Verdict | None:
        """None where the rounds cannot be compared."""

    def evidence(self, model: Array) -> Blocks:
        """The sums from which each task's readout is fitted."""

    def test(self, model: Array, readouts: Readouts) -> dict[str, Assessment]: ...


class CentralJudge:
    place = "central"

    def __init__(self, study: Study, cohort: Cohort, statistics: Statistics, net: Network) -> None:
        self._study, self._priors = study, statistics.readouts
        self._examples = Examples.prepare(cohort, statistics, study.architecture)
        self._network = net
        self._losses: list[tuple[Array, dict[str, float]]] = []

    def compare(self, round_: int, model: Array, rival: Array) -> Verdict:
        # The rival is the model or the rival of the round before.
        before = next((losses for weights, losses in self._losses if weights is rival), None)
        before = before or {t: own.loss() for t, own in self._score(rival, self._priors).items()}
        scored = self._score(model, self._priors)
        after = {task: own.loss() for task, own in scored.items()}
        self._losses = [(rival, before), (model, after)]
        return Verdict(
            {task: before[task] - after[task] for task in after},
            {task: own.metrics() for task, own in scored.items()},
        )

    def evidence(self, model: Array) -> Blocks:
        return {task: own.sums() for task, own in self._score(model, self._priors).items()}

    def test(self, model: Array, readouts: Readouts) -> dict[str, Assessment]:
        scored = self._score(model, readouts)
        totals = tally(self._examples, scored, self._study.seed)
        return assess(self._study, readouts, totals, scored)

    def _score(self, model: Array, readouts: Readouts) -> dict[str, Scored]:
        self._network.load_flat(model)
        return score(self._network, self._examples, readouts)


@dataclass
class FederatedJudge:
    consortium: Consortium
    statistics: Statistics
    place: str = "federated"

    def compare(self, round_: int, model: Array, rival: Array) -> Verdict | None:
        """Each site scores both, so the verdict is fair whichever sites take part."""
        sums = self._total("comparison", round_, self.statistics.readouts, model=model, rival=rival)
        return Verdict({task: float(gain / weight) for task, (weight, gain) in sums.items()})

    def evidence(self, model: Array) -> Blocks:
        return self._total("validation", 0, self.statistics.readouts, model=model)

    def test(self, model: Array, readouts: Readouts) -> dict[str, Assessment]:
        return assess(self._study, readouts, self._total("test", 0, readouts, model=model))

    def audit(self, model: Array, readouts: Readouts) -> list[Success]:
        """Only sites have members. Their reference models start where the federation did."""
        start = Network.at_start(self._study, self._study.architecture).flat()
        return successes(self._total("audit", 0, readouts, model=model, start=start))

    @property
    def _study(self) -> Study:
        return self.consortium.members.study

    def _total(self, purpose: Purpose, round_: int, readouts: Readouts, **models: Array) -> Blocks:
        fitted = self.statistics.model_copy(update={"readouts": dict(readouts)})
        payload = {name: weights.astype("<f4").tobytes() for name, weights in models.items()}
        return self.consortium.total(self.consortium.topic(purpose, round_, fitted, payload))


class PrivateJudge(FederatedJudge):
    """The sites answer once of each kind, with noise."""

    def compare(self, round_: int, model: Array, rival: Array) -> None:
        return None

    def evidence(self, model: Array) -> Blocks:
        return scores.evidence(self._study, self.statistics.readouts, super().evidence(model))

    def test(self, model: Array, readouts: Readouts) -> dict[str, Assessment]:
        sums = self._total("test", 0, readouts, model=model)
        found = assess(self._study, readouts, scores.tally(self._study, readouts, sums))
        for own in found.values():
            # A sum of absolute gaps, which noise can only raise.
            own.metrics.pop("calibration_error", None)
        return found

    def audit(self, model: Array, readouts: Readouts) -> list[Success]:
        return membership.successes(self._total("audit", 0, readouts, model=model))
