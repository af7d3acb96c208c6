"""Metrics in words, and their charts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fedmedi.assessment import Curves
from fedmedi.web.charts import Chart

MAX_CURVES = 6
_NAMES = {
    "accuracy_at_half": "Accuracy at 0.5",
    "auc": "AUC",
    "f1": "F1",
    "mae": "MAE",
    "mcc": "MCC",
    "mrr": "MRR",
    "ndcg@5": "NDCG@5",
    "r2": "R²",
    "rmse": "RMSE",
    "brier": "Brier score",
    "clarke_a": "Clarke zone A",
    "clarke_ab": "Clarke zones A and B",
    "last_value_rmse": "RMSE of the last reading",
}
_HEADLINE = re.compile(r"auc|ndcg@5|rmse(_\d+)?")
_FOR_SUBGROUPS = re.compile(
    r"auc|ndcg@5|recall@5|prevalence|mean_risk|sensitivity|specificity|quadratic_kappa|(rmse|bias)(_\d+)?"
)


def metric_name(key: str) -> str:
    name, minutes = (
        (found[1], found[2]) if (found := re.fullmatch(r"(.+)_(\d+)", key)) else (key, "")
    )
    return _NAMES.get(name, name.replace("_", " ").capitalize()) + (minutes and f", {minutes} min")


def is_headline(key: object) -> bool:
    return bool(_HEADLINE.fullmatch(str(key)))


def subgroup_metrics(keys: Iterable[str]) -> list[str]:
    return list(filter(_FOR_SUBGROUPS.fullmatch, keys))


def learning_curve(task: str, rounds: Iterable[Mapping[str, Any]], best: int) -> Chart | None:
    """Sites that validate release only differences in loss, so there the gain is all there is."""
    lines: dict[str, list[tuple[float, float]]] = {}
    for record in rounds:
        measured = record["validation"].get(task, {})
        points = {metric_name(k): v for k, v in measured.items() if is_headline(k)}
        if not measured and task in record["gains"]:
            points = {"Fall in loss": record["gains"][task]}
        for name, value in points.items():
            lines.setdefault(name, []).append((record["round"], value))
    if not lines:
        return None
    label = next(iter(lines)).partition(",")[0]
    shown = lines if len(lines) > 1 else {"": lines.popitem()[1]}
    return Chart(f"{task}: validation", "Round", label, shown, marked=best or None)


def test_curves(curves: Mapping[str, Curves]) -> list[Chart]:
    charts, names = [], list(curves)
    for start in range(0, len(names), MAX_CURVES):
        own = {name: curves[name] for name in names[start : start + MAX_CURVES]}
        roc = {f"{name} (AUC {curve.auc:.3f})": curve.roc for name, curve in own.items()}
        risks = {name: curve.calibration for name, curve in own.items()}
        charts += [
            Chart("ROC", "False positive rate", "Sensitivity", roc, diagonal=True),
            Chart("Calibration", "Predicted risk", "Observed share", risks, diagonal=True),
        ]
    return charts
