"""One fit of one model, and its file. A job whose file is there is done."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from fedmedi.data.labels import labelled
from fedmedi.errors import FedMediError, InputError
from fedmedi.files import write_atomically
from fedmedi_study.protocol.arm import Arm, Facts, Outcome, Setting
from fedmedi_study.protocol.manifest import main_versions
from fedmedi_study.protocol.material import Source, read_material


@dataclass(frozen=True)
class Job:
    source: Source
    arm: Arm
    seed: int
    setting: Setting = field(default_factory=dict)
    trial: int | None = None
    """A trial sees no test patient, and keeps only its validation loss."""

    def __str__(self) -> str:
        which = f"seed {self.seed}" if self.trial is None else f"trial {self.trial}"
        return f"{self.arm.name}, {which}"

    @property
    def path(self) -> Path:
        name = str(self).replace(", ", "-").replace(" ", "-")
        return self.source.out / "results" / f"{name}.safetensors"

    def run(self) -> None:
        material = read_material(self.source).under(self.arm.study)
        material = material if self.trial is None else material.for_search()
        began = time.process_time()
        try:
            outcome = self.arm.fit(material, self.seed, self.setting)
        except FedMediError as error:
            raise type(error)(f"{self}: {error}") from None
        facts, outputs = outcome.facts, outcome.outputs
        facts.setting, facts.seconds = self.setting, time.process_time() - began
        facts.versions = main_versions()
        if self.trial is not None:
            scored = [material.scored(outputs, *key) for key in outputs]
            facts.loss = sum(own.take(labelled(own.scores)).loss() for own in scored)
            outputs = {}
        arrays = {" ".join(key): np.ascontiguousarray(own) for key, own in outputs.items()}
        write_atomically(
            self.path, safetensors.numpy.save(arrays, {"facts": facts.model_dump_json()})
        )

    def outcome(self) -> Outcome:
        try:
            with safetensors.safe_open(self.path, "np") as file:
                outputs = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                facts = Facts.model_validate_json(file.metadata()["facts"])
        except (safetensors.SafetensorError, ValueError):
            raise InputError(f"{self.path}: is damaged. Delete it, and it is made again.") from None
        return Outcome({key.partition(" ")[::2]: own for key, own in outputs.items()}, facts)


def best_setting(trials: list[Job]) -> Setting:
    """The first among equals. A trial that diverged has no loss."""
    losses = np.array([own.outcome().facts.loss for own in trials], dtype=float)
    return trials[np.nan_to_num(losses, nan=np.inf).argmin()].setting if trials else {}
