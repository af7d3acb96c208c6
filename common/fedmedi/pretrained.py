"""A pretrained network's files, and the check that every site has the same ones."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedmedi.arrays import Array

MARK_BYTES = 8
MARK_SIZE = 1 + 2 * MARK_BYTES


def from_hub(name: str, files: Sequence[str], also: Sequence[str] = ()) -> Path:
    """The hub is asked only if one of `files` is not here yet. It raises many kinds of error."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    held = [try_to_load_from_cache(name, file) for file in files]
    if all(isinstance(path, str) for path in held):
        return Path(str(held[0])).parent
    return Path(str(snapshot_download(name, allow_patterns=[*files, *also])))


def mark_moments(digest: bytes) -> Array:
    """Summed over sites, these have no spread if all have the same files."""
    return moments(np.frombuffer(digest[:MARK_BYTES], np.uint8)[None].astype(float))


def agreed_mark(summed: Array) -> str | None:
    mark, spread = _mean_and_sd(summed)
    return None if spread.max() > 1e-3 else mark.round().astype(np.uint8).tobytes().hex()


def moments(rows: Array) -> Array:
    return np.concatenate([[len(rows)], *((rows**n).sum(axis=0, dtype=float) for n in (1, 2))])


def standardisation(summed: Array) -> tuple[list[float], list[float]]:
    """Each feature's mean and scale. One that hardly varies is not blown up."""
    mean, sd = _mean_and_sd(summed)
    return mean.round(4).tolist(), np.maximum(sd, 0.1 * np.median(sd) + 1e-3).round(4).tolist()


def _mean_and_sd(summed: Array) -> tuple[Array, Array]:
    mean, square = summed[1:].reshape(2, -1) / summed[0]
    return mean, np.sqrt(np.maximum(0, square - mean**2))
