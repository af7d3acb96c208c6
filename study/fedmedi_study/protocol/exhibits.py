"""The tables as a reader sees them, on the page and in LaTeX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fedmedi.comparisons import ALPHA
from fedmedi.errors import listing
from fedmedi.web.charts import Chart
from fedmedi.web.pages import duration_in_words, size_in_words
from fedmedi_server.pages.figures import is_headline, metric_name
from fedmedi_study.protocol.analysis import Scope
from fedmedi_study.protocol.plan import FEDERATED
from fedmedi_study.protocol.tables import Tables

Shown = dict[str, str]
FEW_CASES = 10
_SHOWN = re.compile(
    r"auc|accuracy(_at_half)?|precision|sensitivity|f1|mcc|calibration_error|quadratic_kappa|r2"
    r"|mrr|coverage|(ndcg|recall|precision)@5|(rmse|mae|clarke_ab)(_\d+)?"
)


@dataclass(frozen=True)
class Exhibit:
    name: str
    rows: list[Shown]
    note: str = ""

    def latex(self) -> str:
        """The note comes first, as a comment."""
        table = pd.DataFrame(self.rows).fillna("").to_latex(index=False, escape=True)
        table = re.sub(r"(?<=[ (])-(?=\d)", "$-$", table).replace("±", r"$\pm$")
        return f"% {' '.join(self.note.split())}\n{table}" if self.note else table


def scopes_of(tables: Tables) -> list[Scope]:
    distinct = tables["metrics"][["task", "part", "dataset"]].drop_duplicates()
    return [Scope(*own) for own in distinct.itertuples(index=False)]


def scope_exhibits(tables: Tables, scope: Scope) -> dict[str, Exhibit]:
    def within(name: str) -> pd.DataFrame:
        table = tables[name]
        return (
            table[(table[list(vars(scope))] == pd.Series(vars(scope))).all(axis=1)]
            if len(table)
            else table
        )

    comparisons = _records(within("comparisons"))
    notes = " ".join(_comparison_notes(comparisons, tables["augmentation"], scope.task))
    found = [
        Exhibit("metrics", list(_metrics(within("metrics"))), _class_note(within("classes"))),
        Exhibit("comparisons", list(map(_comparison, comparisons)), notes),
        Exhibit("sites", list(map(_site, _records(within("sites"))))),
    ]
    return {own.name: own for own in found}


def general_exhibits(tables: Tables) -> dict[str, Exhibit]:
    tuning = [own for own in _records(tables["tuning"]) if own["chosen"]]
    found = [
        Exhibit("cost", list(map(_cost, _records(tables["cost"])))),
        Exhibit("augmentation", list(_augmentation(tables["augmentation"]))),
        Exhibit(
            "tuning",
            [{k.capitalize(): own[k] for k in ("model", "tasks", "setting")} for own in tuning],
        ),
    ]
    return {own.name: own for own in found}


def convergence_charts(table: pd.DataFrame, task: str) -> Iterator[Chart]:
    """The mean over the seeds, as far as all of them went."""
    for metric, own in table[table["task"] == task].groupby("metric") if len(table) else ():
        lines = {}
        for model, rows in own.groupby("model", sort=False):
            means = rows.pivot(index="round", columns="seed", values="value").dropna().mean(axis=1)
            if len(means):
                lines[str(model)] = list(zip(means.index, means, strict=True))
        if lines:
            name = metric_name(str(metric))
            yield Chart(f"{name} on validation patients", "Round, or epoch", name, lines)


def _class_note(table: pd.DataFrame) -> str:
    if not len(table):
        return ""
    counts = dict(zip(table["class"], table["cases"], strict=True))
    note = f"Cases by class: {listing(f'{name}: {count:,}' for name, count in counts.items())}."
    if len(counts) > 2:
        note += " AUC, sensitivity, precision and F1 are means over the classes that occur."
    if rare := [name for name, count in counts.items() if count < FEW_CASES]:
        note += f" With under {FEW_CASES} cases of {listing(rare)}, the figures are unreliable."
    return note


def _comparison_notes(rows: list[dict[str, Any]], made: pd.DataFrame, task: str) -> Iterator[str]:
    yield "The intervals are not corrected for their number, and the conclusion is."
    if any(own["p"] is None for own in rows):
        yield "Too few patients, or too few with an outcome, allow no test."
    if any(own["seeds_test"] is None for own in rows):
        yield "A test over the seeds needs three of them."
    if any(own["seeds_least_p"] >= ALPHA for own in rows):
        yield (
            "Wilcoxon*: these differences are not normal, or do not vary. With so few seeds that "
            "test cannot reach 0.05: five pairs give 0.0625 at best."
        )
    for own in (own["model"] for own in rows if own["model"].endswith("diffusion")):
        federations = made[made["model"].isin([own, FEDERATED])] if len(made) else made
        if (
            not len(federations)
            or not federations["synthetic_rows"][federations["task"] == task].any()
        ):
            yield f"{own}: no site made rows for this task, so the generator had no direct effect."
            break


def _metrics(table: pd.DataFrame) -> Iterator[Shown]:
    table = table[table["metric"].str.fullmatch(_SHOWN.pattern)]
    for model, rows in table.groupby("model", sort=False):
        shown = {"Model": str(model), "Cases": f"{rows['cases'].iloc[0]:,}"}
        for own in sorted(_records(rows), key=lambda row: not is_headline(row["metric"])):
            text = _spread(own["mean"], own["sd"])
            interval = _interval(own, "", "%.3f") if is_headline(own["metric"]) else ""
            shown[metric_name(own["metric"])] = text + interval
        yield shown


def _comparison(own: dict[str, Any]) -> Shown:
    test = {"t": "t", "wilcoxon": "Wilcoxon"}.get(own["seeds_test"], "")
    return {
        "Federated against": own["model"],
        "Metric": metric_name(own["metric"]),
        "Difference": _number(own["difference"], "%+.4f") + _interval(own, "", "%+.4f"),
        "Holm's p": _number(own["adjusted_p"]),
        "Federated is": own["federated_is"],
        "Seeds alone: interval": _interval(own, "seeds_", "%+.4f").strip(" ()"),
        "Normality p": _number(own["normality_p"]),
        "Test": test + "*" * (own["seeds_least_p"] >= ALPHA),
        "Seeds alone: Holm's p": _number(own["seeds_adjusted_p"], "%.3g"),
    }


def _site(own: dict[str, Any]) -> Shown:
    shown = {
        "Site": own["site"],
        "Training patients": f"{own['training_patients']:,}",
        "Metric": metric_name(own["metric"]),
        "Alone": _spread(own["alone"], own["sd"]),
        "Federated less alone": _number(own["difference"], "%+.3f") + _interval(own, "", "%+.3f"),
    }
    if own.get("own_patients") is None:
        return shown
    gain = _number(own["own_difference"], "%+.3f") + _interval(own, "own_", "%+.3f")
    return shown | {
        "Its own test patients": f"{own['own_patients']:,.0f}",
        "Alone, on those": _number(own["own_alone"]),
        "Federated less alone, on those": gain,
    }


def _cost(own: dict[str, Any]) -> Shown:
    sizes = {"To sites": "to_sites", "From sites": "from_sites", "Records moved": "of_records"}
    return {
        "Model": own["model"],
        "Processor time": duration_in_words(own["cpu_seconds"]),
        "Rounds, or epochs": _number(own["rounds"], "%.0f"),
    } | {
        title: size_in_words(own[f"bytes_{key}"]) if own[f"bytes_{key}"] else ""
        for title, key in sizes.items()
    }


def _augmentation(table: pd.DataFrame) -> Iterator[Shown]:
    for (model, task), own in table.groupby(["model", "task"], sort=False) if len(table) else ():
        seeds, outcomes = own["seed"].nunique(), own["outcome"].value_counts()
        yield {
            "Model": str(model),
            "Task": str(task),
            **{
                f"Sites {outcome}": f"{outcomes.get(outcome, 0) / seeds:.1f}"
                for outcome in ("accepted", "rejected", "not tried")
            },
            "Synthetic rows": f"{own['synthetic_rows'].sum() / seeds:,.0f}",
        }


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows = table.to_dict("records")
    return [{str(k): None if pd.isna(v) else v for k, v in own.items()} for own in rows]


def _number(value: float | None, form: str = "%.3f") -> str:
    return "" if value is None else form % value


def _spread(mean: float | None, sd: float | None) -> str:
    return "undefined" if mean is None else _number(mean) + _number(sd, " ± %.3f")


def _interval(row: dict[str, Any], prefix: str, form: str) -> str:
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    return "" if low is None else f" ({form % low} to {form % high})"
