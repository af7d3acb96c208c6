"""What a site remembers across restarts, so that no sum is subtracted and no budget reset."""

import json
import secrets
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from fedmedi.errors import InputError
from fedmedi.secure_sum.messages import Refused

MEMORY_FILE = "memory.sqlite"
MAX_ATTEMPTS = 20

_MIGRATIONS = (
    """
    CREATE TABLE secret (value BLOB NOT NULL);
    CREATE TABLE opened (nonce BLOB PRIMARY KEY, topic BLOB NOT NULL);
    CREATE INDEX opened_by_topic ON opened (topic);
    CREATE TABLE released (input BLOB PRIMARY KEY, sites TEXT NOT NULL);
    """,
    "CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);",
)
FORMAT = len(_MIGRATIONS)


class AlreadySummed(Refused):
    def __init__(self, sites: list[str]) -> None:
        super().__init__(
            f"this input was already summed over another set of sites: {', '.join(sites)}"
        )


class Memory:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            [version] = self._database.execute("PRAGMA user_version").fetchone()
            if version < FORMAT:
                steps = "".join(_MIGRATIONS[version:])
                self._database.executescript(
                    f"BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;"
                )
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: cannot be opened ({error}). Restore it.") from None
        if version > FORMAT:
            raise InputError(f"{path}: was written by a later release. Upgrade FedMediFormer.")

    def secret(self) -> bytes:
        """Made once. The site's training randomness comes from it."""
        with self._database:
            self._database.execute(
                "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)",
                [secrets.token_bytes(32)],
            )
        return bytes(self._database.execute("SELECT value FROM secret").fetchone()[0])

    def recall(self, name: str) -> bytes | None:
        found = self._database.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return bytes(found[0]) if found else None

    def keep(self, name: str, value: bytes) -> None:
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", [name, value])

    def claim(self, name: str, value: bytes) -> bool:
        """Keeps the value unless the name has one. Of several processes, one alone gets True."""
        with self._database:
            query = "INSERT OR IGNORE INTO notes VALUES (?, ?)"
            return self._database.execute(query, [name, value]).rowcount == 1

    def note_opening(self, nonce: bytes, topic: bytes) -> None:
        query = "SELECT count(*) FROM opened WHERE topic = ?"
        if self._database.execute(query, [topic]).fetchone()[0] >= MAX_ATTEMPTS:
            raise Refused(f"this sum was already tried {MAX_ATTEMPTS} times")
        try:
            with self._database:
                self._database.execute("INSERT INTO opened VALUES (?, ?)", [nonce, topic])
        except sqlite3.IntegrityError:
            raise Refused("this request was seen before") from None

    def check_set(self, input_id: bytes, sites: Iterable[str]) -> None:
        query = "SELECT sites FROM released WHERE input = ?"
        earlier = self._database.execute(query, [input_id]).fetchone()
        if earlier and json.loads(earlier[0]) != sorted(sites):
            raise AlreadySummed(json.loads(earlier[0]))

    def note_release(self, input_id: bytes, sites: list[str]) -> None:
        self.check_set(input_id, sites)
        with self._database:
            self._database.execute(
                "INSERT OR IGNORE INTO released VALUES (?, ?)",
                [input_id, json.dumps(sorted(sites))],
            )
