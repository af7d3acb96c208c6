import base64
import json
import socket
import ssl
import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from sklearn.metrics import roc_auc_score

from fedmedi.attacks import likeness
from fedmedi.attacks.inversion import Inverter
from fedmedi.attacks.membership import QUICK, Candidates
from fedmedi.attacks.success import successes
from fedmedi.config.presets import FundusShape
from fedmedi.config.study import Study
from fedmedi.link.tls import Address, listen
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.base import Preparation
from fedmedi.models.network import Network
from fedmedi.tasks.base import Readout
from fedmedi.tasks.score_table import tabulate
from fedmedi.training.device import Device
from fedmedi.training.examples import group_of
from fedmedi.training.loop import Trainer
from fedmedi_study.audit import verdict
from fedmedi_study.audit.findings import Closeness, Inversion
from fedmedi_study.audit.inversion import reconstructions
from fedmedi_study.audit.markers import Markers
from fedmedi_study.audit.tap import FROM_SERVER, UNENCRYPTED, protection, tapped
from support import demo_folder, pooled_model, read_folder


def success_of(scores, is_member):
    return successes({"loss/t": tabulate(scores, is_member, exact=False).sum(axis=0)})[0]


def test_the_figures_of_two_shifted_normals_are_the_textbooks():
    random, is_member = np.random.default_rng(0), np.arange(200_000) % 2 == 0
    scores = random.normal(1.0 * is_member)
    found = success_of(scores, is_member)
    assert found.auc.value == pytest.approx(roc_auc_score(is_member, scores), abs=2e-4)
    assert found.auc.low < ndtr(2**-0.5) < found.auc.high
    for rate, own in found.true_positives.items():
        assert own.low < ndtr(1 + ndtri(rate)) < own.high


def test_a_rate_that_stands_for_a_handful_of_patients_is_not_given():
    is_member = np.arange(2000) % 2 == 0
    found = success_of(np.random.default_rng(0).normal(size=2000), is_member)
    assert found.true_positives[0.01] is not None
    assert found.true_positives[0.001] is None


def test_chance_is_seldom_called_a_leak():
    random, is_member = np.random.default_rng(0), np.arange(600) % 3 > 0
    found = [success_of(random.normal(size=600), is_member).auc for _ in range(40)]
    assert sum(own.p_value < 0.05 for own in found) <= 5
    assert sum(own.low < 0.5 < own.high for own in found) >= 35


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    folder = demo_folder(tmp_path_factory.mktemp("table"), 600, rounds=1)
    return pooled_model(folder, epochs=5), read_folder(folder)


def test_both_attacks_find_the_members_of_an_overfitted_model_and_no_others(table_model):
    model, cohort = table_model
    own, random = model.description, np.random.default_rng(0)
    cohort = replace(cohort, labels={"diabetes": 1.0 * random.integers(2, size=(600, 1))})
    trains = np.arange(600) < 100
    start = Network(own.study, own.architecture)
    candidates = Candidates(cohort, trains, own, own.architecture, start, QUICK, seed=0)
    network, trainer = (
        Network(own.study, own.architecture),
        Trainer(own.study, own.readouts, Device()),
    )
    for epoch in range(70):
        trainer.train(network, candidates.training_examples.of_patients(trains), epoch)
    found = successes(candidates.tables(network))
    assert [(one.attack, one.members, one.auc.value > 0.7) for one in found] == [
        ("loss", 100, True),
        ("reference", 100, True),
    ]
    unrelated = replace(candidates, is_member=random.permutation(trains))
    assert all(one.auc.low < 0.5 < one.auc.high for one in successes(unrelated.tables(network)))


def table_attack(model, cohort):
    [(name, way)], own = reconstructions(model), model.description
    inverter = Inverter(model.network, Trainer(own.study, own.readouts, Device()), name, way, 200)
    rows = group_of(own, cohort, "diabetes").feeds[name].fetch(np.arange(len(cohort)), None)
    complete = ~np.isnan(rows[:, way.encoder.visible["diabetes"]]).any(axis=1)
    return inverter, way, rows[complete], cohort.labels["diabetes"][complete]


def test_one_rows_gradient_gives_the_row_back(table_model):
    inverter, way, rows, labels = table_attack(*table_model)
    gradients = np.array([inverter.gradient(rows[[n]], labels[[n]]) for n in range(3)])
    guesses = inverter.from_gradients(gradients, labels[:3, None])[:, 0]
    assert way.errors(guesses, rows[:3]).diagonal().max() < 0.02
    assert way.errors(way.average(rows), rows[:3]).mean() > 0.1


@pytest.mark.parametrize("features", [["age", "bmi"], ["sex", "smoking"]])
def test_a_table_of_only_numbers_or_only_categories_is_attacked_too(tmp_path, features):
    study = demo_folder(tmp_path, 200, rounds=1) / "study.toml"
    study.write_text(study.read_text().replace('exclude = ["hba1c"]', f"features = {features}"))
    inverter, way, rows, labels = table_attack(pooled_model(tmp_path, 3), read_folder(tmp_path))
    gradient = inverter.gradient(rows[:1], labels[:1])
    [guess] = inverter.from_gradients(gradient[None], labels[:1, None])
    assert way.errors(guess, rows[:1]).item() < 0.02


