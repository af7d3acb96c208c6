"""The pretrained network's files, by hub name or from a folder."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from fedmedi.errors import InputError
from fedmedi.files import read_text
from fedmedi.pretrained import from_hub

WEIGHTS, CONFIG, PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
FILES = (WEIGHTS, CONFIG, PREPROCESSOR)
OVERRIDE = "FEDMEDI_BACKBONE"


@dataclass(frozen=True)
class Backbone:
    folder: Path

    @classmethod
    def find(cls, name: str) -> "Backbone":
        return _find(os.environ.get(OVERRIDE) or name)

    @cached_property
    def digest(self) -> bytes:
        with (self.folder / WEIGHTS).open("rb") as weights:
            hasher = hashlib.file_digest(weights, "sha256")
        hasher.update(repr(self.normalisation).encode())
        return hasher.digest()

    @cached_property
    def normalisation(self) -> tuple[list[float], list[float]]:
        """Each colour's mean and standard deviation."""
        try:
            settings = json.loads(read_text(self.folder / PREPROCESSOR))
            return settings["image_mean"], settings["image_std"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.folder / PREPROCESSOR}: is damaged. Copy it again.") from None


@cache
def _find(name: str) -> Backbone:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    if lacking := [file for file in FILES if not (folder / file).is_file()]:
        raise InputError(f"{folder}: has no {lacking[0]}. A backbone needs {', '.join(FILES)}.")
    return Backbone(folder)


def _from_hub(name: str) -> Path:
    try:
        return from_hub(name, FILES)
    except Exception as error:  # The hub's client raises many kinds.
        raise InputError(
            f"The backbone {name!r} is no folder, and cannot be downloaded "
            f"({type(error).__name__}). Check the name, or put its {', '.join(FILES)} in a folder "
            f"and set {OVERRIDE} to that."
        ) from None
