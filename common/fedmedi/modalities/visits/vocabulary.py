"""The union of the sites' common codes, through one sum.

Each site adds its codes to an invertible Bloom table (Goodrich and Mitzenmacher, 2011). The server
reads from the sum which codes there are, and how many sites and patients have each, but not which.
"""

import hashlib
from collections.abc import Mapping

import numpy as np

from fedmedi.arrays import Array
from fedmedi.data.codes import MAX_CODE_BYTES
from fedmedi.errors import InputError

HASHES = 4
_LEAST_CELLS = 256
_CHECK_BYTES = 6
# A cell holds sites, patients, and then the code and its hash as 16-bit numbers.
_COLUMNS = 2 + (MAX_CODE_BYTES + _CHECK_BYTES) // 2


def table_size(most: int) -> int:
    """It can be read with up to about four times `most` codes."""
    return HASHES * _cells(most) * _COLUMNS


def tabulate(patients: Mapping[str, int], most: int) -> Array:
    table = np.zeros((HASHES, _cells(most), _COLUMNS), dtype=np.int64)
    for code, count in patients.items():
        places, words = _entry(code.encode(), most)
        table[np.arange(HASHES), places] += np.concatenate([[1, count], words])
    return table.ravel()


def listed(summed: Array, most: int) -> dict[str, int]:
    """Each code's patients."""
    table = np.rint(summed).astype(np.int64).reshape(HASHES, _cells(most), _COLUMNS)
    waiting, found = [(int(h), int(c)) for h, c in np.argwhere(table[..., 0])], dict[str, int]()
    while waiting:
        cell = table[waiting.pop()].copy()
        if cell[0] <= 0:
            continue
        code = (cell[2:] // cell[0]).astype("<u2").tobytes()[:MAX_CODE_BYTES].rstrip(b"\0")
        places, words = _entry(code, most)
        name = code.decode(errors="replace")
        if np.array_equal(words * cell[0], cell[2:]) and name not in found:
            found[name] = int(cell[1])
            table[np.arange(HASHES), places] -= cell
            waiting += enumerate(places.tolist())
    if table.any():
        raise InputError(
            "The sites have too many different codes to agree on a vocabulary. Under [visits], "
            "raise size or min_patients, or list the codes."
        )
    return found


def _cells(most: int) -> int:
    return max(_LEAST_CELLS, most * 3 // 2)


def _entry(code: bytes, most: int) -> tuple[Array, Array]:
    digest = hashlib.sha256(code).digest()
    words = np.frombuffer(code.ljust(MAX_CODE_BYTES, b"\0") + digest[-_CHECK_BYTES:], "<u2")
    return np.frombuffer(digest, "<u4", HASHES) % _cells(most), words.astype(np.int64)
