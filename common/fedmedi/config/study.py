"""The study: what is learnt, from which columns, and how the federation runs."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from fedmedi.config.augmentation import TABLE as AUGMENTATION
from fedmedi.config.augmentation import Augmentation
from fedmedi.config.drugs import TASK as DRUGS
from fedmedi.config.drugs import Drugs
from fedmedi.config.feature import Feature
from fedmedi.config.presets import PRESETS, Architecture
from fedmedi.config.privacy import DEFAULTS as PRIVATE_DEFAULTS
from fedmedi.config.privacy import Privacy
from fedmedi.config.records import WINDOW_HOURS, Labs, Notes, Visits
from fedmedi.config.settings import Settings, read_settings
from fedmedi.config.task import WINDOWED, Task
from fedmedi.data.spelling import column_key
from fedmedi.drugs.facts import FACTS
from fedmedi.errors import InputError, listing, nearest

ID_COLUMNS = ("patient_id", "record_id")
INDEX_TIME = "index_time"
ADMISSION_TIME = "admission_time"
AUDIT_SHARE = 0.1


class ModelChoice(Settings):
    preset: Literal["compact", "paper"] = "compact"


class Fundus(Settings):
    backbone: str = Field("facebook/dinov2-small", min_length=1)
    width: int = Field(384, ge=1, le=8192)
    views: int = Field(3, ge=1, le=64)


class Training(Settings):
    local_epochs: int = Field(1, ge=1, le=1000)
    min_steps: int = Field(8, ge=1, le=100_000)
    batch_size: int = Field(256, ge=1)
    learning_rate: float = Field(1e-2, gt=0, le=1)
    # Adam starts afresh each round. A large epsilon keeps it from scaling noise up to full steps.
    adam_epsilon: float = Field(3e-3, gt=0, le=1)
    weight_decay: float = Field(0.01, ge=0)
    modality_dropout: float = Field(0.2, ge=0, lt=1)
    consistency: float = Field(0.01, ge=0)


class Federation(Settings):
    rounds: int = Field(60, ge=1, le=100_000)
    pretraining_rounds: int = Field(0, ge=0)
    patience: int = Field(10, ge=1)
    fraction: float = Field(0.8, gt=0, le=1)
    min_sites: int = Field(3, ge=3, le=250)
    proximal: float = Field(0.0, ge=0)
    server_momentum: float = Field(0.5, ge=0, lt=1)
    averaging: float = Field(0.7, ge=0, lt=1)
    label_skew_correction: bool = True
    join_seconds: float = Field(3600, gt=0, le=30 * 86400)
    rejoin_seconds: float = Field(300, gt=0, le=30 * 86400)
    silence_seconds: float = Field(60, ge=2, le=86400)
    reply_seconds: float = Field(300, gt=0, le=86400)
    work_seconds: float = Field(86400, gt=0, le=30 * 86400)


class Shares(Settings):
    validation: float = Field(0.15, gt=0, le=0.4)
    test: float = Field(0.15, gt=0, le=0.4)
    audit: float = Field(AUDIT_SHARE, ge=0, le=0.4, exclude_if=lambda own: own == AUDIT_SHARE)
    by: str = Field("", exclude_if=not_)
    """A column whose values are the sites of a simulation."""


class Study(Settings):
    name: str = "study"
    seed: int = Field(42, ge=0, lt=2**63)
    simulated: bool = False
    features: dict[str, Feature] = {}
    tasks: Annotated[dict[str, Task], Field(min_length=1, max_length=100)]
    drugs: Drugs | None = Field(None, exclude_if=not_)
    model: ModelChoice = ModelChoice()
    fundus: Fundus = Fundus()
    labs: Labs | None = Field(None, exclude_if=not_)
    notes: Notes | None = Field(None, exclude_if=not_)
    visits: Visits | None = Field(None, exclude_if=not_)
    training: Training = Training()
    federation: Federation = Federation()
    split: Shares = Shares()
    privacy: Privacy | None = Field(None, exclude_if=not_)
    augmentation: Augmentation | None = Field(None, exclude_if=not_)

    @classmethod
    def read(cls, path: Path) -> "Study":
        return read_settings(path, cls)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, content: Any) -> Any:
        preset = PRESETS["compact"]
        match content:
            case {"model": {"preset": str(name)}} if name in PRESETS:
                preset = PRESETS[name]
        for used in _inputs(content):
            content = _with_defaults(content, preset.by_input.get(used, {}))
        content = _with_defaults(content, preset.defaults)
        match content:
            case {"privacy": dict()}:
                content = _with_defaults(content, PRIVATE_DEFAULTS)
        match content:
            case {"drugs": dict(drugs)} if isinstance(tasks := content.get("tasks", {}), dict):
                # The field's own validation reports a mistake in the table, with its place.
                task: Any = {"kind": "forecast"}
                with suppress(ValidationError):
                    content = content | {"drugs": Drugs.model_validate(drugs)}
                    task = content["drugs"].as_task(content.get("features", {}))
                content = content | {"tasks": tasks | {DRUGS: tasks.get(DRUGS, task)}}
        return content

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        limit = PRESETS[self.model.preset].max_features
        if len(self.features) > limit:
            raise ValueError(
                f"the {self.model.preset} preset takes at most {limit} features, and "
                f"[features] lists {len(self.features)}. Remove some."
            )
        owners = {column_key(name): "the id" for name in ID_COLUMNS}
        for name in self.features:
            owner = owners.setdefault(column_key(self.column(name)), f"'features.{name}'")
            if owner != f"'features.{name}'":
                raise ValueError(f"'features.{name}' reads the same column as {owner}. Remove it.")
        recommenders = [name for name, own in self.tasks.items() if own.kind == "drugs"]
        if recommenders != ([DRUGS] if self.drugs else []):
            raise ValueError(f"only [drugs] makes a recommender, and it takes the name '{DRUGS}'.")
        if self.privacy and self.drugs:
            raise ValueError(
                "differential privacy does not cover the drug graph, so no epsilon would hold. "
                "Remove [drugs] or [privacy]."
            )
        if self.privacy and self.augments:
            raise ValueError(
                "differential privacy does not cover the generator of synthetic rows, so no "
                "epsilon would hold. Remove [augmentation] or [privacy]."
            )
        for name in self.drugs.exclude if self.drugs else ():
            if name not in self.features and name not in FACTS:
                raise ValueError(
                    f"'drugs.exclude' names {name!r}, which is no feature and no known fact. "
                    f"Correct or remove it.{nearest(name, [*self.features, *FACTS])}"
                )
        for name, task in self.tasks.items():
            for key, listed in (("exclude", task.exclude), ("features", task.features or ())):
                if unknown := next((own for own in listed if own not in self.features), None):
                    raise ValueError(
                        f"'tasks.{name}.{key}' names {unknown!r}, which is not under "
                        f"[features]. Correct or remove it.{nearest(unknown, self.features)}"
                    )
            if "clinical" in task.inputs and not self.visible_features(name):
                raise ValueError(f"'tasks.{name}' sees no feature. List some under [features].")
        return self

    @model_validator(mode="after")
    def _has_its_records(self) -> Self:
        if "labs" in self.modalities and not self.labs:
            raise ValueError("a task reads labs. List their variables under [labs.variables].")
        if self.privacy and "notes" in self.modalities and self.notes and self.notes.tuning_rounds:
            raise ValueError(
                "differential privacy does not cover tuning the text encoder. "
                "Set tuning_rounds = 0 under [notes]."
            )
        if self.privacy and "visits" in self.modalities and self.visits and not self.visits.codes:
            raise ValueError(
                "differential privacy does not cover a vocabulary that is made from patients. "
                "List it under [visits], as codes = [...]."
            )
        return self

    @property
    def architecture(self) -> Architecture:
        return PRESETS[self.model.preset].architecture

    @property
    def augments(self) -> bool:
        return bool(self.augmentation and self.augmentation.enabled)

    @property
    def modalities(self) -> list[str]:
        return sorted({name for task in self.tasks.values() for name in task.inputs})

    def window(self, task: str) -> int:
        """The hours from admission whose labs and notes a task may see."""
        return self.tasks[task].hours or (self.labs.hours if self.labs else WINDOW_HOURS)

    def longest_window(self, tasks: Iterable[str] = (), modality: str | None = None) -> int:
        """Of these tasks that read the modality. By default, of all that have a window."""
        read = {modality} if modality else WINDOWED
        return max(self.window(n) for n in tasks or self.tasks if read & {*self.tasks[n].inputs})

    def column(self, feature: str) -> str:
        return self.features[feature].column or feature

    def visible_features(self, task: str) -> list[str]:
        """What a task may see, by name. Its own label is never among them."""
        own = self.tasks[task]
        return [
            name
            for name in sorted(self.features if own.features is None else set(own.features))
            if "clinical" in own.inputs
            and name not in own.exclude
            and column_key(own.label) not in (column_key(name), column_key(self.column(name)))
            and not (
                own.kind == "drugs" and self.drugs and self.drugs.hides(name, self.column(name))
            )
        ]

    @property
    def predicted_tasks(self) -> list[str]:
        """All but the recommender, whose scores are only given out screened."""
        return [name for name, own in self.tasks.items() if own.kind != "drugs"]

    def choose_task(self, name: str | None, or_drugs: bool = False) -> str:
        tasks = list(self.tasks) if or_drugs else self.predicted_tasks
        if name is None and len(tasks) == 1:
            return tasks[0]
        if not tasks or (name in self.tasks and name not in tasks):
            raise InputError("Drug options go through a safety screen. Use `fedmedi recommend`.")
        if name is None or name not in tasks:
            problem = "Name a task" if name is None else f"There is no task {name!r}"
            hint = nearest(name or "", tasks)
            raise InputError(f"{problem}. This model has: {listing(tasks)}.{hint}")
        return name

    def changed(self, **tables: Any) -> "Study":
        """A checked copy. A table that is given as None goes, and the preset may bring it back."""
        content = self.model_dump(mode="json", exclude_none=True) | tables
        return Study.model_validate({key: own for key, own in content.items() if own is not None})

    def canonical(self) -> str:
        """The same text for the same settings, whatever the file's order and comments."""
        return json.dumps(self.model_dump(mode="json"), sort_keys=True)

    def digest(self) -> bytes:
        return hashlib.sha256(self.canonical().encode()).digest()

    def differences(self, canonical: str, where: str = "at the server") -> list[str]:
        """How another study, in canonical form, differs from this one."""
        found = _differences("", json.loads(self.canonical()), json.loads(canonical))
        return [f"{own} {where}" for own in found]


