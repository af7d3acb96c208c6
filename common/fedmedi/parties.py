"""What `fedmedi prepare` writes: a folder for each party, with only its own key and data."""

from dataclasses import dataclass
from pathlib import Path

from fedmedi.errors import InputError


@dataclass(frozen=True)
class PartyFolder:
    path: Path

    @property
    def study(self) -> Path:
        return self.path / "study.toml"

    @property
    def certs(self) -> Path:
        return self.path / "certs"

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def run(self) -> Path:
        return self.path / "run"


@dataclass(frozen=True)
class Parties:
    path: Path

    @property
    def server(self) -> PartyFolder:
        return PartyFolder(self.path / "server")

    @property
    def sites(self) -> list[PartyFolder]:
        if sites := sorted(self.path.glob("hospital-*/study.toml")):
            return [PartyFolder(study.parent) for study in sites]
        raise InputError(f"{self.path}: has no hospitals. Give the folder of `fedmedi prepare`.")
