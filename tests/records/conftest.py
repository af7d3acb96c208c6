import pytest

from fedmedi_study.simulated_records import write_histories, write_stays
from support import tiny_text_encoder, train_in_process


@pytest.fixture(scope="package")
def text_encoder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tiny_text_encoder(tmp_path_factory.mktemp("text"))
        patch.setenv("FEDMEDI_TEXT_ENCODER", str(folder))
        yield folder


def federated(folder, certs, write, count, rounds):
    write(folder / "data", count, seed=1)
    with (folder / "data" / "study.toml").open("a") as study:
        study.write(f"[federation]\nrounds = {rounds}\n")
    return train_in_process(folder / "data", folder, certs, sites=3)


@pytest.fixture(scope="package")
def stays(tmp_path_factory, certs, text_encoder):
    return federated(tmp_path_factory.mktemp("stays"), certs, write_stays, 900, rounds=10)


@pytest.fixture(scope="package")
def histories(tmp_path_factory, certs):
    return federated(tmp_path_factory.mktemp("histories"), certs, write_histories, 1500, rounds=14)