def _inputs(content: Any) -> Iterator[str]:
    """Of the tasks that are valid. The field's own validation reports the others."""
    match content:
        case {"tasks": dict(tasks)}:
            for task in tasks.values():
                with suppress(ValidationError):
                    yield from Task.model_validate(task).inputs


def _with_defaults(content: Any, tables: dict[str, dict[str, Any]]) -> Any:
    # A preset gives no study a recommender, and a private one no generator.
    only_if_asked = {DRUGS, *([AUGMENTATION] if content.get("privacy") is not None else [])}
    for table, defaults in tables.items():
        chosen = content.get(table, None if table in only_if_asked else {})
        if isinstance(chosen, dict):
            content = content | {table: defaults | chosen}
    return content


def _differences(place: str, here: Any, there: Any) -> Iterator[str]:
    if isinstance(here, dict) and isinstance(there, dict):
        for key in sorted(here.keys() | there.keys()):
            yield from _differences(f"{place}.{key}".lstrip("."), here.get(key), there.get(key))
    elif here != there:
        yield f"{place!r} is {_show(here)} here and {_show(there)}"


def _show(value: Any) -> str:
    if isinstance(value, dict) or (isinstance(value, list) and len(json.dumps(value)) > 200):
        return "set" if isinstance(value, dict) else f"a list of {len(value)}"
    return "not set" if value is None else json.dumps(value)
