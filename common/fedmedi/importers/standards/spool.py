"""A large table that is read more than once, kept on disk."""

import io
import tempfile
import weakref
from collections.abc import Iterator

import pandas as pd

from fedmedi.importers.standards.export import Pieces


class Spool:
    """Its file has no name, so even a killed import leaves no patient's data behind."""

    def __init__(self, pieces: Pieces = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: list[tuple[int, int]] = []
        for piece in pieces:
            self.add(piece)

    def add(self, piece: pd.DataFrame) -> None:
        if len(piece):
            packed = io.BytesIO()
            piece.reset_index(drop=True).to_feather(packed, compression="zstd")
            start = self._file.seek(0, io.SEEK_END)
            self._spans.append((start, self._file.write(packed.getvalue())))

    def __bool__(self) -> bool:
        return bool(self._spans)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for start, size in self._spans:
            self._file.seek(start)
            yield pd.read_feather(io.BytesIO(self._file.read(size)), use_threads=False)
