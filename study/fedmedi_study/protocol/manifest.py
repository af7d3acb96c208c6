"""What a study was made of, so that another can repeat it."""

import hashlib
import os
import platform
import re
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, Field

from fedmedi.config.study import Study
from fedmedi.files import visible_files

MANIFEST_FILE = "manifest.json"
_MAIN_PACKAGES = (
    "fedmediformer",
    "python",
    "flwr",
    "torch",
    "scikit-learn",
    "xgboost",
    "xgboost-cpu",
)
_INPUTS = re.compile(r"(patients|fundus|medications|allergies|formulary)\..+|site\.toml|cgm", re.I)


def _hardware() -> dict[str, str]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {
        "system": platform.platform(),
        "processor": str(torch.cpu.get_capabilities().get("cpu_name", platform.machine())),
        "cores": str(os.cpu_count()),
        "memory": f"{memory / 2**30:.0f} GiB",
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else "none",
    }


@cache
def _versions() -> dict[str, str]:
    installed = {own.name.lower(): own.version for own in distributions()}
    return {"python": platform.python_version(), **dict(sorted(installed.items()))}


class Options(BaseModel):
    sites: int
    alpha: float
    seeds: int
    trials: int


class Manifest(BaseModel):
    format: Literal[1] = 1
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    study: Study
    options: Options
    seeds: list[int]
    data: dict[str, dict[str, str]]
    """For the folder, its split and any external folder: SHA-256 by file or subfolder."""
    patients: dict[str, int]
    left_out: dict[str, str]
    caveats: list[str]
    trained_with: list[str]
    """There are several if the study was resumed after an upgrade."""
    hardware: dict[str, str] = Field(default_factory=_hardware)
    versions: dict[str, str] = Field(default_factory=_versions)


def main_versions() -> str:
    installed = _versions()
    return ", ".join(f"{name} {installed[name]}" for name in _MAIN_PACKAGES if name in installed)


def input_hashes(folder: Path) -> dict[str, str]:
    """Of what a site folder is read from, but for photographs, which can lie anywhere."""
    return {
        own.name: content_hash(own)
        for own in sorted(folder.iterdir())
        if _INPUTS.fullmatch(own.name)
    }


def content_hash(path: Path) -> str:
    """A folder's is the hash of the lines that `sha256sum` prints for its files."""
    if path.is_dir():
        lines = (f"{content_hash(own)}  {own.relative_to(path)}\n" for own in visible_files(path))
        return hashlib.sha256("".join(lines).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
