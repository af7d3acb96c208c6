"""What a server is started with."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import UserConfig
from pydantic import TypeAdapter

from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.labels import labelled
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES


@dataclass(frozen=True)
class ServerConfig:
    study: Path
    certs: Path
    out: Path
    validation: Path | None = None
    test: Path | None = None
    sites: int | None = None

    def run_config(self) -> UserConfig:
        return {name: str(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_run_config(cls, config: UserConfig) -> "ServerConfig":
        return TypeAdapter(cls).validate_python({k: v for k, v in config.items() if v != ""})


def check_run_folder(out: Path) -> None:
    if (out / "model").exists() or (out / "metrics.json").exists():
        raise InputError(f"{out}: holds a finished run, which is kept. Choose a new folder.")


def read_folders(study: Study, config: ServerConfig) -> dict[str, Cohort]:
    """The server's own validation and test patients, where it has any."""
    folders = {"validation": config.validation, "test": config.test}
    cohorts = {part: read_cohort(study, folder) for part, folder in folders.items() if folder}
    for part, cohort in cohorts.items():
        cohort.report.log()
        for task, labels in cohort.labels.items():
            if part == "validation" and not labelled(labels).any():
                raise InputError(
                    f"{cohort.report.file}: no row has a label for task {task!r}, so it cannot "
                    f"be validated. Add patients who have one."
                )
    if len(cohorts) == 2:
        validation, test = (cohort.ids["patient_id"] for cohort in cohorts.values())
        if (shared := test[test.isin(validation)]).size:
            raise InputError(
                f"{cohorts['test'].report.file}: patient {shared.iloc[0]!r} is also among the "
                "validation patients. Give folders that share no patient."
            )
        for name in study.modalities:
            if file := MODALITIES[name].shared_content(*(c.inputs[name] for c in cohorts.values())):
                raise InputError(f"{file}: has a copy among the validation patients. Remove one.")
    return cohorts
