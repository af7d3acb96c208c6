"""Real values as words of the ring, and back. Nothing is ever clipped or wrapped."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fedmedi.arrays import Array, Blocks
from fedmedi.secure_sum.messages import MAX_PARTICIPANTS, Abandoned, Refused

MAX_DELTA = 8.0
MAX_ROWS = 2**24
PRECISION = 1e-6

TOTAL_SCALE = 2.0**24
MAX_TOTAL = 2.0**31
"""With this scale, 250 sites' values fit in 63 bits."""

# Rounding can add half a step for each site.
_DELTA_SCALE = (2**31 - MAX_PARTICIPANTS) / MAX_DELTA
_SQUARE_UNIT = 2.0**20


@dataclass(frozen=True)
class Term:
    """A run of a site's input. Its words are `round(values * scale)`."""

    values: Array
    scale: float
    limit: float

    def __len__(self) -> int:
        return len(self.values)

    def chunks(self, word: "np.dtype[np.unsignedinteger]", size: int) -> Iterator[Array]:
        """Each chunk is valid until the next is asked for."""
        scaled = np.empty(min(size, len(self)), dtype=np.float64)
        for start in range(0, len(self), size):
            values = self.values[start : start + size]
            # Written so that NaN fails too.
            if not (values.max() <= self.limit and values.min() >= -self.limit):
                raise Refused("a value is not finite, or is too large for the sum")
            chunk = scaled[: len(values)]
            np.multiply(values, self.scale, out=chunk, dtype=np.float64)
            yield np.rint(chunk, out=chunk).astype(f"<i{word.itemsize}").view(word)


Terms = Mapping[str, list[Term]]
"""A site's input, by block."""


def coarsen(rows: int) -> int:
    """The nearest of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..., which is all that a weight gives away."""
    if not 0 < rows <= MAX_ROWS:
        raise Refused(f"a site's weight must be from 1 to {MAX_ROWS:,} rows")
    shift = max(rows.bit_length() - 2, 0)
    return (rows + (1 << shift >> 1)) >> shift << shift


def encode_totals(values: Blocks) -> Terms:
    """For the 64-bit ring."""
    return {name: [Term(block, TOTAL_SCALE, MAX_TOTAL)] for name, block in values.items()}


def decode_totals(sums: Blocks) -> Blocks:
    return {name: words.view("<i8") / TOTAL_SCALE for name, words in sums.items()}


@dataclass(frozen=True)
class TotalWeight:
    """One block's weights, summed over sites."""

    total: int
    squares: float

    def is_precise_without(self, left_out: int, contributors: int) -> bool:
        """Whichever sites are left out: by Cauchy-Schwarz they weigh at most this root."""
        least = self.total - math.sqrt(left_out * self.squares)
        return _is_precise(least, self.total, contributors)


def weight_sizes(blocks: Iterable[str]) -> dict[str, int]:
    return dict.fromkeys(blocks, 2)


def encode_weights(weights: Mapping[str, int]) -> Terms:
    return encode_totals({n: np.array([w, w**2 / _SQUARE_UNIT]) for n, w in weights.items()})


def decode_weights(totals: Blocks) -> dict[str, TotalWeight]:
    return {n: TotalWeight(round(w), square * _SQUARE_UNIT) for n, (w, square) in totals.items()}


def mean_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    """In a weighted mean, each block starts with its weight."""
    return {name: size + 1 for name, size in sizes.items()}


def encode_mean(deltas: Blocks, weights: Mapping[str, int], totals: Mapping[str, int]) -> Terms:
    """For the 32-bit ring. `totals` bounds the weight of each block that was not withheld."""
    deltas = {name: values for name, values in deltas.items() if name in totals}
    if any(weights[name] > totals[name] for name in deltas):
        # Sending zeros instead would let the server choose who contributes.
        raise Refused("the announced total weight is too small")
    return {
        name: [
            Term(np.array([weights[name]]), 1.0, MAX_ROWS),
            Term(values, _DELTA_SCALE * weights[name] / totals[name], MAX_DELTA),
        ]
        for name, values in deltas.items()
    }


def decode_mean(sums: Blocks, totals: Mapping[str, int], contributors: int) -> Blocks:
    """Each block's weighted mean, within `PRECISION`."""
    means = {}
    for name, words in sums.items():
        weight, total = int(words[0]), totals.get(name, 0)
        if not 0 < weight <= total:
            raise Abandoned(f"the weights of block {name!r} changed since they were summed")
        if not _is_precise(weight, total, contributors):
            raise Abandoned("the surviving sites hold too little weight for a precise mean")
        means[name] = words[1:].view("<i4") * (total / weight / _DELTA_SCALE)
    return means


def _is_precise(weight: float, total: int, contributors: int) -> bool:
    """Each contributor rounds by at most half a step. The rest is room for float64."""
    return contributors * total / _DELTA_SCALE / 2 <= 0.999 * PRECISION * weight
