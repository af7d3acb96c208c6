"""Photographs of the retina. A record's value is a list of `Photo`, and each is an item."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks, objects, starts
from fedmedi.config.presets import Architecture
from fedmedi.config.study import Study
from fedmedi.data.folder import SiteFolder
from fedmedi.data.labels import label_cells
from fedmedi.data.output import write_table
from fedmedi.data.times import as_text
from fedmedi.files import link_or_copy
from fedmedi.modalities.base import Feed, ItemisedModality, Preparation
from fedmedi.modalities.fundus.photo import Photo
from fedmedi.modalities.fundus.reader import (
    TABLE,
    copies,
    image_labels,
    image_table,
    read_photos,
    stored_name,
)

if TYPE_CHECKING:
    from fedmedi.modalities.census import Census
    from fedmedi.modalities.dissection import Dissection, Subject
    from fedmedi.modalities.fundus.inputs import Inputs
    from fedmedi.modalities.reconstruction import Reconstruction
    from fedmedi.models.encoder import Encoder


class Fundus(ItemisedModality):
    title = "Retina photograph"
    file = "fundus.csv"
    is_embedding = True

    def records(self, folder: SiteFolder) -> pd.DataFrame:
        table = image_table(folder)
        return super().records(folder) if table is None else table.ids(distinct=False)

    def read(self, study: Study, tasks: Sequence[str], folder: SiteFolder) -> Array:
        return read_photos(folder)

    def present(self, study: Study, task: str, values: Array) -> Array:
        return np.array([any(map(_stands_for_record, own)) for own in values], dtype=bool)

    def absent(self, study: Study, count: int) -> Array:
        return objects([[]] * count)

    def write(self, study: Study, ids: pd.DataFrame, values: Array, out: Path) -> dict[str, Array]:
        for position, photo in enumerate(_photos(values)):
            if _is_worth_writing(photo):
                link_or_copy(photo.path, out / stored_name(photo, position))
        return {}

    def write_labels(
        self, study: Study, ids: pd.DataFrame, values: Array, labels: Blocks, out: Path
    ) -> None:
        photos = _photos(values)
        names = [stored_name(photo, position).as_posix() for position, photo in enumerate(photos)]
        table = ids.loc[ids.index.repeat(self.item_counts(values))].assign(image=names)
        if not np.isnan(taken := np.array([photo.taken for photo in photos])).all():
            table["image_time"] = as_text(taken)
        if any(kept := [_is_worth_writing(photo) for photo in photos]):
            write_table(table.assign(**label_cells(study, labels))[kept], out / f"{TABLE}.csv")

    def warm(self, study: Study, values: Array) -> None:
        _inputs(study, study.architecture).warm(_distinct(values))

    def shared_content(self, first: Array, second: Array) -> str | None:
        earlier, later = _photos(first), _photos(second)
        group = copies(earlier + later)
        shared = np.flatnonzero(np.isin(group[len(earlier) :], group[: len(earlier)]))
        return str(later[shared[0]].path) if len(shared) else None

    def count_sizes(self, study: Study) -> dict[str, int]:
        return _inputs(study, study.architecture).count_sizes()

    def count(self, study: Study, values: Array) -> Blocks:
        photos = _distinct(values)
        return _inputs(study, study.architecture).count(photos) if photos else {}

    def holders(self, study: Study, values: Array) -> Blocks:
        photographed = np.array([any(map(_is_worth_writing, own)) for own in values], dtype=bool)
        return dict.fromkeys(self.count_sizes(study), photographed)

    def fit(self, study: Study, totals: Blocks) -> JsonValue:
        return _inputs(study, study.architecture).fit(totals) if totals else {}

    def census(self, study: Study) -> "Census":
        from fedmedi.modalities.census import EmptyCensus
        from fedmedi.modalities.fundus.census import FeatureCensus
        from fedmedi.modalities.fundus.inputs import FrozenInputs

        inputs = _inputs(study, study.architecture)
        if isinstance(inputs, FrozenInputs):
            return FeatureCensus(inputs, _is_worth_writing)
        return EmptyCensus()

    def feed(self, preparation: Preparation, values: Array) -> Feed:
        usable = self.usable_items(values)
        photos = [photo for photo in _photos(values) if photo.is_gradable]
        inputs = _inputs(preparation.study, preparation.architecture)
        keys = np.split(np.cumsum(usable) - 1, starts(self.item_counts(values))[1:])[: len(values)]
        views = [
            own[[*map(_stands_for_record, held)]] for own, held in zip(keys, values, strict=True)
        ]
        return Feed.of(inputs.fetcher(photos, preparation), views, keys)

    def encoder(self, study: Study, architecture: Architecture) -> "Encoder":
        return _inputs(study, architecture).encoder()

    def reconstruction(
        self, preparation: Preparation, encoder: "Encoder", task: str
    ) -> "Reconstruction":
        from fedmedi.modalities.fundus import reconstruction

        if preparation.architecture.fundus.patch:
            return reconstruction.PixelReconstruction(preparation, encoder, task)
        return reconstruction.FeatureReconstruction(preparation, encoder, task)

    def dissect(self, subject: "Subject") -> "Dissection":
        from fedmedi.modalities.fundus.dissection import FundusDissection

        return FundusDissection(
            subject, _inputs(subject.preparation.study, subject.preparation.architecture)
        )

    def item_counts(self, values: Array) -> Array:
        return np.array([len(own) for own in values], dtype=int)

    def usable_items(self, values: Array) -> Array:
        return np.array([photo.is_gradable for photo in _photos(values)], dtype=bool)

    def item_columns(self, values: Array) -> dict[str, Array]:
        return {"image": np.array([photo.name for photo in _photos(values)], dtype=object)}

    def item_notes(self, values: Array) -> dict[str, Array]:
        return {"quality": np.array([photo.quality for photo in _photos(values)], dtype=object)}

    def has_labels(self, study: Study, task: str, folder: SiteFolder) -> bool:
        tables = [image_table(folder), folder.patients] if image_table(folder) else []
        return any(table and table.find(study.tasks[task].label) for table in tables)

    def case_labels(self, study: Study, task: str, folder: SiteFolder, values: Array) -> Array:
        return image_labels(study.tasks[task], task, folder, values)


def _inputs(study: Study, architecture: Architecture) -> "Inputs":
    from fedmedi.modalities.fundus.inputs import FrozenInputs, PixelInputs

    kind = PixelInputs if architecture.fundus.patch else FrozenInputs
    return kind(study.fundus, architecture.fundus)


def _photos(values: Array) -> list[Photo]:
    return [photo for own in values for photo in own]


def _distinct(values: Array) -> list[Photo]:
    return [photo for photo in _photos(values) if _is_worth_writing(photo)]


def _stands_for_record(photo: Photo) -> bool:
    return photo.is_gradable and not photo.is_late


def _is_worth_writing(photo: Photo) -> bool:
    """Copies stay behind, so that no photograph is on both sides of a split."""
    return photo.is_gradable and not photo.is_copy
