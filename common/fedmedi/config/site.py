"""`site.toml`: how one site's files differ from the study's names, spellings and units."""

from pathlib import Path
from typing import Literal

from fedmedi.config.settings import Settings, read_settings
from fedmedi.config.study import ID_COLUMNS, Study, Value
from fedmedi.errors import InputError, nearest

SITE_FILE = "site.toml"


class SiteSettings(Settings):
    decimal: Literal[".", ","] | None = None
    missing: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    columns: dict[str, str] = {}
    units: dict[str, str] = {}
    categories: dict[str, dict[str, Value]] = {}

    @classmethod
    def read(cls, folder: Path, study: Study | None = None) -> "SiteSettings":
        path = next((p for p in sorted(folder.iterdir()) if p.name.lower() == SITE_FILE), None)
        if path is None:
            return cls()
        site = read_settings(path, cls)
        if study:
            site._check_names(path, study)
        return site

    def _check_names(self, path: Path, study: Study) -> None:
        # A mistyped name under [units] would otherwise leave a column unconverted.
        known = {*ID_COLUMNS, *study.features, *(task.label for task in study.tasks.values())}
        for table in ("absent", "columns", "units", "categories"):
            for name in getattr(self, table):
                if name not in known:
                    raise InputError(
                        f"{path}: '{table}' names {name!r}, which is no feature or label of the "
                        f"study. Correct or remove it.{nearest(name, known)}"
                    )
