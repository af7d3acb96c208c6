"""Keys derived for one sum, and the AES-256-CTR streams that mask a vector."""

import timeit
from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedmedi.arrays import Array
from fedmedi.secure_sum.messages import digest

# A chunk, its mask and its source stay in the processor's cache across all peers.
CHUNK_BYTES = 2**17
CHECK_CONSTANT = 0x5EC0DE01

_ZEROS = memoryview(bytes(CHUNK_BYTES))

Mask = tuple[bytes, bool]
"""A stream's key, and whether it is added (else subtracted)."""


def derive(secret: bytes, label: str, *context: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt=None, info=digest(label, *context)).derive(secret)


def agree(own: X25519PrivateKey, peer_public: bytes) -> bytes:
    """Raises ValueError for a key of low order, which would fix the result."""
    return own.exchange(X25519PublicKey.from_public_bytes(peer_public))


def own_mask(seed: bytes, view: bytes) -> Mask:
    return derive(seed, "own mask", view), True


def pair_mask(key: X25519PrivateKey, name: str, peer: str, peer_key: bytes, view: bytes) -> Mask:
    """The mask that `name` applies for `peer`, who applies its opposite."""
    return derive(agree(key, peer_key), "pair mask", view), name < peer


# GCM encrypts with the CTR stream that starts at block 2, so both give the same masks. Each key
# serves one stream, so the nonce may be zero.
MODES = (modes.CTR((2).to_bytes(16)), modes.GCM(bytes(12)))


def key_stream(key: bytes, mode: modes.Mode) -> Callable[[memoryview, memoryview], int]:
    cipher: Cipher[modes.ModeWithNonce] = Cipher(algorithms.AES256(key), mode)  # type: ignore[arg-type]
    return cipher.encryptor().update_into


@cache
def _faster_mode() -> modes.Mode:
    """OpenSSL uses vector AES instructions, where a processor has them, for GCM alone."""
    buffer = memoryview(bytearray(CHUNK_BYTES + 16))
    fills = [partial(key_stream(bytes(32), mode), _ZEROS, buffer) for mode in MODES]
    return MODES[np.argmin([min(timeit.repeat(fill, number=1, repeat=9)) for fill in fills])]


class Masker:
    """Applies several masks to the consecutive chunks of one vector, in place."""

    def __init__(self, masks: Iterable[Mask], word: "np.dtype[np.unsignedinteger]") -> None:
        self._streams = [
            (key_stream(key, _faster_mode()), np.add if added else np.subtract)
            for key, added in masks
        ]
        self._buffer = np.empty(CHUNK_BYTES + 16, dtype=np.uint8).data
        self._words = np.frombuffer(self._buffer, dtype=word)
        self.chunk_words = CHUNK_BYTES // word.itemsize

    def apply(self, chunk: Array) -> None:
        zeros, mask = _ZEROS[: chunk.nbytes], self._words[: len(chunk)]
        for fill, combine in self._streams:
            fill(zeros, self._buffer)
            combine(chunk, mask, chunk)
