"""The dashboard. It only reads a run's folder, so it serves during a run and after it."""

import io
import json
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from fedmedi import heartbeat
from fedmedi.link.tls import Address
from fedmedi.web.pages import render
from fedmedi.web.serving import serving
from fedmedi_server.events import WARNINGS, Events
from fedmedi_server.pages.figures import learning_curve
from fedmedi_server.pages.run_state import RunState
from fedmedi_server.run_folder import AUDIT_FILE, AUDIT_PAGE, METRICS_FILE, REPORT_FILE


@contextmanager
def dashboard(run: Path, address: Address) -> Iterator[str]:
    """Yields its link."""
    with serving(_routes(run), address) as link:
        yield link


def _routes(run: Path) -> APIRouter:
    routes, state, reading = APIRouter(), RunState(Events(run)), threading.Lock()
    audit = run / AUDIT_FILE

    @routes.get("/")
    def page() -> HTMLResponse:
        with reading:
            rounds = [own for _, own in sorted(state.catch_up().rounds.items())]
            tasks = sorted({task for record in rounds for task in record["gains"]})
            charts = [learning_curve(task, rounds, state.best_round) for task in tasks]
            html = render(
                __package__,
                "dashboard.html",
                script="dashboard.js",
                state=state,
                rounds=rounds,
                charts=list(filter(None, charts)),
                alive=heartbeat.is_beating(run),
                has_report=(run / REPORT_FILE).exists(),
                audit=json.loads(audit.read_bytes()) if audit.exists() else None,
                warnings=WARNINGS,
            )
        return HTMLResponse(html)

    @routes.get(f"/{REPORT_FILE}")
    def report() -> HTMLResponse:
        return HTMLResponse(_existing(run / REPORT_FILE).read_bytes())

    @routes.get(f"/{AUDIT_PAGE}")
    def audit_page() -> HTMLResponse:
        return HTMLResponse(_existing(run / AUDIT_PAGE).read_bytes())

    @routes.get(f"/{METRICS_FILE}")
    def metrics() -> Response:
        return Response(_existing(run / METRICS_FILE).read_bytes(), media_type="application/json")

    @routes.get("/model.zip")
    def model() -> Response:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for path in sorted(_existing(run / "model").iterdir()):
                archive.write(path, f"model/{path.name}")
        return Response(content.getvalue(), media_type="application/zip")

    return routes


def _existing(path: Path) -> Path:
    if not path.exists():
        raise HTTPException(404, f"The run has no {path.name} yet.")
    return path
