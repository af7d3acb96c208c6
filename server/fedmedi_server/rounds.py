"""The round loop: train, validate, keep the best, stop when it no longer improves."""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord

from fedmedi.arrays import Array
from fedmedi.errors import FedMediError, listing
from fedmedi_server.consortium import Consortium
from fedmedi_server.judges import Judge, Verdict
from fedmedi_server.strategy import SecureFedAvg, as_record, from_record

MIN_GAIN = 1e-4
"""A smaller fall in validation loss counts for the best model, but not for patience."""


@dataclass
class Outcome:
    weights: Array
    best_round: int = 0
    gain: float = 0.0
    """How far the best model's validation loss lies below that of guessing from the prior."""
    history: list[dict[str, Any]] = field(default_factory=list)
    failure: str = ""


@dataclass(frozen=True)
class Rounds:
    consortium: Consortium
    strategy: SecureFedAvg
    judge: Judge

    def run(self, initial: Array) -> Outcome:
        """A failure ends the rounds, and leaves the best model so far in the outcome."""
        outcome = Outcome(initial)
        try:
            self._improve(outcome)
        except FedMediError as failure:
            outcome.failure = f"round {len(outcome.history) + 1} could not finish: {failure}"
        return outcome

    def _improve(self, outcome: Outcome) -> None:
        federation = self.consortium.members.study.federation
        arrays, average = as_record(outcome.weights), outcome.weights
        progress_round, progress_gain = 0, -math.inf
        for number in range(1, federation.rounds + 1):
            started = time.monotonic()
            arrays = self.consortium.persist(
                f"round {number}", partial(self._train, number, arrays)
            )
            # The running average forgets the first, poor rounds faster.
            kept = min(federation.averaging, (number - 1) / (number + 2))
            average = kept * average + (1 - kept) * from_record(arrays)
            verdict = self._validate(number, average, outcome.weights)
            gain = outcome.gain + sum(verdict.gains.values())
            if gain > outcome.gain or not outcome.best_round:
                outcome.weights, outcome.best_round, outcome.gain = average, number, gain
            if gain > progress_gain + MIN_GAIN or number <= federation.pretraining_rounds:
                progress_round, progress_gain = number, gain
            outcome.history.append(self._report(number, gain, verdict, started))
            if number - progress_round >= federation.patience:
                return

    def _train(self, number: int, arrays: ArrayRecord, attempt: int) -> ArrayRecord:
        members, config = self.consortium.members, ConfigRecord({"attempt": attempt})
        messages = self.strategy.configure_train(number, arrays, config, members.grid)
        timeout = members.study.federation.work_seconds
        replies = members.grid.send_and_receive(messages, timeout=timeout)
        return self.strategy.aggregate_train(number, replies)[0]

    def _validate(self, number: int, model: Array, best: Array) -> Verdict:
        if not np.isfinite(model).all():
            raise FedMediError("the weights are not finite; lower training.learning_rate")
        verdict = self.judge.compare(number, model, best)
        if not verdict.gains:
            raise FedMediError("fewer than three connected sites have validation patients")
        if not all(map(math.isfinite, verdict.gains.values())):
            raise FedMediError("the validation loss is not finite; lower training.learning_rate")
        return verdict

    def _report(self, number: int, gain: float, verdict: Verdict, started: float) -> dict[str, Any]:
        members, sites = self.consortium.members, self.strategy.survivors
        metrics = {
            task: {name: value for name, value in own.items() if math.isfinite(value)}
            for task, own in verdict.metrics.items()
        }
        record = {
            "round": number,
            "sites": sites,
            "withheld": self.strategy.withheld,
            "seconds": round(time.monotonic() - started, 3),
            "gain": gain,
            "validation": metrics,
        }
        figures = [f"{len(sites)} sites", f"validation gain {gain:.4f}"]
        for task, own in metrics.items():
            headline = [name for name in own if name == "auc" or name.startswith("rmse")][:1]
            figures += [f"{task} {name.upper()} {own[name]:.3f}" for name in headline]
        progress = (number, members.study.federation.rounds)
        members.events.emit("round", f"Round {number}: {listing(figures)}", progress, **record)
        return record
