"""`fedmedi demo`, `simulate`, `server` and `client`."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import typer

from fedmedi_cli.arguments import ALPHA, SITES, Alpha, Folder, RunFolder, Sites, StudyFile
from fedmedi_cli.models import say_metrics
from fedmedi_cli.terminal import say

Certs = Annotated[Path, typer.Option(metavar="DIR", help="This party's own certificate folder.")]


def demo(
    rounds: Annotated[int, typer.Option(min=1, max=100_000, help="The most rounds.")] = 15,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A new folder; else runs/demo, demo-2, ...")
    ] = None,
) -> None:
    """Train on a simulated cohort, with a server and ten site processes."""
    from fedmedi_study.demo import run_demo

    names = (Path("runs", f"demo-{n}" if n > 1 else "demo") for n in itertools.count(1))
    out = out or next(name for name in names if not name.exists())
    run_demo(out, rounds, SITES, ALPHA)
    _say_result(out)
    patients = out / "split" / "test"
    say(f"\nNext: fedmedi predict {out} {patients} --task diabetes --out risks.csv")


def simulate(
    study: StudyFile,
    folder: Folder,
    out: RunFolder,
    sites: Sites = SITES,
    alpha: Alpha = ALPHA,
    federated_evaluation: Annotated[
        bool, typer.Option("--federated-evaluation", help="Validate and test at the sites.")
    ] = False,
) -> None:
    """Split a folder, then run a server and site processes over mutual TLS on loopback."""
    from fedmedi_study import simulation

    simulation.simulate(study, folder, out, sites, alpha, federated_evaluation)
    _say_result(out)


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
) -> None:
    """Coordinate a study."""
    from fedmedi.link.tls import Address
    from fedmedi_server.config import ServerConfig
    from fedmedi_server.run import run_server

    run_server(ServerConfig(study, certs, out, validation, test, sites), Address.parse(listen))
    _say_result(out)


def client(
    study: StudyFile,
    folder: Folder,
    certs: Certs,
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server's address.")],
    out: Annotated[
        Path, typer.Option(metavar="SITE_RUN", help="This site's folder; reuse it on a restart.")
    ],
) -> None:
    """Take part in a study as one hospital."""
    from fedmedi.link.tls import Address
    from fedmedi_client.run import run_site
    from fedmedi_client.site import SiteConfig

    run_site(SiteConfig(study, folder, certs, out), Address.parse(server))
    say(f"Model: {out / 'model'}")


def _say_result(out: Path) -> None:
    result = json.loads((out / "metrics.json").read_bytes())
    say(f"\nModel: {out / 'model'} (round {result['best_round']} of {len(result['rounds'])})")
    say_metrics(result["test"], "test patients", result["simulated"])
