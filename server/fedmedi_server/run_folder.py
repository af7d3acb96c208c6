"""What a run's folder holds, and whether a server may work in it."""

from pathlib import Path

from fedmedi import run_model
from fedmedi.errors import InputError
from fedmedi.files import locked, visible_files
from fedmedi_server.events import Events

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
AUDIT_FILE, AUDIT_PAGE = "audit.json", "audit.html"


def is_finished(out: Path) -> bool:
    """The report is written last, once the sites have their model."""
    return run_model.is_final(out) and (out / REPORT_FILE).exists()


def check_unfinished(out: Path) -> None:
    if is_finished(out) or (run_model.is_final(out) and not (out / METRICS_FILE).exists()):
        raise InputError(f"{out}: holds a finished run, which is kept. Choose a new folder.")


def check_free(out: Path) -> None:
    """Before a port is opened, so that a second server never takes the first one's sites."""
    check_unfinished(out)
    with locked(out):
        pass


def check_is_run(out: Path) -> None:
    """An empty folder passes, as its server may be about to start."""
    if not out.is_dir() or not (Events(out).path.exists() or not visible_files(out)):
        raise InputError(f"{out}: is no run. Give the --out folder of a server or a simulation.")
