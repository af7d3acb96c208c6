import itertools

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from fedmedi.secure_sum import masks, shamir
from fedmedi.secure_sum.fixed_point import MAX_ROWS, TotalWeight, coarsen
from fedmedi.secure_sum.masks import CHUNK_BYTES, Masker
from fedmedi.secure_sum.messages import Refused, digest, least_threshold


@given(st.binary(min_size=32, max_size=32) | st.just(b"\xff" * 32), st.integers(3, 6))
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, threshold):
    shares = list(enumerate(shamir.split(secret, threshold, 6), 1))
    for chosen in itertools.combinations(shares, threshold):
        assert shamir.combine(dict(chosen)) == secret
        assert shamir.combine(dict(chosen[1:])) != secret


def test_a_mask_is_one_unbroken_aes_256_counter_stream():
    key, words = bytes(range(32)), CHUNK_BYTES // 4 * 2 + 5
    vector, masker = np.zeros(words, "<u4"), Masker([(key, True)], np.dtype("<u4"))
    for chunk in np.split(vector, [3, 3 + masker.chunk_words, words - 2]):
        masker.apply(chunk)
    counters = b"".join(number.to_bytes(16) for number in range(2, words // 4 + 3))
    stream = Cipher(algorithms.AES256(key), modes.ECB()).encryptor().update(counters)
    assert vector.tobytes() == stream[: vector.nbytes]


@given(st.integers(10, 10_000_000))
def test_a_coarsened_weight_is_close_and_shared_by_neighbours(rows):
    assert 0.79 < coarsen(rows) / rows < 1.21
    assert coarsen(rows) in (coarsen(rows - 1), coarsen(rows + 1))


def test_known_weights_and_thresholds():
    assert [coarsen(n) for n in (1, 3, 5, 9, 10, 100, 20_000)] == [1, 3, 6, 8, 12, 96, 16_384]
    assert [least_threshold(n) for n in (3, 4, 6, 8, 9, 10, 100)] == [3, 3, 5, 6, 7, 7, 67]
    with pytest.raises(Refused):
        coarsen(MAX_ROWS + 1)


def test_totals_serve_a_sample_only_if_no_site_can_dominate():
    def total(weights):
        return TotalWeight(sum(weights), sum(weight**2 for weight in weights))

    assert total([100] * 9 + [400]).is_precise_without(2, 8)
    assert not total([10] * 9 + [10**7]).is_precise_without(2, 8)


def test_digests_keep_their_parts_apart():
    assert len({digest("a", b"bc"), digest("a", b"b", b"c"), digest("ab", b"c")}) == 3


def test_sites_on_different_processors_make_the_same_masks():
    streams = [bytearray(2**20 + 16) for _ in masks.MODES]
    for mode, stream in zip(masks.MODES, streams, strict=True):
        fill = masks.key_stream(bytes(range(32)), mode)
        fill(bytes(1004), stream)
        fill(bytes(2**20 - 1004), memoryview(stream)[1004:])
    assert streams[0] == streams[1] != bytes(2**20 + 16)
