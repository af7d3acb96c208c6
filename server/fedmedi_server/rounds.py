"""The round loop: train, validate, keep the best, save, stop when it no longer improves."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord

from fedmedi.arrays import Array
from fedmedi.errors import FedMediError, listing
from fedmedi.training.loop import running_average
from fedmedi_server.checkpoints import Checkpoints
from fedmedi_server.consortium import Consortium
from fedmedi_server.judges import Judge, Verdict
from fedmedi_server.progress import Progress
from fedmedi_server.strategy import BudgetSpent, SecureFedAvg, as_record, from_record

MIN_GAIN = 1e-4
"""A smaller fall in validation loss counts for the best model, but not for patience."""


@dataclass(frozen=True)
class Rounds:
    consortium: Consortium
    strategy: SecureFedAvg
    judge: Judge
    progress: Progress
    checkpoints: Checkpoints

    def run(self) -> str:
        """Returns why the rounds were cut short, if they were. The best model so far stands."""
        federation, facts = self.consortium.members.study.federation, self.progress.facts
        arrays = as_record(self.progress.weights.latest)
        try:
            while facts.round < min(federation.rounds, facts.improved_round + federation.patience):
                arrays = self._round(facts.round + 1, arrays)
        except BudgetSpent:
            return "" if facts.round else "the sites' privacy budgets are spent"
        except FedMediError as failure:
            return f"round {facts.round + 1} could not finish: {failure}"
        return ""

    def _round(self, number: int, arrays: ArrayRecord) -> ArrayRecord:
        members, facts, weights = (
            self.consortium.members,
            self.progress.facts,
            self.progress.weights,
        )
        federation, started = members.study.federation, time.monotonic()
        traffic = members.traffic.copy()
        arrays = self.consortium.persist(f"round {number}", partial(self._train, number, arrays))
        weights.latest = from_record(arrays)
        weights.average = running_average(members.study, number, weights.average, weights.latest)
        verdict = self._validate(number, weights.average, weights.best)
        gains = facts.gains | {t: facts.gains.get(t, 0) + own for t, own in verdict.gains.items()}
        gain = sum(gains.values())
        # Clipping shifts all risks, which calibration undoes, so loss would choose badly.
        takes_last = bool(members.study.privacy)
        if gain > facts.gain or not facts.best_round or takes_last:
            weights.best, facts.best_round, facts.gains = weights.average, number, gains
        improved = facts.improved_gain is None or gain > facts.improved_gain + MIN_GAIN
        if improved or takes_last or number <= federation.pretraining_rounds:
            facts.improved_round, facts.improved_gain = number, gain
        record = {
            "round": number,
            "sites": self.strategy.survivors,
            "withheld": self.strategy.withheld,
            "seconds": round(time.monotonic() - started, 3),
            "bytes": {way: count - traffic[way] for way, count in members.traffic.items()},
            "gain": gain,
            "gains": gains,
            "validation": {
                task: {name: value for name, value in own.items() if math.isfinite(value)}
                for task, own in verdict.metrics.items()
            },
        }
        facts.history.append(record)
        facts.sites = members.available()
        # Saved before it is told, so that no round that was reported can be lost.
        self.checkpoints.save(self.progress)
        self._report(record)
        return arrays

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
        if verdict is None:
            return Verdict({})
        if not verdict.gains:
            raise FedMediError("fewer than three connected sites have validation patients")
        if not all(map(math.isfinite, verdict.gains.values())):
            raise FedMediError("the validation loss is not finite; lower training.learning_rate")
        return verdict

    def _report(self, record: dict[str, Any]) -> None:
        members, number = self.consortium.members, record["round"]
        figures = [f"{len(record['sites'])} sites"]
        figures += [f"validation gain {record['gain']:.4f}"] if record["gains"] else []
        for task, own in record["validation"].items():
            headline = [name for name in own if name == "auc" or name.startswith("rmse")][:1]
            figures += [f"{task} {name.upper()} {own[name]:.3f}" for name in headline]
        progress, best = (number, members.study.federation.rounds), self.progress.facts.best_round
        text = f"Round {number}: {listing(figures)}"
        members.events.emit("round", text, progress, best_round=best, **record)
