"""Public datasets, from the publishers' own files to a site folder with a study."""

import logging
from pathlib import Path

from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.errors import InputError, listing, nearest
from fedmedi.importers import (
    brfss,
    colas,
    diabetes130,
    eicu,
    hall,
    mimic3,
    mimic4,
    nhanes,
    physionet2012,
    pima,
    retina,
    reviews,
    shanghai,
    type_one,
)
from fedmedi.importers.collection import STUDY_FILE, Collection
from fedmedi.importers.dataset import Dataset, Imported
from fedmedi.importers.standards import fhir, omop

logger = logging.getLogger(__name__)

DATASETS = {
    "pima": pima.DATASET,
    "brfss": brfss.DATASET,
    "nhanes": nhanes.DATASET,
    "diabetes130": diabetes130.DATASET,
    "shanghai": shanghai.DATASET,
    "colas": colas.DATASET,
    "hall": hall.DATASET,
    "hupa": type_one.HUPA,
    "ohio": type_one.OHIO,
    "aptos": retina.APTOS,
    "eyepacs": retina.EYEPACS,
    "idrid": retina.IDRID,
    "drugscom": reviews.DATASET,
    "physionet2012": physionet2012.DATASET,
    "omop": omop.DATASET,
    "fhir": fhir.DATASET,
    "mimic3": mimic3.DATASET,
    "mimic4": mimic4.DATASET,
    "eicu": eicu.DATASET,
}


def dataset_named(name: str) -> Dataset:
    if name.lower() not in DATASETS:
        raise InputError(
            f"There is no dataset {name!r}. Choose from: {listing(DATASETS, 50)}."
            f"{nearest(name, DATASETS)}"
        )
    return DATASETS[name.lower()]


def import_dataset(name: str, source: Path, folder: Path) -> Imported:
    """Into a new folder, or one that earlier imports made."""
    dataset, collection = dataset_named(name), Collection.open(folder, name.lower())
    imported = dataset.read(source)
    for what, count in collection.add(imported, dataset.credit).items():
        if count:
            logger.warning("%s: left out %s: %d", source, what, count)
    read_cohort(Study.read(folder / STUDY_FILE), folder).report.log()
    return imported
