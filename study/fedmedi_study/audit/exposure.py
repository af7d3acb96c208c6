"""What the records of a rehearsal show of its patients."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.files import visible_files
from fedmedi_study.audit.findings import Exposure, Masking, Search
from fedmedi_study.audit.rehearsal import HONEST, LEAKER, Rehearsal, rehearse
from fedmedi_study.audit.tap import FROM_SERVER, protection
from fedmedi_study.simulated import simulated_patients

_STAND_IN = {
    "simulated": True,
    "features": {"age": {"range": [0, 120]}, "bmi": {"range": [10, 100]}},
    "tasks": {"diabetes": {"label": "diagnosed"}},
}


def stand_in(study: Study) -> Cohort:
    """For an auditor who holds no patients, or none for some task."""
    own = Study.model_validate(_STAND_IN | {"privacy": study.privacy})
    return read_cohort(own, simulated_patients(200, seed=0))


def exposure(cohort: Cohort, quick: bool) -> Exposure:
    with tempfile.TemporaryDirectory(prefix="fedmedi-") as scratch:
        return examine(rehearse(cohort, Path(scratch), quick), cohort.study.simulated)


def examine(rehearsal: Rehearsal, simulated: bool) -> Exposure:
    places = {
        "traffic": visible_files(rehearsal.wire),
        "replies": [rehearsal.received / "replies"],
        "files": [path for path in rehearsal.run.rglob("*") if path.is_file()],
    }
    connections: dict[bool, list[str]] = {False: [], True: []}
    for answers in rehearsal.wire.glob(f"*{FROM_SERVER}"):
        with answers.with_suffix(".up").open("rb") as sent:
            is_control = sent.read(64).startswith(rehearsal.leaked.prefix.encode())
        connections[is_control].append(protection(answers))
    return Exposure(
        simulated=simulated,
        planted=rehearsal.honest.kinds,
        searches=[
            Search(
                place=place,
                bytes=sum(path.stat().st_size for path in files),
                found=rehearsal.honest.found_in(files),
                control=rehearsal.leaked.found_in(files),
            )
            for place, files in places.items()
        ],
        connections=sorted(connections[False]),
        control_connections=connections[True],
        masking=_masking(rehearsal, HONEST),
        control_masking=_masking(rehearsal, [LEAKER]),
    )


def _masking(rehearsal: Rehearsal, sites: Iterable[str]) -> Masking | None:
    """Of the upload that is most like its update."""
    found = []
    for path in (own for name in sites for own in rehearsal.site_run(name).glob("*.words")):
        update, upload = (np.fromfile(p, "<i4") for p in (path, rehearsal.received / path.name))
        found.append(Masking(correlation=np.corrcoef(update, upload)[0, 1], words=len(update)))
    return max(found, key=lambda own: abs(own.correlation), default=None)
