"""The real server and site code, on vectors whose plain mean is known."""

import numpy as np
import pytest
from flwr.app import ConfigRecord
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedmedi.dialogue import Step, payload_of
from fedmedi.secure_sum.fixed_point import MAX_DELTA, MAX_TOTAL, PRECISION, coarsen
from fedmedi.secure_sum.messages import Abandoned, least_threshold
from fedmedi_server.grid_sum import GridSum
from fedmedi_server.strategy import as_record, from_record
from fedmedi_server.weighing import Weighing
from fedmedi_study.vector_federation import Vectors, vector_federation

STAGES = [Step.ADVERTISE, Step.SHARE, Step.UPLOAD_UPDATE, Step.CONFIRM, Step.RELEASE]
ROWS = st.floats(1, 7).map(lambda power: round(10**power))


@pytest.fixture(scope="module")
def federate(tmp_path_factory):
    certs = tmp_path_factory.mktemp("many-certs")
    return lambda sites, **settings: vector_federation(
        tmp_path_factory.mktemp("sum"), sites, certs, **settings
    )


def updates(rows, seed=0):
    """Random values, and both ends of the range at every site at once."""
    random = np.random.default_rng(seed)
    ends = [MAX_DELTA, -MAX_DELTA, 0, 1e-9]
    vectors = [np.append(random.uniform(-8, 8, 50), ends).astype("f4") for _ in rows]
    return [Vectors({"all": v}, coarsen(n)) for v, n in zip(vectors, rows, strict=True)]


def plain_mean(sites, block="all"):
    sites = [site for site in sites if block in site.blocks]
    weights = [float(site.weight) for site in sites]
    return np.average([site.blocks[block] for site in sites], axis=0, weights=weights)


def secure_mean(federation, lost_at=None):
    """`lost_at` gives, by a site's position, the first stage that it misses."""
    consortium, names = federation.consortium, list(federation.gates)
    topic = consortium.topic("update", 1, None, {})
    topic = Weighing.of(consortium.members, topic, names).applied_to(topic)
    stage_of = {federation.node(names[at]): stage for at, stage in (lost_at or {}).items()}
    federation.grid.is_lost = lambda message: (
        STAGES.index(message.metadata.message_type) >= stage_of.get(message.metadata.dst_node_id, 9)
    )
    return GridSum(consortium.members, topic, names).run()


@st.composite
def rounds_with_dropouts(draw):
    rows = draw(st.lists(ROWS, min_size=3, max_size=24))
    spare = len(rows) - least_threshold(len(rows))
    sites = st.integers(0, len(rows) - 1)
    return rows, draw(st.dictionaries(sites, st.integers(0, 4), max_size=spare))


@settings(max_examples=60)
@given(rounds_with_dropouts())
@example(([10_000_000] * 100, {at: at % 5 for at in range(33)}))
@example(([10**7, 10] * 50, dict.fromkeys(range(0, 66, 2), 2)))
@example(([10_000_000, 10, 10, 10], {0: 2}))
def test_the_result_is_the_plain_mean_or_the_round_is_refused(federate, case):
    rows, lost_at = case
    sites = updates(rows)
    counted = [site for at, site in enumerate(sites) if lost_at.get(at, 9) > 2]
    share = sum(site.weight for site in counted) / sum(site.weight for site in sites)
    try:
        outcome = secure_mean(federate(sites), lost_at)["all"]
    except Abandoned as reason:
        outcome = str(reason)
    if isinstance(outcome, str):
        assert "too little weight" in outcome
        assert share < 0.002 * len(counted)
    else:
        assert np.abs(outcome - plain_mean(counted)).max() <= PRECISION


