"""A file that is touched while a party works, for health checks and the dashboard."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FILE = ".heartbeat"
SECONDS = 2.0
STALE_SECONDS = 20.0


@contextmanager
def heartbeat(folder: Path) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.is_set():
            with suppress(OSError):
                (folder / FILE).touch()
            ended.wait(SECONDS)

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    try:
        yield
    finally:
        ended.set()
        beating.join()
        (folder / FILE).unlink(missing_ok=True)


def is_beating(folder: Path) -> bool:
    try:
        return time.time() - (folder / FILE).stat().st_mtime < STALE_SECONDS
    except FileNotFoundError:
        return False
