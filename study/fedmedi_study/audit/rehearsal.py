"""A short real run of the study, over loopback, with marked patients and one site that leaks."""

import secrets
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

from fedmedi.arrays import Array
from fedmedi.certificates import folders
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort
from fedmedi.data.holdout import assign_parts
from fedmedi.data.labels import labelled
from fedmedi.link.tls import Address
from fedmedi.modalities import MODALITIES
from fedmedi_client.config import SiteConfig
from fedmedi_server.config import ServerConfig
from fedmedi_server.run import listening, run_app
from fedmedi_study.audit.markers import Markers
from fedmedi_study.audit.probes import LEAK_FILE, RecordingGrid, run_probed_site
from fedmedi_study.audit.samples import balanced
from fedmedi_study.audit.server_logs import logs_in
from fedmedi_study.audit.tap import tapped
from fedmedi_study.simulation import LOOPBACK
from fedmedi_study.site_processes import SiteProcesses

HONEST = ("site-1", "site-2", "site-3")
LEAKER = "leaking-site"
PATIENTS = 8
"""For each task. Every site gets the same ones, under ids of its own."""
PARTS = ("train", "validation", "train", "test")


@dataclass(frozen=True)
class Rehearsal:
    folder: Path
    honest: Markers
    leaked: Markers

    @property
    def wire(self) -> Path:
        return self.folder / "wire"

    @property
    def received(self) -> Path:
        return self.folder / "received"

    @property
    def run(self) -> Path:
        return self.folder / "run"

    def site_run(self, name: str) -> Path:
        return self.folder / "sites" / name


def has_enough(cohort: Cohort) -> bool:
    sample, parts = _sample(cohort)
    return all(
        set(parts[sample.has_label_in(task)]) == set(PARTS)
        and len(np.unique(own[labelled(own)], axis=0)) > 1
        for task, own in sample.take_patients(parts == "train").labels.items()
    )


def rehearse(cohort: Cohort, folder: Path, quick: bool) -> Rehearsal:
    """In a quick one the server tests the model itself, since that sum is by far the largest."""
    study, study_path, certs = _brief(cohort.study), folder / "study.toml", folder / "certs"
    study_path.write_text(tomlkit.dumps(study.model_dump(mode="json", exclude_none=True)), "utf-8")
    folders.init(certs, [LOOPBACK])
    sample, parts = _sample(replace(cohort, study=study))
    honest, leaked = _markers(sample), _markers(sample)
    rehearsal, configs = Rehearsal(folder, honest, leaked), []
    for name in (*HONEST, LEAKER):
        _marked(sample, parts, leaked if name == LEAKER else honest).write(folder / "data" / name)
        own = (folder / "data" / name, folders.issue(certs, name), rehearsal.site_run(name))
        configs.append(SiteConfig(study_path, *own))
    rehearsal.site_run(LEAKER).mkdir(parents=True)
    (rehearsal.site_run(LEAKER) / LEAK_FILE).write_text(f"{leaked.prefix} has {leaked.value!r}")
    if test := folder / "data" / "test" if quick else None:
        sample.take_patients(parts == "test").write(test)
    server = ServerConfig(study_path, certs / "server", rehearsal.run, None, test, len(configs))
    with (
        logs_in(folder / "server.log"),
        SiteProcesses(study) as processes,
        listening(server, Address(LOOPBACK, 0)) as grid,
        tapped(grid.address, rehearsal.wire) as address,
    ):
        processes.start(configs, address, run_probed_site)
        processes.await_joining(grid)
        run_app(server, RecordingGrid(grid, rehearsal.received))
    (folder / "server.log").rename(rehearsal.run / "server.log")
    image = next(iter(sorted((folder / "data" / HONEST[0]).glob("images/*"))), None)
    content = image.read_bytes() if image else b""
    return replace(rehearsal, honest=replace(honest, photograph=content[len(content) // 2 :][:24]))


def _brief(study: Study) -> Study:
    """The leaking site spoils the first try, which a private study pays for with a round."""
    federation = {"rounds": 2 if study.privacy else 1, "min_sites": len(HONEST), "fraction": 1.0}
    # The defaults, in case the study's own patience is shorter than a start on this machine.
    waits = {name for name in type(study.federation).model_fields if name.endswith("_seconds")}
    content = study.model_dump(mode="json", exclude={"federation": waits, "split": True})
    content["federation"] |= federation
    content["training"] |= {"local_epochs": 1}
    return Study.model_validate(content)


def _sample(cohort: Cohort) -> tuple[Cohort, Array]:
    """With each patient's part, so that each task has patients in each."""
    random, parts = np.random.default_rng(0), np.full(len(cohort.patient_ids), "", dtype=object)
    for task in cohort.labels:
        chosen = balanced(cohort.take_patients(parts == ""), task, PATIENTS, random)
        parts[np.flatnonzero(parts == "")[chosen]] = np.resize(PARTS, len(chosen))
    return cohort.take_patients(parts != ""), parts[parts != ""]


def _marked_feature(cohort: Cohort) -> int | None:
    table, features = cohort.inputs.get("clinical"), sorted(cohort.study.features.items())
    numbers = [place for place, (_, own) in enumerate(features) if own.kind == "number"]
    varied = (p for p in numbers if table is not None and pd.Series(table[:, p]).nunique() > 1)
    return next(varied, None)


def _markers(cohort: Cohort) -> Markers:
    prefix, feature = f"M{secrets.token_hex(6).upper()}-", _marked_feature(cohort)
    if feature is None:
        return Markers(prefix)
    column = cohort.inputs["clinical"][:, feature]
    value = np.random.default_rng().uniform(np.nanmin(column), np.nanmax(column))
    return Markers(prefix, float(f"{value:.11g}"))


def _marked(cohort: Cohort, parts: Array, markers: Markers) -> Cohort:
    """Each new id is one whose hash puts the patient in their part."""
    pool = pd.Series([f"{markers.prefix}{secrets.token_hex(4)}" for _ in range(400 * len(parts))])
    offered = assign_parts(cohort.study, pool, "site")
    ids = np.empty(len(parts), dtype=object)
    for part in set(parts):
        ids[parts == part] = pool[offered == part].drop_duplicates()[: (parts == part).sum()]
    inputs = {n: MODALITIES[n].marked(own, markers.prefix) for n, own in cohort.inputs.items()}
    if (feature := _marked_feature(cohort)) is not None:
        inputs["clinical"] = table = inputs["clinical"].copy()
        table[~np.isnan(table[:, feature]), feature] = markers.value
    marked_ids = cohort.ids.assign(patient_id=ids[cohort.patient_of_record])
    return replace(cohort, ids=marked_ids, inputs=inputs)