@settings(max_examples=20)
@given(st.lists(ROWS, min_size=3, max_size=15))
@example([10] * 9 + [10_000_000])
def test_ordinary_rounds_are_never_refused(federate, rows):
    sites = updates(rows)
    federation = federate(sites, fraction=0.8)
    strategy, grid, start = federation.strategy(), federation.grid, as_record(np.zeros(54))
    by_name = dict(zip(federation.gates, sites, strict=True))
    for number in range(1, 6):
        replies = grid.send_and_receive(
            strategy.configure_train(number, start, ConfigRecord(), grid)
        )
        result = from_record(strategy.aggregate_train(number, replies)[0])
        assert len(strategy.survivors) == max(3, -(-4 * len(rows) // 5))
        expected = plain_mean([by_name[name] for name in strategy.survivors])
        assert np.abs(result - expected).max() <= PRECISION


@pytest.mark.parametrize("stage", range(5))
def test_below_the_threshold_the_sum_is_abandoned(federate, stage):
    with pytest.raises(Abandoned, match=r"6 of 10 sites .* 7 are needed"):
        secure_mean(federate(updates([100] * 10)), dict.fromkeys(range(4), stage))


@pytest.mark.parametrize("value", [np.nan, np.inf, 8.001, -8.001])
def test_a_value_that_does_not_fit_is_an_error_at_the_site(federate, caplog, value):
    sites = updates([100] * 4)
    sites[0].blocks["all"][7] = value
    assert np.abs(secure_mean(federate(sites))["all"] - plain_mean(sites[1:])).max() <= PRECISION
    assert "site-001 refused train.upload: a value is not finite, or is too" in caplog.text


def test_counts_are_exact_in_the_wide_ring(federate):
    federation = federate([Vectors({"n": np.array([MAX_TOTAL, -MAX_TOTAL, n])}) for n in range(9)])
    consortium = federation.consortium
    total = consortium.total(consortium.topic("statistics", 0, None, {}))["n"]
    assert total.tolist() == [9 * MAX_TOTAL, -9 * MAX_TOTAL, 36]


def test_vectors_longer_than_a_chunk(federate):
    random = np.random.default_rng(0)
    sites = [Vectors({"all": random.normal(size=100_003).astype("f4")}, n) for n in (1, 2, 3, 4)]
    result = secure_mean(federate(sites), {1: 2})["all"]
    assert np.abs(result - plain_mean([sites[0], *sites[2:]])).max() <= PRECISION


def holders_of_blocks():
    """Seven sites hold "all", three hold "some" and two hold "rare"."""
    held = [["all", "some", "rare"]] * 2 + [["all", "some"]] + [["all"]] * 4
    return [
        Vectors({block: np.full(2, number / 10) for block in blocks}, weight=number)
        for number, blocks in enumerate(held, 1)
    ]


def test_each_block_is_averaged_over_its_holders_and_a_thin_one_is_withheld(federate):
    sites = holders_of_blocks()
    means = secure_mean(federate(sites))
    assert list(means) == ["all", "some"]
    for block, mean in means.items():
        np.testing.assert_allclose(mean, plain_mean(sites, block), atol=PRECISION, rtol=0)


def test_a_round_that_loses_a_blocks_third_holder_is_tried_again_without_the_block(federate):
    sites = holders_of_blocks()
    federation = federate(sites)
    strategy, grid, start = federation.strategy(), federation.grid, as_record(np.zeros(6))
    grid.is_lost = lambda m: (
        (m.metadata.dst_node_id, m.metadata.message_type)
        == (federation.node("site-001"), Step.UPLOAD_UPDATE)
    )

    def attempt(number):
        messages = strategy.configure_train(1, start, ConfigRecord({"attempt": number}), grid)
        return from_record(strategy.aggregate_train(1, grid.send_and_receive(messages))[0])

    with pytest.raises(Abandoned, match="fewer than three contributors"):
        attempt(0)
    np.testing.assert_allclose(attempt(1), [*plain_mean(sites[1:]), 0, 0, 0, 0], atol=PRECISION)
    assert strategy.withheld == ["some", "rare"]


def test_server_momentum_adds_a_share_of_the_step_before(federate):
    federation = federate([Vectors({"all": np.ones(1)})] * 3, server_momentum=0.5)
    strategy, grid, arrays = federation.strategy(), federation.grid, as_record(np.zeros(1))
    for number, expected in enumerate([1, 2.5, 4.25], 1):
        messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
        arrays, _ = strategy.aggregate_train(number, grid.send_and_receive(messages))
        assert from_record(arrays)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("position", [0, 4000, -1])
def test_an_upload_looks_random_and_a_changed_bit_is_noticed(federate, position):
    federation = federate([Vectors({"n": np.zeros(1000)})] * 3)
    consortium = federation.consortium
    topic = consortium.topic("statistics", 0, None, {})
    grid_sum = GridSum(consortium.members, topic, list(federation.gates))
    replies = federation.grid.send_and_receive(grid_sum.open())
    upload = bytearray(payload_of(replies[0].content)["upload"])
    assert 0.49 < np.unpackbits(np.array(upload)).mean() < 0.51
    upload[position] ^= 1
    replies[0].content["payload"]["upload"].data = bytes(upload)
    with pytest.raises(Abandoned, match="masks did not cancel"):
        grid_sum.close(replies)


def test_a_restarted_server_learns_over_which_sites_an_input_was_summed(tmp_path):
    sites = [Vectors({"n": np.array([10.0**n])}) for n in range(5)]
    for lost in ({104}, set()):
        federation = vector_federation(tmp_path, sites)
        federation.grid.is_lost = lambda message, lost=lost: message.metadata.dst_node_id in lost
        consortium = federation.consortium
        assert consortium.total(consortium.topic("statistics", 0, None, {})) == {"n": [1111]}
