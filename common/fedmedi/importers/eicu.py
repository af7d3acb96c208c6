"""eICU: the first 24 hours of each unit stay and death in hospital, with a site for each region."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.importers import eicu_series, eicu_text, icu
from fedmedi.importers.dataset import Dataset, Imported, Number, features
from fedmedi.importers.icu_variables import labs_settings
from fedmedi.importers.streaming import table_file, whole

CREDIT = """eICU Collaborative Research Database (Pollard et al., Scientific Data 5:180178, 2018;
Goldberger et al., Circulation 101, 2000). PhysioNet Credentialed Health Data License; the demo is
under ODbL 1.0. notes.csv holds pick-list text, not narrative notes."""

PREFIX = "eicu-"
MORTALITY_HOURS = 24
_BODY = {
    "height": Number("admissionheight", 100, 250, "cm", fixed=True),
    "weight": Number("admissionweight", 20, 400, "kg", fixed=True),
}
_OUTCOMES = {"Alive": "no", "Expired": "yes", "": ""}


def read(source: Path) -> Imported:
    left_out = Counter[str]()
    stays = icu.Stays(_stays(source), [MORTALITY_HOURS])
    own = stays.table
    ages = icu.numbers(own["age"].replace("> 89", str(icu.OLDEST)))
    patients = stays.ids.assign(
        region=own["hospitalid"].map(_regions(source)),
        **icu.described(ages, own["gender"], own["unittype"]),
        **{name: _possible(own, column, left_out) for name, column in _BODY.items()},
        **{icu.DIED: stays.mortality(MORTALITY_HOURS)},
    )
    variables, labs = eicu_series.series(source, stays, left_out)
    tables = icu.with_notes({"labs": labs}, eicu_text.pseudo_notes(source, stays, left_out))
    return Imported(
        patients,
        features({**icu.DESCRIPTORS, **_BODY}),
        {"mortality": icu.windowed_task(icu.DIED, tables)},
        left_out,
        tables=tables,
        settings={"labs": labs_settings(MORTALITY_HOURS, variables), "split": {"by": "region"}},
    )


def _stays(source: Path) -> pd.DataFrame:
    path, key = table_file(source, "patient"), eicu_series.STAY
    described = ["age", "gender", "unittype", *(own.source for own in _BODY.values())]
    ends = ["unitdischargeoffset", "hospitaldischargeoffset", "hospitaldischargestatus"]
    rows = whole(path, [key, "uniquepid", "hospitalid", *described, *ends])
    icu.require_distinct(rows, key, path)
    icu.refuse(rows["uniquepid"] == "", path, "a blank 'uniquepid'")
    died = rows["hospitaldischargestatus"].map(_OUTCOMES)
    icu.refuse(died.isna(), path, "a 'hospitaldischargestatus' that is not Alive or Expired")
    discharged = eicu_series.seconds(rows, "hospitaldischargeoffset", path)
    return rows.assign(
        key=rows[key],
        patient_id=PREFIX + rows["uniquepid"],
        record_id=rows[key],
        start=0.0,
        end=eicu_series.seconds(rows, "unitdischargeoffset", path),
        died=died,
        death=np.where(died == "yes", discharged, np.nan),
    )


def _regions(source: Path) -> "pd.Series[str]":
    path = table_file(source, "hospital")
    rows = icu.require_distinct(whole(path, ["hospitalid", "region"]), "hospitalid", path)
    return rows.set_index("hospitalid")["region"]


def _possible(rows: pd.DataFrame, column: Number, left_out: Counter[str]) -> "pd.Series[float]":
    values = pd.Series(icu.numbers(rows[column.source]))
    left_out["impossible values"] += int(
        (wrong := (values < column.low) | (values > column.high)).sum()
    )
    return values.mask(wrong)


DATASET = Dataset(read, CREDIT)
