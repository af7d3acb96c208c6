"""Public datasets, from the publishers' own files to a site folder with a study."""

import logging
from pathlib import Path

from fedmedi.config.study import Study
from fedmedi.config.writer import study_text
from fedmedi.data.cohort import read_cohort
from fedmedi.data.tables import write_table
from fedmedi.errors import InputError, listing, nearest
from fedmedi.files import new_folder
from fedmedi.importers import brfss, diabetes130, nhanes, pima
from fedmedi.importers.dataset import Imported, Importer

logger = logging.getLogger(__name__)

IMPORTERS: dict[str, Importer] = {
    "pima": pima.read,
    "brfss": brfss.read,
    "nhanes": nhanes.read,
    "diabetes130": diabetes130.read,
}


def import_dataset(name: str, source: Path, folder: Path) -> Imported:
    if name.lower() not in IMPORTERS:
        raise InputError(
            f"There is no dataset {name!r}. Choose from: {listing(IMPORTERS)}."
            f"{nearest(name, IMPORTERS)}"
        )
    with new_folder(folder) as draft:
        imported = IMPORTERS[name.lower()](source)
        study = study_text(imported.study, imported.credit.splitlines())
        (draft / "study.toml").write_text(study, encoding="utf-8")
        write_table(imported.patients, draft / "patients.csv")
    for what, count in imported.left_out.items():
        if count:
            logger.warning("%s: left out %s: %d", source, what, count)
    read_cohort(Study.read(folder / "study.toml"), folder).report.log()
    return imported
