"""The best round becomes the model: its readouts, its files and `metrics.json`."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from fedmedi import saved_model
from fedmedi.config.study import Study
from fedmedi.errors import FedMediError, listing
from fedmedi.evaluation import Metrics, as_json
from fedmedi.files import write_atomically
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.statistics import Statistics
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, UnusableLabels
from fedmedi_server.events import Events
from fedmedi_server.judges import Judge
from fedmedi_server.rounds import Outcome

METRICS_FORMAT = 1


@dataclass(frozen=True)
class Publication:
    study: Study
    events: Events
    out: Path
    outcome: Outcome

    def fit_readouts(self, validator: Judge, statistics: Statistics) -> dict[str, Readout]:
        """Calibration and thresholds from validation patients; failing that, the priors stay."""
        try:
            evidence = validator.evidence(self.outcome.weights)
        except FedMediError as failure:
            evidence = {}
            self._fail(f"the validation sum could not finish: {failure}")
        readouts = dict(statistics.readouts)
        for task, kind in task_kinds(self.study).items():
            try:
                if task not in evidence:
                    raise UnusableLabels("could not be summed")
                readouts[task] = kind.refit(evidence[task], readouts[task], slope=True)
            except UnusableLabels as problem:
                text = f"Task {task!r} is not calibrated: its validation labels {problem}"
                self.events.emit("warning", text + ". Each site can run `fedmedi calibrate`")
        if self.outcome.gain <= 0:
            self.events.emit(
                "warning", "On validation patients the model is no better than a guess"
            )
        return readouts

    def write_model(
        self, network: Network, statistics: Statistics, readouts: dict[str, Readout]
    ) -> dict[str, bytes]:
        network.load_flat(self.outcome.weights)
        description = Description(
            study=self.study,
            architecture=self.study.architecture,
            preprocessing=statistics.preprocessing,
            inputs=statistics.inputs,
            readouts=readouts,
            round=self.outcome.best_round,
        )
        files = saved_model.to_files(description, network)
        saved_model.write_files(files, self.out / "model")
        text = f"Round {self.outcome.best_round} is the model, in {self.out / 'model'}"
        self.events.emit("model", text, round=self.outcome.best_round)
        return files

    def write_metrics(self, validator: Judge, tester: Judge, readouts: dict[str, Readout]) -> None:
        test: Metrics = {}
        try:
            test = tester.test(self.outcome.weights, readouts)
        except FedMediError as failure:
            self._fail(f"the test sum could not finish: {failure}")
        if untested := sorted(self.study.tasks.keys() - test.keys()):
            self.events.emit("warning", f"There are no test figures for {listing(untested)}")
        content = {
            "format": METRICS_FORMAT,
            "study": self.study.name,
            "simulated": self.study.simulated,
            "failure": self.outcome.failure or None,
            "best_round": self.outcome.best_round,
            "evaluation": {"validation": validator.place, "test": tester.place},
            "thresholds": {task: own.thresholds for task, own in readouts.items()},
            "test": as_json(test),
            "rounds": self.outcome.history,
            "versions": {name: version(name) for name in ("fedmediformer", "flwr", "torch")},
        }
        write_atomically(self.out / "metrics.json", json.dumps(content, indent=1).encode(), 0o644)

    def _fail(self, reason: str) -> None:
        self.outcome.failure = self.outcome.failure or reason
