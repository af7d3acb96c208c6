"""A site folder that holds one imported dataset or several, with one study for them all."""

import itertools
import json
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomlkit

from fedmedi.config.study import Study
from fedmedi.config.writer import study_text
from fedmedi.data.output import write_chunks, write_table
from fedmedi.data.tables import Header, read_table
from fedmedi.errors import InputError
from fedmedi.files import (
    link_or_copy,
    new_folder,
    read_text,
    require_unused,
    write_atomically,
)
from fedmedi.importers.dataset import Imported
from fedmedi.modalities.cgm.reader import write_trace
from fedmedi.modalities.cgm.trace import merge

STUDY_FILE, CREDITS_FILE = "study.toml", "datasets.json"
FORMAT = 1


@dataclass(frozen=True)
class Collection:
    folder: Path
    name: str
    """Of the dataset that is to be added."""
    credits: dict[str, str]

    @classmethod
    def open(cls, folder: Path, name: str) -> "Collection":
        if not (folder / CREDITS_FILE).exists():
            require_unused(folder)
            return cls(folder, name, {})
        try:
            credits = dict(json.loads(read_text(folder / CREDITS_FILE))["datasets"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{folder / CREDITS_FILE}: is damaged. Use a new folder.") from None
        if name in credits:
            raise InputError(f"{folder}: already holds {name}. Choose a new folder.")
        return cls(folder, name, credits)

    def add(self, imported: Imported, credit: str) -> Counter[str]:
        """Returns what was left out."""
        if self.credits and imported.tables:
            raise InputError(
                f"{self.folder}: holds another dataset. {self.name} needs a new folder."
            )
        if self.credits:
            return self._write(self.folder, imported, credit, self._joint_study(imported, credit))
        study = {"name": self.name, "features": imported.features, "tasks": imported.tasks}
        study |= imported.settings
        with new_folder(self.folder) as draft:
            return self._write(draft, imported, credit, study_text(study, credit.splitlines()))

    def _write(self, out: Path, imported: Imported, credit: str, study: str) -> Counter[str]:
        """The credit comes last, and an import that stopped before it can be run again."""
        for stem, pieces in imported.tables.items():
            filled = (own for own in pieces if len(own))
            if (first := next(filled, None)) is not None:
                write_chunks(itertools.chain([first], filled), out / f"{stem}.csv")
        left_out = Counter(imported.left_out)
        for patient, exports in imported.exports.items():
            if trace := merge(exports, left_out):
                write_trace(out, patient, trace)
        if (images := imported.images) is not None:
            pairs = zip(images["patient_id"], images["image"], strict=True)
            names = [f"images/{patient}-{path.name}" for patient, path in pairs]
            for path, name in zip(images["image"], names, strict=True):
                (out / name).unlink(missing_ok=True)
                link_or_copy(path, out / name)
            self._append(out / "fundus.csv", images.assign(image=names))
        if imported.medications is not None:
            self._append(out / "medications.csv", imported.medications)
        if imported.recommends and "drugs" not in tomllib.loads(study):
            study += "\n[drugs]\n"
        self._append(out / "patients.csv", imported.patients)
        write_atomically(out / STUDY_FILE, study.encode(), mode=0o644)
        credits = {"format": FORMAT, "datasets": self.credits | {self.name: credit}}
        write_atomically(out / CREDITS_FILE, json.dumps(credits, indent=1).encode(), mode=0o644)
        return left_out

    def _append(self, path: Path, rows: pd.DataFrame) -> None:
        if path.exists():
            earlier = read_table(path, Header.naming("patient_id", "Restore it.")).cells
            rows = pd.concat([earlier[~earlier["patient_id"].isin(rows["patient_id"])], rows])
        if "record_id" in rows and path.stem == "patients":
            rows = rows.assign(record_id=rows["record_id"].fillna("1"))
        write_table(rows, path)

    def _joint_study(self, imported: Imported, credit: str) -> str:
        """The folder's study with the user's edits kept, and the new dataset's tasks beside."""
        path = self.folder / STUDY_FILE
        earlier = Study.read(path)
        study: Any = tomlkit.parse(
            "".join(f"# {line}\n" for line in credit.splitlines()) + read_text(path)
        )
        # Each task keeps to its own dataset's features, as it can learn no others.
        for name, task in earlier.tasks.items():
            if "clinical" in task.inputs and task.features is None and task.kind != "drugs":
                study["tasks"][name]["features"] = list(earlier.features)
        features = study.setdefault("features", tomlkit.table())
        for name, feature in imported.features.items():
            features[name] = entry = tomlkit.inline_table()
            known = (
                earlier.features[name].model_dump(exclude_defaults=True)
                if name in earlier.features
                else None
            )
            entry.update(feature if known is None else _joint_feature(path, name, known, feature))
        for name, own in imported.tasks.items():
            task_table = dict(own)
            alone = Study.model_validate({"features": imported.features, "tasks": {name: own}})
            if "clinical" in alone.tasks[name].inputs:
                task_table["features"] = list(imported.features)
            elif earlier.tasks.get(name) == alone.tasks[name]:
                continue
            study["tasks"][f"{self.name}_{name}" if name in earlier.tasks else name] = task_table
        text = tomlkit.dumps(study)
        try:
            Study.model_validate(tomllib.loads(text))
        except ValueError:
            raise InputError(f"{path}: cannot also take {self.name}. Use a new folder.") from None
        return text


def _joint_feature(
    path: Path, name: str, known: Mapping[str, Any], new: Mapping[str, Any]
) -> dict[str, Any]:
    if (known.get("kind", "number"), known.get("unit")) != (new["kind"], new.get("unit")):
        raise InputError(
            f"{path}: '{name}' has another kind or unit. Restore it, or use a new folder."
        )
    joint = {**new, **known}
    if "values" in new:
        joint["values"] = list(dict.fromkeys([*known["values"], *new["values"]]))
    if "range" in known:
        ends = [*known["range"], *new["range"]]
        joint["range"] = [min(ends), max(ends)]
    return joint
