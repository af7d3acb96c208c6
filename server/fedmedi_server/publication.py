"""The best round becomes the model: its readouts, `metrics.json` and its files."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from fedmedi import run_model, saved_model
from fedmedi.assessment import Assessment
from fedmedi.attacks.success import Success
from fedmedi.config.study import Study
from fedmedi.errors import FedMediError, listing
from fedmedi.evaluation import as_json
from fedmedi.files import write_atomically
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.tasks import task_kinds
from fedmedi.tasks.base import Readout, UnusableLabels
from fedmedi_server.events import Events
from fedmedi_server.judges import FederatedJudge, Judge, PrivateJudge
from fedmedi_server.progress import Progress
from fedmedi_server.run_folder import METRICS_FILE, REPORT_FILE

METRICS_FORMAT = 1


@dataclass
class Publication:
    study: Study
    events: Events
    out: Path
    progress: Progress
    failure: str
    """Why the study was cut short, if it was."""
    uncalibrated: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def publish(
        self, network: Network, validator: Judge, tester: Judge, auditor: FederatedJudge | None
    ) -> dict[str, bytes]:
        """The model is written last, since a run that has one trains no more."""
        facts, readouts = self.progress.facts, self._fit_readouts(validator)
        tested = self._test(tester, readouts)
        audited = self._audit(auditor, readouts) if auditor and not self.failure else []
        network.load_flat(self.progress.weights.best)
        description = Description(
            study=self.study,
            architecture=self.study.architecture,
            preprocessing=facts.statistics.preprocessing,
            inputs=facts.statistics.inputs,
            readouts=readouts,
            round=facts.best_round,
            cut_short=self.failure,
            uncalibrated=self.uncalibrated,
        )
        files = saved_model.to_files(description, network)
        metrics = {
            "format": METRICS_FORMAT,
            "study": self.study.name,
            "simulated": self.study.simulated,
            "failure": self.failure or None,
            "caveats": self.caveats,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "best_round": facts.best_round,
            "parameters": len(self.progress.weights.best),
            "evaluation": {"validation": validator.place, "test": tester.place},
            "thresholds": {task: own.thresholds for task, own in readouts.items()},
            "test": as_json({task: own.metrics for task, own in tested.items()}),
            "details": {task: own.model_dump(exclude={"metrics"}) for task, own in tested.items()},
            "membership": [own.model_dump(mode="json") for own in audited],
            "rounds": facts.history,
            "versions": {name: version(name) for name in ("fedmediformer", "flwr", "torch")},
        }
        run_model.make_room(self.out, beside=(METRICS_FILE, REPORT_FILE))
        write_atomically(self.out / METRICS_FILE, json.dumps(metrics, indent=1).encode(), 0o644)
        run_model.keep(self.out, files, self.failure)
        self.events.emit("model", f"Round {facts.best_round} is the model", round=facts.best_round)
        return files

    def _fit_readouts(self, validator: Judge) -> dict[str, Readout]:
        """Calibration and thresholds from validation patients; failing that, the priors stay."""
        try:
            evidence = (
                {} if self._waits(validator) else validator.evidence(self.progress.weights.best)
            )
        except FedMediError as failure:
            evidence = {}
            self.failure = self.failure or f"the validation sum could not finish: {failure}"
        readouts = dict(self.progress.facts.statistics.readouts)
        for task, kind in task_kinds(self.study).items():
            try:
                if task not in evidence:
                    raise UnusableLabels(
                        "are too few for the noise"
                        if isinstance(validator, PrivateJudge) and not self.failure
                        else "could not be summed"
                    )
                readouts[task] = kind.refit(evidence[task], readouts[task], slope=True)
            except UnusableLabels as problem:
                self.uncalibrated.append(task)
                self._caveat(
                    f"Task {task!r} is not calibrated: its validation labels {problem}. Each site "
                    "can run `fedmedi calibrate`"
                )
        done, planned = self.progress.facts.round, self.study.federation.rounds
        if self.study.privacy and done < planned and not self.failure:
            self._caveat(
                f"The sites' privacy budgets were spent after {done} of {planned} rounds, since "
                "a round that is tried again is paid for again"
            )
        if not self.study.privacy and self.progress.facts.gain <= 0:
            self._caveat("On validation patients the model is no better than a guess")
        return readouts

    def _test(self, tester: Judge, readouts: dict[str, Readout]) -> dict[str, Assessment]:
        tested = {}
        try:
            tested = (
                {} if self._waits(tester) else tester.test(self.progress.weights.best, readouts)
            )
        except FedMediError as failure:
            self.failure = self.failure or f"the test sum could not finish: {failure}"
        if untested := sorted(self.study.tasks.keys() - tested.keys()):
            self._caveat(f"There are no test figures for {listing(untested)}")
        return tested

    def _audit(self, auditor: FederatedJudge, readouts: dict[str, Readout]) -> list[Success]:
        try:
            return auditor.audit(self.progress.weights.best, readouts)
        except FedMediError as failure:
            self._caveat(f"The sites' membership audit could not finish: {failure}")
            return []

    def _waits(self, judge: Judge) -> bool:
        """The one answer that a budget allows is kept for the final model."""
        return bool(self.failure) and isinstance(judge, PrivateJudge)

    def _caveat(self, text: str) -> None:
        self.caveats.append(text)
        self.events.emit("warning", text)
