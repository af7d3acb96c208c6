"""Which models a study has, and which of the protocol's do not apply to it."""

from dataclasses import dataclass, field
from typing import Any

from fedmedi.augmentation.rows import class_tasks
from fedmedi.config.augmentation import Augmentation
from fedmedi.config.study import Study
from fedmedi.errors import listing
from fedmedi_study.protocol.arm import Arm
from fedmedi_study.protocol.classical import NUMBERS, Boosted, Forest, Linear
from fedmedi_study.protocol.cnn_lstm import SEQUENCES
from fedmedi_study.protocol.federated import Federated
from fedmedi_study.protocol.material import Material
from fedmedi_study.protocol.networks import LSTM_PATIENCE, Centralised, CnnLstm, SiteAlone

FEDERATED = "Federated"
CENTRALISED = "Centralised"
SITE_ALONE = "One site alone"
WITHOUT_FUSION = "Without fusion"
NO_INPUT = "No input"
ENCODERS = {"clinical": "Table", "cgm": "CGM", "fundus": "Retina"}
_VARIANTS: dict[tuple[str, str], dict[object, str]] = {
    ("labs", "branches"): {
        "both": "Both branches",
        "imputation": "Imputation alone",
        "attention": "Time attention alone",
    },
    ("labs", "gate"): {level: f"A gate for each {level}" for level in ("patient", "step", "unit")},
    ("notes", "time_attention"): {True: "Notes with times", False: "Notes without times"},
    ("notes", "fusion"): {"interleaved": "Streams interleaved", "concatenation": "Streams apart"},
    ("visits", "encoder"): {"retain": "RETAIN", "gru": "GRU"},
}
_CLASSICAL = {
    "linear": ("Logistic regression", Linear),
    "forest": ("Random forest", Forest),
    "xgboost": ("XGBoost", Boosted),
}


@dataclass
class Plan:
    arms: list[Arm] = field(default_factory=list)
    encoders: list[Arm] = field(default_factory=list)
    """Those of the arms that have one encoder."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By title, why."""

    @classmethod
    def of(cls, material: Material) -> "Plan":
        study, plan = material.study, cls()
        pooled = study.changed(privacy=None, augmentation=_augmentation(study, study.augments))
        plan.arms += [
            Federated("federated", FEDERATED, study),
            Centralised("centralised", CENTRALISED, pooled),
        ]
        plan._add_ablations(material)
        plan._add_variants(material)
        plan._add_encoders(material)
        plan._add_baselines(study)
        plan._note_external(material)
        plan.arms += [
            SiteAlone(site, SITE_ALONE, pooled, site) for site in material.sites_with(study.tasks)
        ]
        return plan

    def _add_ablations(self, material: Material) -> None:
        study = material.study
        title = "Without diffusion" if study.augments else "With diffusion"
        if study.privacy:
            self.left_out[title] = "differential privacy does not cover the generator"
        elif not class_tasks(study):
            self.left_out[title] = "no task classifies tables"
        else:
            switched = study.changed(augmentation=_augmentation(study, not study.augments))
            self.arms.append(Federated("diffusion", title, switched))
        title = "Without recommender"
        if not study.drugs:
            self.left_out[title] = "the study has no [drugs]"
        elif len(material.sites_with(study.predicted_tasks)) < study.federation.min_sites:
            self.left_out[title] = "too few sites have another task"
        else:
            self.arms.append(Federated("recommender", title, _only(study, study.predicted_tasks)))

    def _add_variants(self, material: Material) -> None:
        """Each other value of a setting of the hospital records, for the tasks that it bears on."""
        study = material.study
        for (table, setting), titles in _VARIANTS.items():
            needed = {table, "labs"} if setting == "fusion" else {table}
            tasks = [name for name, own in study.tasks.items() if needed <= {*own.inputs}]
            chosen = getattr(study, table).model_dump(exclude_none=True) if tasks else {}
            if not tasks or (setting == "gate" and chosen["branches"] != "both"):
                continue
            for value in [own for own in titles if own != chosen[setting]]:
                varied = _only(study, tasks).changed(**{table: chosen | {setting: value}})
                name = f"{table}-{setting}-{value}".lower()
                self.arms.append(Federated(name, titles[value], varied))

    def _add_encoders(self, material: Material) -> None:
        study = material.study
        fused = [name for name in study.predicted_tasks if len(set(study.tasks[name].inputs)) > 1]
        if not fused:
            why = "no task has two inputs, so the federated model is each task's one encoder"
            self.left_out[f"{WITHOUT_FUSION}, and each encoder alone"] = why
        for modality in study.modalities:
            title = f"{ENCODERS.get(modality, modality.title())} encoder alone"
            able = [
                name
                for name in fused
                if modality in study.tasks[name].inputs
                and study.tasks[name].asked_of in (None, modality)
            ]
            if not able:
                continue
            seen = material.under(_only(study, able, modality))
            enough = study.federation.min_sites
            if held := [name for name in able if len(seen.sites_with([name])) >= enough]:
                self.encoders.append(
                    Federated(f"{modality}-alone", title, _only(study, held, modality))
                )
            else:
                self.left_out[title] = f"fewer than {enough} sites have labelled patients with it"
        self.arms += self.encoders

    def _note_external(self, material: Material) -> None:
        if external := material.held_out.get("external"):
            for task in material.study.tasks:
                if task not in external.labels or not len(material.case_ids("external", task)):
                    self.left_out[f"External validation of {task}"] = (
                        "that folder has no labels for it"
                    )
            if absent := [
                n for n, count in external.report.missing.items() if count == len(external)
            ]:
                self.left_out[f"{listing(absent)} in the external cohort"] = (
                    "no patient there has a value"
                )

    def _add_baselines(self, study: Study) -> None:
        """They read the compact preset's inputs, which are the better ones and need no GPU."""
        plain = study.changed(
            model=None,
            training=None,
            federation={"rounds": study.federation.rounds},
            privacy=None,
            augmentation=None,
            notes=study.notes and study.notes.model_dump() | {"tuning_rounds": 0},
        )
        for name, (title, kind) in _CLASSICAL.items():
            for place, task in enumerate(sorted(study.tasks), 1):
                is_ridge = kind is Linear and study.tasks[task].kind in NUMBERS
                own = "Ridge regression" if is_ridge else title
                self.arms.append(kind(f"{name}-{place}", own, _only(plain, [task])))
        if able := [own for own in study.predicted_tasks if SEQUENCES & {*study.tasks[own].inputs}]:
            # With few rounds it would end on its first plateau, and be no fair baseline.
            rounds = {"rounds": max(study.federation.rounds, LSTM_PATIENCE)}
            longer = _only(plain, able).changed(federation=rounds)
            self.arms.append(CnnLstm("cnn-lstm", "CNN-LSTM", longer))
        else:
            self.left_out["CNN-LSTM"] = "no task reads a table, glucose or labs"


def _augmentation(study: Study, enabled: bool) -> dict[str, Any]:
    return (study.augmentation or Augmentation()).model_dump() | {"enabled": enabled}


def _only(study: Study, tasks: list[str], modality: str | None = None) -> Study:
    kept = {name: study.tasks[name].model_dump(exclude_none=True) for name in tasks}
    for name, own in kept.items() if modality else ():
        own["inputs"] = [modality]
        if not study.tasks[name].asked_of:
            own["per"] = "patient"
    has_drugs = any(name not in study.predicted_tasks for name in tasks)
    return study.changed(tasks=kept, **({} if has_drugs else {"drugs": None}))
