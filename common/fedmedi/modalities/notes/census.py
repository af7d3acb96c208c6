"""A private study sums only the mark of the text encoder, which depends on no patient."""

from collections.abc import Callable

from pydantic import JsonValue

from fedmedi.arrays import Array, Blocks
from fedmedi.modalities.census import Census
from fedmedi.pretrained import MARK_BYTES, MARK_SIZE, mark_moments
from fedmedi.privacy.noise import Rows


class NotesCensus(Census):
    sizes = {}
    constant_sizes = {"encoder": MARK_SIZE}

    def __init__(self, digest: Callable[[], bytes]) -> None:
        self._digest = digest

    def rows(self, values: Array) -> dict[str, Rows]:
        return {}

    def accepts(self, fitted: JsonValue) -> bool:
        return fitted == {"encoder": self._digest()[:MARK_BYTES].hex()}

    def constants(self) -> Blocks:
        return {"encoder": mark_moments(self._digest())}

    def restore(self, sums: Blocks) -> Blocks:
        return sums
