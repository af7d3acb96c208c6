"""A patient's drugs, allergies and the facts that rules need. A record's value is a `Treatment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.config.drugs import Drugs
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.output import write_table
from fedmedi.data.times import as_text
from fedmedi.drugs.references import read_formulary
from fedmedi.modalities.base import Feed, LabellingModality, Preparation
from fedmedi.modalities.medications import inputs
from fedmedi.modalities.medications.fact_reader import fact_cells
from fedmedi.modalities.medications.reader import (
    ALLERGIES,
    MEDICATIONS,
    read_treatments,
)

if TYPE_CHECKING:
    from fedmedi.models.encoder import Encoder


class Medications(LabellingModality):
    title = "Medications"
    file = "medications.csv"

    def records(self, folder: SiteFolder) -> pd.DataFrame:
        """Only where no table of patients says who is here."""
        table = None if folder.patients is not None else folder.entries(MEDICATIONS, MEDICATIONS)[0]
        return (
            super().records(folder) if table is None else table.ids(distinct=False)[["patient_id"]]
        )

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        return read_treatments(study, folder)

    def present(self, study: Study, task: str, values: Array) -> Array:
        return np.array([own is not None for own in values], dtype=bool)

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        if any(own.prescriptions is not None for own in values):
            held = [(row, one) for row, own in enumerate(values) for one in own.prescriptions]
            table = ids.iloc[[row for row, _ in held]].assign(drug=[one.text for _, one in held])
            for name in ("start", "stop", "rating"):
                if not np.isnan(column := np.array([getattr(one, name) for _, one in held])).all():
                    table[name] = column if name == "rating" else as_text(column)
            write_table(table, out / f"{MEDICATIONS}.csv")
        if any(own.allergies is not None for own in values):
            table = ids.loc[ids.index.repeat([len(own.allergies) for own in values])]
            drugs = [text for own in values for text in own.allergies]
            write_table(table.assign(drug=drugs), out / f"{ALLERGIES}.csv")
        return fact_cells(study, np.array([own.facts for own in values])) if len(values) else {}

    def count_sizes(self, study: Study) -> dict[str, int]:
        return {}

    def count(self, study: Study, values: Array) -> Blocks:
        return {}

    def holders(self, study: Study, values: Array) -> Blocks:
        return {}

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        return {}

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        drugs, present = _drugs(preparation.study), self.present(preparation.study, "", values)
        rows = inputs.rows(drugs, treatments := values[present].tolist())
        shown = np.array([own.shows_candidates for own in treatments], dtype=bool)
        first = inputs.variable_count(drugs.graph)
        candidates = slice(first, first + len(drugs.candidates))

        def fetch(keys: Array, random: np.random.Generator | None) -> Array:
            own = rows[keys]
            taken = own[:, candidates] > 0
            own[:, candidates] = (
                inputs.shown_in_training(taken, random) if random else taken & shown[keys, None]
            )
            return np.asarray(own)

        keys = np.arange(len(rows))
        return Feed(fetch, keys, present.astype(int), keys[:0])

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        from fedmedi.modalities.medications.encoder import VariablesEncoder

        variables = inputs.variable_count(_drugs(study).graph)
        return VariablesEncoder(variables, architecture.fusion.width)

    def has_labels(self, study: Study, task: str, folder: SiteFolder) -> bool:
        return folder.entries(MEDICATIONS, MEDICATIONS)[0] is not None

    def case_labels(self, study: Study, task: str, folder: SiteFolder, values: Array) -> Array:
        drugs = _drugs(study)
        if not folder.allows(MEDICATIONS):
            return np.full((len(values), len(drugs.candidates)), np.nan)
        return inputs.labels(drugs, values.tolist(), read_formulary(folder.path))


def _drugs(study: Study) -> Drugs:
    assert study.drugs, "only [drugs] makes a task that reads medications"
    return study.drugs
