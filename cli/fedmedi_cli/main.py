"""The entry point, and how failures become exit statuses."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from fedmedi.errors import FedMediError, InputError
from fedmedi_cli import audit, certs, data, explanations, federation, models, research, site
from fedmedi_cli.terminal import shown_logs

BRIEF = ("predict", "evaluate", "calibrate", "explain", "recommend", "ratings")

app = typer.Typer(
    help="Hospitals train one diabetes model together, and no record leaves a hospital.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can show variables, and those hold patient data.
    pretty_exceptions_enable=False,
)
app.command()(federation.demo)
app.command()(data.init)
app.add_typer(data.app, name="data")
app.command()(federation.simulate)
app.command()(federation.prepare)
app.add_typer(certs.app, name="certs")
app.command()(federation.server)
app.command()(federation.dashboard)
app.command()(audit.audit)
app.command()(research.augment)
app.command()(research.study)
app.command()(site.client)
app.command()(site.doctor)
app.command()(site.ledger)
app.command()(models.predict)
app.command()(models.recommend)
app.command()(models.formulary)
app.command()(models.evaluate)
app.command()(models.calibrate)
app.command()(explanations.explain)
app.command()(explanations.serve)
app.command()(explanations.rate)
app.command()(explanations.ratings)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("fedmediformer"))
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand in BRIEF:
        # Else a third of the time goes to searching PyTorch's many objects for cycles.
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)


def main() -> None:
    # As an exception, a request to stop also removes sockets, keys and site processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with shown_logs():
            app(prog_name="fedmedi")
    except FedMediError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        typer.echo(f"Error: {place}{error.strerror or error}.", err=True)
        bad_path = (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError)
        sys.exit(2 if isinstance(error, bad_path) else 1)
