"""`ledger.jsonl`: all that left a site, a line each, every line bound to the one before."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from fedmedi.errors import FedMediError, InputError
from fedmedi.files import append_line, drop_torn_line

FILE = "ledger.jsonl"
MAX_LINE_BYTES = 2**15


class Tampered(FedMediError):
    pass


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    format: Literal[1]
    number: int
    time: str
    kind: str
    sum: str
    bytes: int
    peers: list[str]
    previous: str
    hash: str = ""

    def true_hash(self) -> str:
        facts = json.dumps(self.model_dump(exclude={"hash"}), sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(facts.encode()).hexdigest()


@dataclass(frozen=True)
class Ledger:
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / FILE

    def record(self, kind: str, size: int, sum_: str = "", peers: Sequence[str] = ()) -> None:
        """Call it before sending: what cannot be recorded must not leave."""
        last = self.newest()
        entry = Entry(
            format=1,
            number=last.number + 1 if last else 1,
            time=datetime.now(UTC).isoformat(timespec="milliseconds"),
            kind=kind,
            sum=sum_,
            bytes=size,
            peers=list(peers),
            previous=last.hash if last else "",
        )
        sealed = entry.model_copy(update={"hash": entry.true_hash()})
        self.folder.mkdir(parents=True, exist_ok=True)
        append_line(self.path, sealed.model_dump_json().encode(), durable=True)

    def newest(self) -> Entry | None:
        """From the file, since Flower's runtimes start a process for each message."""
        if not self.path.exists():
            return None
        drop_torn_line(self.path)
        with self.path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LINE_BYTES))
            lines = file.read().splitlines()
        try:
            return Entry.model_validate_json(lines[-1]) if lines else None
        except ValidationError:
            raise InputError(
                f"{self.path}: its last line is damaged. Restore the file, or move it away to "
                "begin a new ledger."
            ) from None

    def verified(self, head: str | None = None) -> Iterator[Entry]:
        """Raises `Tampered` at the first fault. `head` is a hash that the chain must hold."""
        if not self.path.is_file():
            raise InputError(f"{self.folder}: has no {FILE}. Give the --out folder of a client.")
        if head is not None and not re.fullmatch("[0-9a-f]{16,64}", head):
            raise InputError(f"{head!r} is no hash. Give at least its first 16 digits.")
        previous, witnessed = "", head is None
        with self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
                try:
                    entry = Entry.model_validate_json(line)
                except ValidationError:
                    if not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES:
                        break  # A crash tore it, so its message was never sent.
                    raise Tampered(f"{self.path}, line {number}: is no ledger entry.") from None
                if entry.hash != entry.true_hash():
                    raise Tampered(f"{self.path}, line {number}: was changed.")
                if (entry.number, entry.previous) != (number, previous):
                    raise Tampered(f"{self.path}, line {number}: does not follow the line before.")
                previous, witnessed = entry.hash, witnessed or entry.hash.startswith(head or "")
                yield entry
        if not witnessed:
            raise Tampered(f"{self.path}: no entry has that hash, so it was cut or rewritten.")
