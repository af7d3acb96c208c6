"""Arrays that are slow to work out from patients' files, kept by content for their owner alone."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from fedmedi.arrays import Array
from fedmedi.files import write_atomically

_root: ContextVar[Path | None] = ContextVar("cache", default=None)


@contextmanager
def cache_in(root: Path) -> Iterator[None]:
    earlier = _root.set(root)
    try:
        yield
    finally:
        _root.reset(earlier)


@dataclass(frozen=True)
class Cache:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "Cache":
        """The name must change with whatever the entries depend on besides their keys."""
        root = _root.get() or Path(
            os.environ.get("FEDMEDI_CACHE") or platformdirs.user_cache_dir("fedmedi")
        )
        (root / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(root / name)

    def get(self, key: str) -> Array | None:
        """A damaged entry counts as absent."""
        try:
            return np.asarray(np.load(self.folder / f"{key}.npy", allow_pickle=False))
        except (FileNotFoundError, ValueError, EOFError):
            return None

    def put(self, key: str, value: Array) -> None:
        content = io.BytesIO()
        np.save(content, value, allow_pickle=False)
        write_atomically(self.folder / f"{key}.npy", content.getvalue(), durable=False)
