"""Shamir's sharing of 32-byte secrets."""

import math
import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache

_PRIME = 2**256 + 297  # the first above 2**256
SECRET_BYTES = 32
SHARE_BYTES = 33


def split(secret: bytes, threshold: int, count: int) -> list[bytes]:
    """The shares at the points 1 to `count`."""
    coefficients = [secrets.randbelow(_PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for point in range(1, count + 1):
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append((value % _PRIME).to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from shares by point. Too few or false shares give an unrelated value."""
    pairs = zip(_lagrange(tuple(shares)), shares.values(), strict=True)
    secret = sum(factor * int.from_bytes(share) for factor, share in pairs) % _PRIME
    return secret.to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


@lru_cache(maxsize=8)
def _lagrange(points: Sequence[int]) -> list[int]:
    return [
        math.prod(other for other in points if other != point)
        * pow(math.prod(other - point for other in points if other != point), -1, _PRIME)
        % _PRIME
        for point in points
    ]