def test_a_small_batch_counts_as_rebuilt_and_noise_does_not(table_model):
    inverter, way, rows, labels = table_attack(*table_model)
    gradient = inverter.gradient(rows[:12], labels[:12])
    noise = np.random.default_rng(0).normal(size=len(gradient))
    found = []
    for guesses in inverter.from_gradients(
        np.array([gradient, noise]), np.array([labels[:12]] * 2)
    ):
        to_members, to_strangers = way.errors(guesses, rows[:12]), way.errors(guesses, rows[12:24])
        close = Closeness(error=likeness.matched_error(to_members))
        result = Inversion(
            modality="clinical",
            task="diabetes",
            view="sum",
            patients=12,
            rebuilt=close,
            average=close,
            strangers_error=likeness.matched_error(to_strangers),
            p_value=likeness.closer_than_chance(to_members, to_strangers),
        )
        found.append(verdict.is_rebuilt(result))
    assert found == [True, False]


def test_a_vits_gradient_gives_the_pixels_back():
    tasks = {"t": {"label": "y", "inputs": ["fundus"]}}
    study = Study.model_validate({"tasks": tasks, "model": {"preset": "paper"}})
    small = FundusShape(width=128, layers=1, heads=4, feed_forward=64, dropout=0, patch=32)
    architecture = study.architecture.model_copy(update={"fundus": small})
    network, random = Network(study, architecture), np.random.default_rng(0)
    network.load_flat(network.flat() + random.normal(0, 0.05, len(network.flat())))
    preparation = Preparation(study, architecture, {}, False, "t")
    way = MODALITIES["fundus"].reconstruction(preparation, network.encoder_of["fundus"], "t")
    trainer = Trainer(study, {"t": Readout(intercept=[0])}, Device())
    inverter, image = Inverter(network, trainer, "fundus", way, 2), random.random((1, 224, 224, 3))
    gradient = inverter.gradient(image, np.ones((1, 1)))
    [guess] = inverter.from_gradients(gradient[None], np.ones((1, 1, 1)))
    ssim, psnr = likeness.picture_likeness(guess, image.astype(np.float32))
    assert (ssim > 0.99, psnr > 40) == (True, True)
    assert inverter.from_model(np.ones((1, 1, 1))).shape == (1, *image.shape)


def test_psnr_of_a_known_error():
    truth = np.full((1, 16, 16, 3), 0.5, dtype=np.float32)
    assert likeness.picture_likeness(truth + 0.1, truth)[1] == pytest.approx(20, abs=1e-3)


MARKERS = Markers("M0123456789ab-", 31.415926535, bytes(range(100, 124)))
LEAKS = {
    "patient id": [
        b"M0123456789ab-17",
        "M0123456789ab-17".encode("utf-16"),
        np.array(["M0123456789ab-17"]).tobytes(),
        b"M0123456789ab-17".hex().encode(),
        *(base64.b64encode(b"x" * skip + b"M0123456789ab-17") for skip in range(3)),
    ],
    "value": [
        json.dumps([31.415926535]).encode(),
        np.array([31.415926535]).tobytes(),
        np.full(6, 31.415926535, dtype=np.float32).tobytes(),
    ],
    "photograph": [base64.urlsafe_b64encode(bytes(range(256)))],
}


@pytest.mark.parametrize(("kind", "leak"), [(k, own) for k, each in LEAKS.items() for own in each])
def test_a_marker_is_found_in_each_encoding(tmp_path, kind, leak):
    noise = np.random.default_rng(0).bytes(2**20)
    (path := tmp_path / "seen").write_bytes(noise + leak + noise)
    assert MARKERS.found_in([path]) == [kind]


def test_four_bytes_that_turn_up_once_in_masked_data_are_chance(tmp_path):
    noise = np.random.default_rng(0).bytes(2**22)
    (path := tmp_path / "seen").write_bytes(noise + np.float32(MARKERS.value).tobytes())
    assert MARKERS.found_in([path]) == []


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (ssl.TLSVersion.TLSv1_3, verdict.REQUIRED_LINK),
        (ssl.TLSVersion.TLSv1_2, "TLS 1.2, 0xc02c"),
        (None, UNENCRYPTED),
    ],
)
def test_the_tap_reads_a_connections_protection_from_its_bytes(tmp_path, certs, version, expected):
    server, client = (
        ssl.SSLContext(own) for own in (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT)
    )
    server.load_cert_chain(certs / "server" / "server.crt", certs / "server" / "server.key")
    client.load_verify_locations(certs / "server" / "ca.crt")
    client.maximum_version = version or client.maximum_version

    def echo():
        plain = port.accept()[0]
        with server.wrap_socket(plain, server_side=True) if version else plain as own:
            own.sendall(own.recv(64))

    with listen(Address("127.0.0.1", 0)) as port:
        threading.Thread(target=echo).start()
        with tapped(Address(*port.getsockname()), tmp_path / "wire") as address:
            plain = socket.create_connection((address.host, address.port))
            with (
                client.wrap_socket(plain, server_hostname="localhost") if version else plain as own
            ):
                own.sendall(b"a record")
                assert own.recv(64) == b"a record"
    assert [*map(protection, (tmp_path / "wire").glob(f"*{FROM_SERVER}"))] == [expected]
