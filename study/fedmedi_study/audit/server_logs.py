"""The logs of a server that the audit runs, kept apart from the audit's own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def logs_in(path: Path) -> Iterator[None]:
    """All that the server logs, at every level, goes to this file alone."""
    handler = logging.FileHandler(path, encoding="utf-8")
    loggers = [logging.getLogger(name) for name in ("fedmedi", "fedmedi_server")]
    before = [(own.handlers, own.level, own.propagate) for own in loggers]
    for own in loggers:
        own.handlers, own.propagate = [handler], False
        own.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        handler.close()
        for own, (handlers, level, propagate) in zip(loggers, before, strict=True):
            own.handlers, own.propagate = handlers, propagate
            own.setLevel(level)
