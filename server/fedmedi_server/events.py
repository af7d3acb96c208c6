"""`events.jsonl`: what happened in a run, a line each. It holds nothing of one site's data."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedmedi.files import append_line

logger = logging.getLogger(__name__)

FORMAT = 1
FILE = "events.jsonl"
WARNINGS = {"dropout", "refusal", "turned-away", "dismissed", "abandoned", "withheld", "warning"}
QUIET = {"sum", "delivered"}

Event = dict[str, Any]


@dataclass
class Events:
    run: Path
    _read_to: int = 0

    @property
    def path(self) -> Path:
        return self.run / FILE

    def emit(
        self, event: str, text: str, progress: tuple[int, int] | None = None, **facts: object
    ) -> None:
        level = logging.WARNING if event in WARNINGS else logging.INFO
        logger.log(
            logging.DEBUG if event in QUIET else level, "%s", text, extra={"progress": progress}
        )
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"format": FORMAT, "time": now, "event": event, "text": text, **facts})
        # On a full disk, it is the next checkpoint that stops the run.
        with suppress(OSError):
            append_line(self.path, line.encode())

    def unread(self) -> Iterator[Event]:
        """The whole lines since the last call. A damaged one is passed over."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._read_to)
            for line in file:
                if line.endswith(b"\n"):
                    self._read_to += len(line)
                    with suppress(ValueError):
                        match event := json.loads(line):
                            case {"format": 1, "time": str(), "event": str(), "text": str()}:
                                yield event
