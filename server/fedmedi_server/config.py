"""What a server is started with."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import UserConfig
from pydantic import TypeAdapter

from fedmedi.certificates.credentials import CHECKPOINT_KEY_FILE
from fedmedi.config.study import Study
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.labels import labelled
from fedmedi.errors import InputError
from fedmedi.modalities import MODALITIES
from fedmedi.parties import Parties


@dataclass(frozen=True)
class ServerConfig:
    study: Path
    certs: Path
    out: Path
    validation: Path | None = None
    test: Path | None = None
    sites: int | None = None
    checkpoint_key: Path | None = None
    site_audit: bool = True
    """Whether sites hold non-members out even if the server has both folders."""

    @property
    def key_path(self) -> Path:
        return self.checkpoint_key or self.certs / CHECKPOINT_KEY_FILE

    def run_config(self) -> UserConfig:
        return {name: str(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_run_config(cls, config: UserConfig) -> "ServerConfig":
        given = {key: value for key, value in config.items() if value not in ("", 0)}
        if "parties" in given:
            return cls.of_parties(Parties(Path(str(given["parties"]))))
        if lacking := [key for key in ("study", "certs", "out") if key not in given]:
            raise InputError(f"The run's config has no {lacking[0]}. Give study, certs and out.")
        return TypeAdapter(cls).validate_python(given)

    @classmethod
    def of_parties(cls, parties: Parties) -> "ServerConfig":
        own = parties.server
        held = (own.data / "validation", own.data / "test")
        return cls(own.study, own.certs, own.run, *held, len(parties.sites))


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
