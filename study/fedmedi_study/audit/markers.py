"""Marks planted in patients' records, and the search for them in whatever a server could see."""

import base64
import math
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import pdtrc

BY_CHANCE = 1e-9


@dataclass(frozen=True)
class Markers:
    prefix: str
    """Every patient id starts with it. It is also in their notes, and in one rare code."""
    value: float | None = None
    """One feature of the patients has it."""
    photograph: bytes = b""
    """A run of bytes from one image file."""

    @property
    def kinds(self) -> list[str]:
        return sorted({kind for kind, _ in self._patterns()})

    def found_in(self, files: Iterable[Path]) -> list[str]:
        """The kinds of marker that occur more often than chance would have it."""
        found = set[str]()
        for path in files:
            if size := path.stat().st_size:
                with (
                    path.open("rb") as file,
                    mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as all_,
                ):
                    found.update(k for k, own in self._patterns() if _occurs(own, all_, size))
        return sorted(found)

    def _patterns(self) -> Iterator[tuple[str, bytes]]:
        plain = [
            ("patient id", self.prefix.encode(own)) for own in ("ascii", "utf-16-le", "utf-32-le")
        ]
        if self.value is not None:
            plain += [("value", np.array(self.value, own).tobytes()) for own in ("<f4", "<f8")]
            plain.append(("value", repr(self.value).encode()))
        if self.photograph:
            plain.append(("photograph", self.photograph))
        for kind, pattern in plain:
            yield kind, pattern
            if len(pattern) >= 8:
                yield from ((kind, own) for own in _as_text(pattern))


def _as_text(pattern: bytes) -> set[bytes]:
    """In hexadecimal, and in either base64 at each of the three offsets."""
    inner = (pattern[skip:][: (len(pattern) - skip) // 3 * 3] for skip in range(3))
    encoders = (base64.b64encode, base64.urlsafe_b64encode)
    return {pattern.hex().encode(), *(encode(own) for own in inner for encode in encoders)}


def _occurs(pattern: bytes, content: mmap.mmap, size: int) -> bool:
    """Masked data is random, so four bytes turn up in it now and then."""
    expected, place = size * math.exp(-len(pattern) * math.log(256)), -1
    for count in range(size):
        if (place := content.find(pattern, place + 1)) < 0:
            break
        if pdtrc(count, expected) < BY_CHANCE:
            return True
    return False
