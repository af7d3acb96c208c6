"""Logs on standard error: a progress bar in a terminal, and plain lines anywhere else."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

PACKAGES = ("fedmedi", "fedmedi_server", "fedmedi_client", "fedmedi_study", "fedmedi_cli")


class BarHandler(logging.Handler):
    """Records with `progress` move the bar, and others are printed above it."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=2,
            transient=True,
        )

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            if not self._bar.task_ids:
                self._bar.add_task("")
            self._bar.start()
            done, total = progress
            text = record.getMessage().partition(": ")[2]
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=text)
        else:
            style = "yellow" if record.levelno >= logging.WARNING else None
            self._console.print(self.format(record), style=style)

    def flush(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


_handler: logging.Handler = logging.NullHandler()


@contextmanager
def shown_logs() -> Iterator[None]:
    global _handler
    if sys.stderr.isatty():
        _handler = BarHandler()
    else:
        _handler = logging.StreamHandler()
        _handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(_handler)
    try:
        yield
    finally:
        _handler.flush()
        for package in PACKAGES:
            logging.getLogger(package).removeHandler(_handler)


def say(text: str) -> None:
    """A result, on standard output."""
    _handler.flush()
    typer.echo(text)


def say_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
