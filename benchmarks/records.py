"""Labs, notes and visits: federations of real processes, beside pooled XGBoost on summaries.

Only PhysioNet is large enough for a claim of accuracy. The demos check the plumbing, and the
simulated cohorts whether the models find what was planted.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from xgboost import XGBClassifier

import fedmedi
from bench import run_parts
from fedmedi.data.cohort import Cohort, read_cohort
from fedmedi.data.labels import labelled
from fedmedi.explanations.timelines import by_part
from fedmedi.modalities import MODALITIES
from fedmedi.training.examples import group_of, group_outputs
from fedmedi_study.simulated_records import DIAGNOSIS, DRUG, write_histories, write_stays
from harness import XGBOOST, fedmedi_command, interval

ABLATIONS = {
    "imputation alone": {"branches": "imputation"},
    "time attention alone": {"branches": "attention"},
    "a gate for each patient": {"gate": "patient"},
    "a gate for each step": {"gate": "step"},
}
EXPLAINED = 100


class Run:
    """One task of a folder, federated, with its scored patients."""

    def __init__(self, bench, folder, task, sites=10, **tables):
        study = tomlkit.loads((folder / "study.toml").read_text()).unwrap()
        study["tasks"] = {task: study["tasks"][task]}
        study |= {name: study.get(name, {}) | own for name, own in tables.items()}
        path = Path(tempfile.mkdtemp(dir=bench.scratch), "study.toml")
        path.write_text(tomlkit.dumps(study))
        self.folder, self.task = path.with_name("run"), task
        self.seconds = fedmedi_command(
            "simulate", path, folder, "--out", self.folder, "--sites", sites
        )
        self.model = fedmedi.load(self.folder)
        self.held = self.cohort(self.folder / "split" / bench.part)
        self.labels, self.patients = self.held.labels[task], self.held.ids["patient_id"]
        self.risks = self.predicted(self.held)

    def cohort(self, folder):
        whole = read_cohort(self.model.study, folder)
        return whole.take(np.flatnonzero(labelled(whole.labels[self.task])))

    def predicted(self, cohort):
        group = group_of(self.model.description, cohort, self.task)
        outputs = group_outputs(self.model.network, group, np.arange(len(cohort)))[self.task]
        return 1 / (1 + np.exp(-self.model.description.readouts[self.task].scores(outputs)))

    def summaries(self, cohort):
        """For labs: a variable's first, last, lowest, highest and mean value, and their number."""
        group, blocks = group_of(self.model.description, cohort, self.task), []
        for name, feed in group.feeds.items():
            keys = np.array_split(feed.views, len(cohort) // 1000 + 1)
            own = np.vstack(
                [
                    MODALITIES[name].summary(cohort.study, self.task, feed.fetch(k, None))
                    for k in keys
                ]
            )
            blocks.append(pd.DataFrame(own, feed.views).reindex(range(len(cohort))))
        return np.hstack(blocks)

    def row(self, title, risks=None, thresholds=None):
        """With several labels, the mean over those that occur. Other risks are set beside ours."""
        varied = np.flatnonzero(np.ptp(self.labels, axis=0))
        if not len(varied):
            return {"model": title, "cases": len(self.labels), "seconds": round(self.seconds)}
        given = self.risks if risks is None else risks
        labels, ours, own = (one[:, varied] for one in (self.labels, self.risks, given))
        flags = given >= (thresholds or self.model.description.readouts[self.task].thresholds)

        def auc(scores, weights=None):
            return roc_auc_score(labels, scores, sample_weight=weights)

        row = {"model": title, "cases": len(labels), "auc": auc(own)}
        row |= {"aupr": average_precision_score(labels, own)}
        row["f1"] = np.mean([f1_score(self.labels[:, k], flags[:, k]) for k in varied])
        if len(varied) == 1 and min(labels.sum(), (1 - labels).sum()) >= 10:
            if risks is None:
                row["interval"] = interval(lambda weights: auc(own, weights), self.patients)
            else:
                row["ours less this"] = auc(ours) - auc(own)
                row["interval"] = interval(lambda w: auc(ours, w) - auc(own, w), self.patients)
        return row | ({"seconds": round(self.seconds)} if risks is None else {})

    def beside(self, title, other):
        thresholds = other.model.description.readouts[self.task].thresholds
        return self.row(title, other.risks, thresholds) | {"seconds": round(other.seconds)}

    def xgboost(self):
        """Its threshold is chosen as ours is, by Youden's index on validation patients."""
        sites = [self.cohort(own) for own in sorted((self.folder / "split" / "sites").iterdir())]
        training, choosing = Cohort.joined(sites), self.cohort(self.folder / "split" / "validation")
        trees = XGBClassifier(**XGBOOST).fit(self.summaries(training), training.labels[self.task])
        risks, ill = (
            trees.predict_proba(self.summaries(choosing))[:, 1],
            choosing.labels[self.task][:, 0] > 0,
        )
        threshold = max(
            risks, key=lambda own: (risks[ill] >= own).mean() - (risks[~ill] >= own).mean()
        )
        scored = trees.predict_proba(self.summaries(self.held))[:, 1:]
        return self.row("pooled XGBoost", scored, [threshold])


def physionet(bench):
    run = Run(bench, folder := bench.imported("physionet2012"), "mortality")
    yield from (run.row("federated"), run.xgboost())
    for title, labs in ABLATIONS.items():
        yield run.beside(title, Run(bench, folder, "mortality", labs=labs))


def eicu(bench):
    """A site for each region. Its notes are pick-list text, and no narrative."""
    run = Run(bench, bench.imported("eicu"), "mortality")
    sites = len(list((run.folder / "split" / "sites").iterdir()))
    yield from (run.row(f"{sites} regions, with pick-list text"), run.xgboost())


def mimic(bench):
    for name, task in {"mimic3": "phenotypes", "mimic4": "adverse_event"}.items():
        yield Run(bench, bench.imported(name), task, sites=3).row(f"{name} demo, {task}")


def note_timing(bench):
    write_stays(folder := bench.scratch / "stays", 4000, seed=1)
    run = Run(bench, folder, "deterioration")
    yield from (run.row("federated"), run.xgboost())
    variants = {
        "no time attention": {"time_attention": False},
        "concatenation": {"fusion": "concatenation"},
    }
    for title, notes in variants.items():
        yield run.beside(title, Run(bench, folder, "deterioration", notes=notes))


def planted_codes(bench):
    write_histories(folder := bench.scratch / "histories", 8000, seed=2)
    kinds = pd.read_csv(folder / "patients.csv", index_col="patient_id")["kind"]
    runs = {
        own: Run(bench, folder, "adverse_event", visits={"encoder": own})
        for own in ("retain", "gru")
    }
    for (encoder, run), method in zip(runs.items(), ("retain", "expected_gradients"), strict=True):
        visits = pd.read_csv(run.folder / "split" / bench.part / "visits.csv")
        earlier = visits[visits["date"] < visits.groupby("patient_id")["date"].transform("max")]
        explainer, sample = run.model.explainer({"visits": earlier}), run.patients[:EXPLAINED]
        found = [explainer.patient(own) for own in sample]
        totals = pd.DataFrame([by_part(own.timelines[method]) for own in found], sample).fillna(0)
        planted = totals[kinds[sample].to_numpy() == "planted"]
        wanted = {f"visits {DRUG}", f"visits {DIAGNOSIS}"}
        firsts = [set(own.nlargest(2).index) == wanted for _, own in planted.iterrows()]
        ends = [(own.timelines[method], own.prediction) for own in found]
        gaps = [t.base + t.rest + sum(by_part(t).values()) - end for t, end in ends]
        yield run.row(f"{encoder}, by {method}") | {
            "first overall": json.dumps(totals.abs().mean().nlargest(3).round(2).to_dict()),
            "both first": f"{sum(firsts)} of {len(planted)}",
            "largest gap": f"{np.abs(gaps).max():.1g}",
        }
    yield runs["retain"].xgboost()


if __name__ == "__main__":
    run_parts(__doc__, [physionet, eicu, mimic, note_timing, planted_codes])
