"""Copies of one photograph, also when resized or saved again."""

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fedmedi.arrays import Array

BITS = 256
MAX_DIFFERENT_BITS = 44
"""Different eyes in APTOS differ in 64 or more."""
_BAND_BITS = 12


def fingerprint(pixels: Array) -> Array:
    """The signs of middle frequencies: the run of the vessels, not the camera's light."""
    green = cv2.resize(pixels[32:-32, 32:-32, 1], (64, 64), interpolation=cv2.INTER_AREA)
    return np.packbits(cv2.dct(green.astype(np.float32))[4:20, 4:20] > 0)


def groups(fingerprints: Array) -> Array:
    """Equal numbers for copies. Only photographs that agree in some band of bits are compared."""
    distinct, position = np.unique(fingerprints.reshape(-1, BITS // 8), axis=0, return_inverse=True)
    bits, pairs = np.unpackbits(distinct, axis=1), [np.empty((2, 0), dtype=int)]
    for start in range(0, BITS - _BAND_BITS, _BAND_BITS):
        band = bits[:, start : start + _BAND_BITS] @ (1 << np.arange(_BAND_BITS))
        order = np.argsort(band)
        for apart in range(1, np.bincount(band, minlength=1).max()):
            near = np.stack([order[:-apart], order[apart:]])
            near = near[:, band[near[0]] == band[near[1]]]
            different = np.bitwise_count(distinct[near[0]] ^ distinct[near[1]]).sum(axis=1)
            pairs.append(near[:, different <= MAX_DIFFERENT_BITS])
    first, second = np.concatenate(pairs, axis=1)
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(distinct),) * 2)
    return np.asarray(connected_components(links, directed=False)[1][position.ravel()])
