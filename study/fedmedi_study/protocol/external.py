"""An external cohort must have none of the study's own patients."""

import numpy as np
import pandas as pd

from fedmedi.data.cohort import Cohort
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES

_CHANCE_MATCHES = 5
_TIMES_USUAL = 3


def check_external(own: Cohort, external: Cohort) -> None:
    """Two hospitals can use the same ids, and one patient can come back under another."""
    external.report.log()
    ours, theirs = (_fingerprints(cohort, external) for cohort in (own, external))
    if len(same := theirs.merge(ours, on=["patient_id", "row"])):
        raise InputError(
            f"{external.report.file}: patient {same['patient_id'].iloc[0]!r} is also in the "
            "study's own folder, so this is no external cohort. Remove those patients."
        )
    # In a survey many people give the same answers, and the own folder tells how many.
    usual = (
        ours[ours["telling"]].drop_duplicates(["patient_id", "row"])["row"].duplicated(keep=False)
    )
    matches = theirs["row"][theirs["telling"]].isin(ours["row"])
    if matches.sum() > _CHANCE_MATCHES + _TIMES_USUAL * usual.mean() * len(matches):
        raise InputError(
            f"{external.report.file}: {matches.sum():,} rows equal rows of the study's own folder "
            "in every feature, so this is no external cohort. Remove those patients."
        )
    for name, values in external.inputs.items():
        if file := MODALITIES[name].shared_content(own.inputs[name], values):
            raise InputError(f"{file}: has a copy in the study's own folder. Remove it.")


def _fingerprints(cohort: Cohort, external: Cohort) -> pd.DataFrame:
    """Of the features that the external cohort has. A row that lacks most of them tells little."""
    if "clinical" not in external.inputs or np.isnan(external.inputs["clinical"]).all():
        return cohort.ids.assign(row=0, telling=False)
    table = pd.DataFrame(
        cohort.inputs["clinical"][:, ~np.isnan(external.inputs["clinical"]).all(axis=0)]
    )
    row = pd.util.hash_pandas_object(table, index=False)
    return cohort.ids.assign(row=row, telling=table.notna().mean(axis=1) > 0.5)
