"""Arrays that are slow to work out from patients' files, kept by content for their owner alone."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from fedmedi.arrays import Array
from fedmedi.files import write_atomically


@dataclass(frozen=True)
class Cache:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "Cache":
        """The name must change with whatever the entries depend on besides their keys."""
        root = Path(os.environ.get("FEDMEDI_CACHE") or platformdirs.user_cache_dir("fedmedi"))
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
