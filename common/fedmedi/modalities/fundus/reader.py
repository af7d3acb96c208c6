"""`fundus.csv`, as the photographs of each record."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedmedi.arrays import Array, objects
from fedmedi.cache import Cache
from fedmedi.config.task import Task
from fedmedi.data.columns import Columns
from fedmedi.data.folder import SiteFolder
from fedmedi.data.labels import labelled, read_labels
from fedmedi.errors import InputError
from fedmedi.modalities.fundus.photo import RECIPE, Photo, inspect

TABLE = "fundus"


def image_table(folder: SiteFolder) -> Columns | None:
    return folder.table(TABLE) if folder.allows("fundus") else None


def read_photos(folder: SiteFolder) -> Array:
    """A list for each record."""
    by_record, table = [list[Photo]() for _ in range(len(folder.ids))], image_table(folder)
    if table is None or folder.path is None:
        return objects(by_record)
    header = table.find("image")
    if header is None:
        raise InputError(f"{table.table.source}: has no column 'image' with each path. Add it.")
    names = table.table.cells[header].astype("str").fillna("").tolist()
    paths = [folder.path / name.replace("\\", "/").replace("\0", "") for name in names]
    owners, cache = _owners(folder, table), Cache.named(RECIPE)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        photos = list(pool.map(inspect, names, paths, [cache] * len(names)))
    if all(photo.quality == "unreadable" for photo in photos):
        raise InputError(
            f"{table.table.source}: no image can be read ({paths[0]}: {photos[0].fault.rstrip('.')}"
            "). Give each path from the site folder, with its extension."
        )
    taken, group = (
        table.times("image_time"),
        _counted_as_one(photos, folder.ids["patient_id"].iloc[owners]),
    )
    late = taken > folder.moments[owners]
    # By content, so that the order of rows does not decide which copy counts.
    first = {group[row]: row for row in np.argsort([p.digest for p in photos], kind="stable")[::-1]}
    for row, photo in enumerate(photos):
        placed = replace(photo, row=row, group=group[row], is_copy=first[group[row]] != row)
        by_record[owners[row]].append(replace(placed, taken=taken[row], is_late=late[row]))
        if photo.fault:
            folder.report.skipped[str(photo.path) if photo.name else f"row {row + 2}"] = photo.fault
    folder.report.images = len(photos)
    folder.report.drop("images taken after index_time, as a patient's input", int(late.sum()))
    return objects(by_record)


def copies(photos: list[Photo]) -> Array:
    """A number for each photograph, equal for copies."""
    from fedmedi.modalities.fundus.duplicates import groups

    group, gradable = -1 - np.arange(len(photos)), [photo.is_gradable for photo in photos]
    if any(gradable):
        group[gradable] = groups(np.frombuffer(b"".join(p.fingerprint for p in photos), np.uint8))
    return group


def _counted_as_one(photos: list[Photo], patients: "pd.Series[str]") -> Array:
    """One patient's photographs of an eye look alike over the years, yet each has its own grade."""
    group = copies(photos)
    shared = patients.groupby(group).transform("nunique").to_numpy() > 1
    by_content = pd.factorize(np.array([photo.digest for photo in photos]))[0]
    return np.where(shared | (group < 0), group, len(photos) + by_content)


def image_labels(task: Task, name: str, folder: SiteFolder, values: Array) -> Array:
    """From `fundus.csv`, or else the patient's. One copy of a photograph keeps its label."""
    table, photos = image_table(folder), [photo for own in values for photo in own]
    if table is None:
        return read_labels(task, None)
    if not table.find(task.label) and folder.patients and folder.patients.find(task.label):
        labels = folder.padded(read_labels(task, folder.patients))
        labels = labels.repeat([len(own) for own in values], axis=0)
    else:
        labels = read_labels(task, table)[[photo.row for photo in photos]]
    known, is_copy = labelled(labels), np.array([photo.is_copy for photo in photos])
    by_group = pd.DataFrame(labels).groupby(np.array([photo.group for photo in photos]))
    disputed = (by_group.transform("nunique") > 1).any(axis=1).to_numpy()
    folder.report.drop(
        f"copies of an image, for task '{name}'", int((known & is_copy & ~disputed).sum())
    )
    folder.report.drop(
        f"copies with different labels for task '{name}'", int((known & disputed).sum())
    )
    return np.where((is_copy | disputed)[:, None], np.nan, by_group.transform("first"))


def _owners(folder: SiteFolder, table: Columns) -> Array:
    ids = table.ids(distinct=False)
    keys = [name for name in ids.columns if name in folder.ids]
    records = folder.ids[keys].drop_duplicates(keep=False).reset_index()
    owners = ids[keys].merge(records, how="left")["index"]
    if (lost := owners.isna().to_numpy()).any():
        raise table.table.error(
            table.table.cells[table.find(keys[-1])],
            lost,
            "names no single row of the patients' table. Give both tables the same record_id.",
        )
    return owners.to_numpy(int)


def stored_name(photo: Photo, position: int) -> Path:
    """For a folder that we write. The position keeps equal names apart."""
    return Path("images", f"{position}-{photo.path.name}")
