"""What a site remembers across restarts, so that two sums cannot be subtracted."""

import json
import secrets
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from fedmedi.errors import InputError
from fedmedi.secure_sum.messages import Refused

FORMAT = 1
MAX_ATTEMPTS = 20

_SCHEMA = f"""
BEGIN;
CREATE TABLE secret (value BLOB NOT NULL);
CREATE TABLE opened (nonce BLOB PRIMARY KEY, topic BLOB NOT NULL);
CREATE INDEX opened_by_topic ON opened (topic);
CREATE TABLE released (input BLOB PRIMARY KEY, sites TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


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
            if version == 0:
                self._database.executescript(_SCHEMA)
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
