"""A study's progress on disk, under AES-256-GCM.

A file is its header, then sealed: the length of the facts, the facts in JSON, and four vectors.
The tag, which also covers the header, comes last.
"""

import hashlib
import re
import secrets
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedmedi.certificates.credentials import read_secret
from fedmedi.errors import InputError
from fedmedi.files import write_atomically
from fedmedi_server.events import Events
from fedmedi_server.progress import Facts, Progress, Weights

FORMAT = 1
FOLDER = "checkpoints"
_MAGIC = b"FEDMEDI\x00"
_HEADER = struct.Struct(">8sH8s12s")
"""The magic, the format, the key's id and the nonce."""
_LENGTH = struct.Struct(">Q")
_TAG_BYTES = 16
_CHUNK_BYTES = 2**18


class _Damaged(Exception):
    pass


@dataclass(frozen=True)
class Checkpoints:
    run: Path
    key_path: Path
    key: bytes = field(repr=False)

    @classmethod
    def open(cls, run: Path, key_path: Path) -> "Checkpoints":
        if key_path.resolve().is_relative_to(run.resolve()):
            raise InputError(
                f"{key_path}: lies in the run's folder, beside the checkpoints that it protects. "
                "Keep the key elsewhere, or choose another --out."
            )
        key = read_secret(key_path).strip()
        if not re.fullmatch(rb"[0-9a-fA-F]{64}", key):
            raise InputError(f"{key_path}: is not 64 hexadecimal digits. Restore the key.")
        return cls(run, key_path, bytes.fromhex(key.decode()))

    def save(self, progress: Progress) -> None:
        """The one before is kept, and all others go."""
        number = progress.facts.round
        write_atomically(self._path(number), self._sealed(progress))
        for path in (*self._newest_first(), *(self.run / FOLDER).glob(".round-*")):
            if path not in (self._path(number), self._path(number - 1)):
                path.unlink()

    def newest(self, events: Events) -> Progress | None:
        """The newest that is whole. Training never starts afresh over damaged ones."""
        problems: list[str] = []
        for path in self._newest_first():
            try:
                progress = self._unsealed(path.read_bytes())
            except _Damaged as problem:
                problems.append(f"{path}: {problem}")
            else:
                for text in problems:
                    events.emit("warning", f"{text}, so the checkpoint before it is used")
                return progress
        if problems:
            raise InputError(
                f"{problems[0]}, and no other checkpoint is usable. Restore what is missing, or "
                f"remove {self.run / FOLDER} to train from the start."
            )
        return None

    def _path(self, number: int) -> Path:
        return self.run / FOLDER / f"round-{number:06}.ckpt"

    def _newest_first(self) -> list[Path]:
        return sorted((self.run / FOLDER).glob("round-??????.ckpt"), reverse=True)

    @property
    def _key_id(self) -> bytes:
        return hashlib.sha256(b"fedmedi/1/checkpoint key" + self.key).digest()[:8]

    def _sealed(self, progress: Progress) -> Iterator[bytes]:
        nonce, facts = secrets.token_bytes(12), progress.facts.model_dump_json().encode()
        header = _HEADER.pack(_MAGIC, FORMAT, self._key_id, nonce)
        sealer = Cipher(algorithms.AES256(self.key), modes.GCM(nonce)).encryptor()
        sealer.authenticate_additional_data(header)
        yield header
        yield sealer.update(_LENGTH.pack(len(facts)) + facts)
        for vector in vars(progress.weights).values():
            content = vector.astype("<f4", copy=False).data.cast("B")
            for start in range(0, len(content), _CHUNK_BYTES):
                yield sealer.update(content[start : start + _CHUNK_BYTES])
        yield sealer.finalize() + sealer.tag

    def _unsealed(self, content: bytes) -> Progress:
        if len(content) < _HEADER.size + _TAG_BYTES or not content.startswith(_MAGIC):
            raise _Damaged("is damaged")
        _, version, key_id, nonce = _HEADER.unpack_from(content)
        if version != FORMAT:
            raise _Damaged(f"has format {version}, which needs a later release")
        if key_id != self._key_id:
            raise _Damaged(f"was written under another key than {self.key_path}")
        mode = modes.GCM(nonce, content[-_TAG_BYTES:])
        opener = Cipher(algorithms.AES256(self.key), mode).decryptor()
        opener.authenticate_additional_data(content[: _HEADER.size])
        plain = opener.update(memoryview(content)[_HEADER.size : -_TAG_BYTES])
        try:
            opener.finalize()
        except InvalidTag:
            raise _Damaged("is damaged") from None
        end = _LENGTH.size + _LENGTH.unpack_from(plain)[0]
        vectors = np.frombuffer(plain, "<f4", offset=end).reshape(4, -1)
        facts = Facts.model_validate_json(plain[_LENGTH.size : end])
        return Progress(facts, Weights(*(vector.copy() for vector in vectors)))
