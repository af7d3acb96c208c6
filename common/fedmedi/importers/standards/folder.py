"""From an export to all that a site folder holds."""

import itertools
from pathlib import Path

import numpy as np

from fedmedi.errors import InputError
from fedmedi.importers.dataset import Imported
from fedmedi.importers.standards import tables
from fedmedi.importers.standards.export import Export
from fedmedi.importers.standards.measurements import in_study_units
from fedmedi.importers.standards.patients import FEATURES, patients_table
from fedmedi.importers.standards.records import Records, Roster
from fedmedi.importers.standards.spool import Spool
from fedmedi.importers.standards.study import SETTINGS, draft_tasks, takes_candidates


def site_folder(export: Export, source: Path) -> Imported:
    if not len(export.people):
        raise InputError(f"{source}: holds no patient. Export the patients too.")
    roster, left_out = Roster(export), export.left_out
    measurements = Spool(
        in_study_units(own, left_out)
        for own in roster.numbered(export.measurements, "measurements")
    )
    diagnoses = Spool(map(roster.at_discharge, roster.numbered(export.diagnoses, "diagnoses")))
    drugs = Spool(roster.numbered(export.drugs, "drugs"))

    last_entries = np.full(len(roster.people), np.nan)
    for pieces, time in ((measurements, "known"), (diagnoses, "time"), (drugs, "start")):
        for piece in pieces:
            np.fmax.at(last_entries, piece["patient"].to_numpy(), piece[time].to_numpy())
    records = Records.of(roster, last_entries)

    patients = patients_table(roster.people, records, measurements, diagnoses)
    further = {
        "labs": tables.labs(records, measurements),
        "notes": tables.notes(records, roster.numbered(export.notes, "notes"), left_out),
        "visits": itertools.chain(
            tables.visits(records, diagnoses, "time", left_out),
            tables.visits(records, drugs, "start", left_out),
        ),
        "medications": tables.medications(records, drugs),
        "allergies": tables.allergies(
            roster.people, roster.numbered(export.allergies, "allergies")
        ),
    }
    # The study depends on what they hold, so they cannot wait until they are written.
    spooled = {name: Spool(pieces) for name, pieces in further.items()}
    tasks, recommends = draft_tasks(patients, spooled), takes_candidates(spooled["medications"])
    if not (tasks or recommends):
        raise InputError(
            f"{source}: has no coded diagnosis, no stay with a known outcome and no "
            "glucose-lowering drug, so no task has a label. Export the diagnoses too, and "
            "for OMOP the table CONCEPT."
        )
    return Imported(
        patients,
        FEATURES,
        tasks,
        left_out,
        recommends=recommends,
        tables=spooled,
        settings=SETTINGS,
    )
