"""Downloads from a dataset's publisher."""

import logging
import tempfile
import zipfile
from pathlib import Path

import pooch

from fedmedi.errors import FedMediError, InputError, listing
from fedmedi.importers import DATASETS, dataset_named, import_dataset
from fedmedi.importers.collection import Collection
from fedmedi.importers.dataset import Imported

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60


def fetch_dataset(name: str, folder: Path, mirror: str | None = None) -> Imported:
    """A mirror serves the same files, each under its name."""
    downloads = dataset_named(name).downloads
    if not downloads:
        raise InputError(
            f"The publisher of {name} asks for an account or an agreement. Download it yourself, "
            "then run `fedmedi data import`. These can be fetched: "
            f"{listing(own for own, dataset in DATASETS.items() if dataset.downloads)}."
        )
    Collection.open(folder, name.lower())
    pooch.get_logger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="fedmedi-") as scratch:
        for number, (file, address) in enumerate(downloads.items(), 1):
            _download(f"{mirror.rstrip('/')}/{file}" if mirror else address, Path(scratch, file))
            logger.info("Downloaded: %s", file, extra={"progress": (number, len(downloads))})
        return import_dataset(name, Path(scratch), folder)


def _download(address: str, target: Path) -> None:
    try:
        pooch.retrieve(
            address,
            known_hash=None,
            fname=target.name,
            path=target.parent,
            downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS),
            processor=pooch.Unzip() if target.suffix == ".zip" else None,
        )
    except (OSError, zipfile.BadZipFile) as error:
        raise FedMediError(
            f"Could not download {address} ({error}). Try again, or download the dataset "
            "yourself and run `fedmedi data import`."
        ) from None
