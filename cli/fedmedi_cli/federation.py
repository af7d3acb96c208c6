"""`fedmedi demo`, `simulate`, `prepare`, `server` and `dashboard`."""

import itertools
import json
import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fedmedi_cli.arguments import (
    ALPHA,
    FREE_PORT,
    SITES,
    Alpha,
    Certs,
    Folder,
    Listen,
    RunFolder,
    Sites,
    StudyFile,
)
from fedmedi_cli.audit import say_audit
from fedmedi_cli.models import say_metrics
from fedmedi_cli.terminal import say

logger = logging.getLogger(__name__)

DEMO_ROUNDS = 6
"""With more, the recommender starts to recall its few hundred patients, and fails the audit."""
Dashboard = Annotated[
    str, typer.Option(metavar="HOST:PORT", help="Where the dashboard is served, or 'off'.")
]


def demo(
    rounds: Annotated[int, typer.Option(min=1, max=100_000, help="The most rounds.")] = DEMO_ROUNDS,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A new folder; else runs/demo, demo-2, ...")
    ] = None,
    dashboard: Dashboard = FREE_PORT,
) -> None:
    """Train on a simulated cohort, with a server and ten site processes, and audit the run."""
    from fedmedi_study import simulation
    from fedmedi_study.audit.findings import Limits
    from fedmedi_study.audit.run import audit as run_audit
    from fedmedi_study.demo import demo_folder

    names = (Path("runs", f"demo-{n}" if n > 1 else "demo") for n in itertools.count(1))
    out = out or next(name for name in names if not name.exists())
    with _watched(out, dashboard) as announce:
        with demo_folder(rounds) as folder:
            simulation.simulate(folder / "study.toml", folder, out, SITES, ALPHA, False, announce)
        _say_result(out)
        say_audit(run_audit(out, None, out, quick=True, limits=Limits()), out)
        # An open dashboard asks every two seconds, and should get to show the audit.
        time.sleep(0 if dashboard.lower() == "off" else 2.5)
    patients = out / "split" / "test"
    say(f"\nNext, the clinician's page: fedmedi serve {out} {patients}")


def simulate(
    study: StudyFile,
    folder: Folder,
    out: RunFolder,
    sites: Sites = SITES,
    alpha: Alpha = ALPHA,
    federated_evaluation: Annotated[
        bool, typer.Option("--federated-evaluation", help="Validate and test at the sites.")
    ] = False,
    dashboard: Dashboard = FREE_PORT,
) -> None:
    """Split a folder, then run a server and site processes over mutual TLS on loopback."""
    from fedmedi_study import simulation

    with _watched(out, dashboard) as announce:
        simulation.simulate(study, folder, out, sites, alpha, federated_evaluation, announce)
    _say_result(out)


def prepare(
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A site folder; else the demo cohort.")
    ] = None,
    study: Annotated[
        Path | None, typer.Option("--study", metavar="STUDY", help="Else FOLDER/study.toml.")
    ] = None,
    sites: Sites = SITES,
    alpha: Alpha = ALPHA,
    server_name: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Repeatable; else localhost.")
    ] = None,
) -> None:
    """Deal a folder out to a server and hospitals that run apart, each with its own key."""
    from fedmedi_study import preparation
    from fedmedi_study.demo import demo_folder

    with ExitStack() as stack:
        folder = data or stack.enter_context(demo_folder(DEMO_ROUNDS))
        hosts = server_name or ["localhost", "127.0.0.1"]
        preparation.prepare(study or folder / "study.toml", folder, out, sites, alpha, hosts)
    say(f"The server and {sites} hospitals have their folders in {out}")


def server(
    study: StudyFile,
    certs: Certs,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Such as 0.0.0.0:9443.")],
    out: RunFolder,
    validation: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Else the sites validate.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Else the sites test.")
    ] = None,
    sites: Annotated[
        int | None,
        typer.Option(metavar="N", help="Wait for this many sites; else until no more arrive."),
    ] = None,
    dashboard: Dashboard = FREE_PORT,
    checkpoint_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Else checkpoint.key in --certs.")
    ] = None,
) -> None:
    """Coordinate a study. The same command resumes it."""
    from fedmedi.link.tls import Address
    from fedmedi_server.config import ServerConfig
    from fedmedi_server.run import listening, run_app

    config = ServerConfig(study, certs, out, validation, test, sites, checkpoint_key)
    with listening(config, Address.parse(listen)) as grid, _watched(out, dashboard) as announce:
        announce()
        run_app(config, grid)
    _say_result(out)


def dashboard(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The --out folder of a server.")],
    listen: Listen = FREE_PORT,
) -> None:
    """Show a run in the browser, while it trains or afterwards."""
    from fedmedi.link.tls import Address
    from fedmedi_server.pages import dashboard as pages
    from fedmedi_server.run_folder import REPORT_FILE, check_is_run

    check_is_run(run)
    with pages.dashboard(run, Address.parse(listen)) as link:
        say(f"Dashboard: {link}")
        while not (run / REPORT_FILE).exists():
            time.sleep(1)
        say(f"Report: {link}{REPORT_FILE}\nModel: {link}model.zip\nCtrl-C ends the dashboard.")
        signal.pause()


@contextmanager
def _watched(run: Path, address: str) -> Iterator[Callable[[], None]]:
    """Yields what prints the dashboard's link, for once the input has been accepted."""
    from fedmedi.link.tls import Address
    from fedmedi_server.pages import dashboard as pages

    if address.lower() == "off":
        yield lambda: None
    else:
        with pages.dashboard(run, Address.parse(address)) as link:
            yield lambda: logger.info("Dashboard: %s", link)


def _say_result(out: Path) -> None:
    result = json.loads((out / "metrics.json").read_bytes())
    say_metrics(result["test"], "test patients", result["simulated"])
    say(f"\nModel: {out / 'model'} (round {result['best_round']} of {len(result['rounds'])})")
    say(f"Report: {out / 'report.html'}")
