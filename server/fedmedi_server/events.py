"""`events.jsonl`: what happened in a run, a line each. It holds nothing of one site's data."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

logger = logging.getLogger(__name__)

FORMAT = 1
_WARNINGS = {"dropout", "abandoned", "withheld", "warning"}


@dataclass(frozen=True)
class Events:
    path: Path

    def emit(
        self, event: str, text: str, progress: tuple[int, int] | None = None, **facts: object
    ) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"format": FORMAT, "time": now, "event": event, "text": text, **facts})
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        level = logging.WARNING if event in _WARNINGS else logging.INFO
        logger.log(level, "%s", text, extra={"progress": progress})
