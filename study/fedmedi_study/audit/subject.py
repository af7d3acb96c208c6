"""What there is to audit in a folder: a simulation, a server's run or a site's."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedmedi import saved_model
from fedmedi.arrays import Array
from fedmedi.attacks.success import Success
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.holdout import assign_parts, site_parts, stable_fractions
from fedmedi.errors import InputError
from fedmedi.model import Model
from fedmedi.models.network import Network
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.local import site_trainer
from fedmedi.training.loop import Trainer
from fedmedi.training.pooled import Schedule, train_pooled
from fedmedi_client.memory import MEMORY_FILE, Memory
from fedmedi_client.register import Register
from fedmedi_server.events import Events
from fedmedi_server.run_folder import METRICS_FILE
from fedmedi_study.simulation import MARK_FILE

logger = logging.getLogger(__name__)

Scope = Literal["simulation", "server", "site"]
MIN_PATIENTS = 30


@dataclass(frozen=True)
class Patients:
    """With a model whose members are known among them. Arrays have an entry for each patient."""

    model: Model
    cohort: Cohort
    parts: Array
    """A member's is "train"."""
    sites: Array
    """The site at which a patient takes part in an attacked round, or ""."""

    @property
    def is_member(self) -> Array:
        return np.asarray(self.parts == "train")

    def retrained(self, trainer: Trainer, rounds: int) -> Network:
        """The model's recipe, followed on its members in one place."""
        own = self.model.description
        training, validation = (
            Examples.prepare(
                self.cohort.take_patients(self.parts == part),
                own,
                own.architecture,
                training=part == "train",
            )
            for part in ("train", "validation")
        )
        network = Network.at_start(own.study, own.architecture)
        schedule = Schedule(rounds, own.study.federation.patience)
        train_pooled(trainer, network, training, validation, schedule, own.study.seed)
        return network


@dataclass(frozen=True)
class Subject:
    scope: Scope
    model: Model
    patients: Patients | None
    """At a server, these are its own, and their model is a proxy."""
    by_sites: list[Success] = field(default_factory=list)
    server_has_patients: bool = False

    @classmethod
    def open(cls, run: Path, data: Path | None) -> "Subject":
        if not (run / "model").is_dir():
            problem = "has no model yet" if run.is_dir() else "is no folder"
            if (run / saved_model.DESCRIPTION_FILE).exists():
                problem = "is a model without its run"
            raise InputError(
                f"{run}: {problem}. Give the --out folder of a finished simulation, server or "
                "client."
            )
        description, network = saved_model.from_files(saved_model.read_files(run), str(run))
        model = Model(description, network.to(Device.best().kind))
        if (run / MEMORY_FILE).exists():
            return cls("site", model, _of_site(model, run, data))
        metrics = _read_metrics(run)
        by_sites = [Success.model_validate(own) for own in metrics.get("membership", [])]
        central = "central" in metrics["evaluation"].values()
        if (run / MARK_FILE).exists():
            if data:
                raise InputError(f"{run}: is a simulation, which has its patients. Omit --data.")
            at_sites = [p for p, place in metrics["evaluation"].items() if place == "federated"]
            patients = _of_simulation(model, run, at_sites, metrics["rounds"][-1]["sites"])
            return cls("simulation", model, patients, by_sites, central)
        proxy = _proxy(model, [data] if data else _own_folders(run))
        return cls("server", model, proxy, by_sites, central)


def _read_metrics(run: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((run / METRICS_FILE).read_bytes()))
    except (OSError, ValueError):
        raise InputError(f"{run / METRICS_FILE}: is missing or damaged. Restore it.") from None


def _of_simulation(model: Model, run: Path, held_out: list[str], last: list[str]) -> Patients:
    split, study = run / "split", model.study
    folders = [*sorted(split.glob("sites/*")), split / "validation", split / "test"]
    cohorts = [read_cohort(study, folder) for folder in folders]
    cohort = Cohort.joined(cohorts)
    homes = np.repeat([own.name for own in folders], [len(own.patient_ids) for own in cohorts])
    at_site = site_parts(study, cohort.patient_ids, held_out)
    parts = np.where(np.isin(homes, ["validation", "test"]), homes, at_site)
    return Patients(model, cohort, parts, np.where(np.isin(homes, last), homes, ""))


def _of_site(model: Model, run: Path, data: Path | None) -> Patients:
    register = Register(Memory(run / MEMORY_FILE))
    if not (folder := data or register.folder) or not folder.is_dir():
        raise InputError(f"{folder or run}: the site's patients are not there. Give --data FOLDER.")
    cohort = read_cohort(model.study, folder, under_policy=True)
    trained, held_out = register.look_up(cohort.patient_ids)
    if not trained.any():
        raise InputError(
            f"{folder}: none of these patients is on record as having trained in {run}. Give "
            "--data the folder that the client was started with."
        )
    known = trained | held_out
    cohort, parts = cohort.take_patients(known), np.where(trained[known], "train", "test")
    return Patients(model, cohort, parts, _dealt(model.study, cohort))


def _own_folders(run: Path) -> list[Path]:
    starts = [event for event in Events(run).unread() if event["event"] == "started"]
    named = [Path(own) for event in starts[-1:] for own in event.get("folders", [])]
    return [folder for folder in named if folder.is_dir()]


def _proxy(model: Model, folders: Sequence[Path]) -> Patients | None:
    """The study's recipe, followed on the server's own patients."""
    if not folders:
        return None
    description, study = model.description, model.study
    cohort = Cohort.joined([read_cohort(study, folder) for folder in folders])
    parts = assign_parts(study, cohort.patient_ids, "proxy")
    if (members := int((parts == "train").sum())) < MIN_PATIENTS:
        return None
    logger.info("Training a proxy on %d of the server's own patients", members)
    trainer = site_trainer(study, description.readouts, members)
    patients = Patients(model, cohort, parts, _dealt(study, cohort))
    network = patients.retrained(trainer, description.round)
    return replace(patients, model=replace(model, network=network))


def _dealt(study: Study, cohort: Cohort) -> Array:
    """To as few sites as a sum may have."""
    lots = stable_fractions(cohort.patient_ids, study.seed, "attacked round")
    return (lots * study.federation.min_sites).astype(int).astype(str)
