"""`report.html`: one file that tells what a model is, and how well it did."""

import json
from pathlib import Path

from fedmedi.assessment import MIN_PATIENTS, Assessment
from fedmedi.files import write_atomically
from fedmedi.saved_model import DESCRIPTION_FILE, Description
from fedmedi.web.pages import render
from fedmedi_server.events import Events
from fedmedi_server.pages import figures
from fedmedi_server.pages.run_state import RunState
from fedmedi_server.run_folder import METRICS_FILE, REPORT_FILE


def write_report(run: Path) -> None:
    metrics = json.loads((run / METRICS_FILE).read_bytes())
    model = Description.model_validate_json((run / "model" / DESCRIPTION_FILE).read_bytes())
    tested = {
        task: Assessment.model_validate(own | {"metrics": metrics["test"][task]})
        for task, own in metrics["details"].items()
    }
    charts = {}
    for task in model.study.tasks:
        learning = figures.learning_curve(task, metrics["rounds"], model.round)
        curves = figures.test_curves(tested[task].curves if task in tested else {})
        charts[task] = [*filter(None, [learning]), *curves]
    page = render(
        __package__,
        "report.html",
        run=metrics,
        model=model,
        study=model.study,
        tested=tested,
        charts=charts,
        state=RunState(Events(run)).catch_up(),
        sites=sorted({site for record in metrics["rounds"] for site in record["sites"]}),
        figures=figures,
        min_patients=MIN_PATIENTS,
    )
    write_atomically(run / REPORT_FILE, page.encode(), mode=0o644)
