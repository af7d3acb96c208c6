"""`site.toml`: one site's own names, spellings and units, and its policy."""

import re
from pathlib import Path
from typing import Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import Field

from fedmedi.config.settings import Settings, read_settings
from fedmedi.config.study import ADMISSION_TIME, ID_COLUMNS, INDEX_TIME, Study
from fedmedi.config.task import Input, Value
from fedmedi.drugs.facts import FACTS
from fedmedi.errors import InputError, nearest
from fedmedi.files import entry_named

SITE_FILE = "site.toml"
_MISNAMED = re.compile(r"(?i)site(\.txt|\.toml\.(txt|toml)|[ (-].*\.toml)")


class Policy(Settings):
    """What a site demands of any study. No message of the server can change it."""

    min_participants: int = Field(3, ge=3, le=250)
    min_patients: int = Field(1, ge=1)
    modalities: tuple[Input, ...] = Field(get_args(Input), min_length=1)
    max_epsilon: float | None = Field(None, gt=0)
    max_delta: float | None = Field(None, gt=0, lt=1)

    def objection(self, study: Study) -> str:
        """Why this study's privacy is not enough, if it is not."""
        if not (privacy := study.privacy):
            demanded = self.max_epsilon or self.max_delta
            return "demands differential privacy, and the study has none" if demanded else ""
        for name, most in {"epsilon": self.max_epsilon, "delta": self.max_delta}.items():
            if most and getattr(privacy, name) > most:
                return f"has max_{name} = {most:g}, below the study's {getattr(privacy, name):g}"
        if self.min_patients > 1 and not self.max_epsilon:
            return (
                "sets min_patients, which a private study can test only for the site as a whole. "
                "Set max_epsilon to accept the noise in place of the other tests"
            )
        return ""


class SiteSettings(Settings):
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    timezone: ZoneInfo | None = None
    missing: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    columns: dict[str, str] = {}
    units: dict[str, str] = {}
    categories: dict[str, dict[str, Value]] = {}
    directions: dict[str, Literal["down", "up", "fixed"]] = {}
    policy: Policy = Policy()

    @classmethod
    def read(cls, folder: Path, study: Study | None = None) -> "SiteSettings":
        path = entry_named(folder, SITE_FILE)
        if path is None:
            # Passing over it would drop the site's units and its policy.
            if misnamed := [own for own in folder.iterdir() if _MISNAMED.fullmatch(own.name)]:
                raise InputError(
                    f"{misnamed[0]}: is not read. Rename it to {SITE_FILE}, or move it."
                )
            return cls()
        site = read_settings(path, cls)
        if study:
            site._check_names(path, study)
        return site

    def _check_names(self, path: Path, study: Study) -> None:
        # A mistyped name under [units] would otherwise leave a column unconverted.
        labels = [task.label for task in study.tasks.values()]
        known = {*ID_COLUMNS, INDEX_TIME, "image", "image_time", *study.features, *labels}
        known |= {*FACTS, "drug", "dose", "frequency", "start", "stop", "rating"}
        known |= {ADMISSION_TIME, "time", "variable", "value", "unit", "text"}
        known |= {"date", "code", "system", study.split.by}
        known |= set(study.labs.variables if study.labs else ())
        for table in ("absent", "columns", "units", "categories", "directions"):
            for name in getattr(self, table):
                if name not in known:
                    raise InputError(
                        f"{path}: '{table}' names {name!r}, which is no feature or label of the "
                        f"study. Correct or remove it.{nearest(name, known)}"
                    )
