"""A study that is interrupted goes on with the same command, and loses nothing."""

import shutil

import pytest

import fedmedi
from fedmedi.certificates import folders
from fedmedi.dialogue import Step
from fedmedi.files import locked
from fedmedi.run_model import is_final
from fedmedi.saved_model import read_files as model_of
from fedmedi_server import delivery
from fedmedi_server.checkpoints import Checkpoints
from fedmedi_server.events import Events
from fedmedi_server.rounds import Rounds
from support import train_in_process


@pytest.fixture(scope="module")
def after_two_rounds(trained, certs, tmp_path_factory):
    def interrupt(self, record):
        if record["round"] == 2:
            raise KeyboardInterrupt

    folder = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rounds, "_report", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_in_process(trained.data, folder, certs)
    return folder


@pytest.fixture
def folder(after_two_rounds, tmp_path):
    return shutil.copytree(after_two_rounds, tmp_path / "copy")


def checkpoint(folder, number):
    return folder / "run" / "checkpoints" / f"round-{number:06}.ckpt"


def test_the_resumed_model_is_that_of_an_undisturbed_run(trained, folder, certs):
    resumed = train_in_process(trained.data, folder, certs)
    assert [event["round"] for event in resumed.events("round")] == [3, 4]
    assert model_of(resumed.run) == model_of(trained.run)
    assert sorted((folder / "run" / "checkpoints").iterdir()) == [
        checkpoint(folder, n) for n in (3, 4)
    ]


@pytest.mark.parametrize("place", [0, 9, 12, 25, 40, -100, -1, "cut", "empty"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(folder, certs, place):
    content = bytearray(checkpoint(folder, 2).read_bytes())
    if isinstance(place, int):
        content[place] ^= 1
    checkpoint(folder, 2).write_bytes(content[: {"cut": -500, "empty": 0}.get(place)])
    checkpoints = Checkpoints.open(folder / "run", certs / "server" / "checkpoint.key")
    assert checkpoints.newest(Events(folder / "run")).facts.round == 1


def test_the_model_is_the_same_after_falling_back(trained, folder, certs):
    checkpoint(folder, 2).write_bytes(b"damaged")
    resumed = train_in_process(trained.data, folder, certs)
    assert "the checkpoint before it is used" in resumed.events("warning")[0]["text"]
    assert model_of(resumed.run) == model_of(trained.run)


def test_a_checkpoint_shows_neither_weights_nor_statistics(folder, certs):
    checkpoints = Checkpoints.open(folder / "run", certs / "server" / "checkpoint.key")
    progress, content = checkpoints.newest(Events(folder)), checkpoint(folder, 2).read_bytes()
    assert progress.weights.latest[:4].tobytes() not in content
    assert b"preprocessing" not in content
    assert not list((folder / "run").rglob("*.key"))


def test_what_cannot_be_resumed_is_refused_and_left_as_it_is(trained, folder, certs, tmp_path):
    before = checkpoint(folder, 2).read_bytes()
    other = shutil.copytree(trained.data, tmp_path / "other")
    (other / "study.toml").write_text((other / "study.toml").read_text() + "patience = 3")
    with pytest.raises(fedmedi.InputError, match=r"another study.*patience' is 3 here and 10 in"):
        train_in_process(other, folder, certs)
    with pytest.raises(fedmedi.InputError, match="was started with --validation and --test"):
        train_in_process(trained.data, folder, certs, central=False)
    with locked(folder / "run"), pytest.raises(fedmedi.InputError, match="in use by another"):
        train_in_process(trained.data, folder, certs)
    rekeyed = shutil.copytree(certs, tmp_path / "certs")
    (rekeyed / "server" / "checkpoint.key").write_text("0" * 64)
    with pytest.raises(fedmedi.InputError, match="another key"):
        train_in_process(trained.data, folder, rekeyed)
    with pytest.raises(fedmedi.InputError, match="lies in the run's folder"):
        Checkpoints.open(tmp_path, rekeyed / "server" / "checkpoint.key")
    assert checkpoint(folder, 2).read_bytes() == before


def test_a_study_that_was_cut_short_resumes_and_keeps_both_models(
    trained, folder, certs, monkeypatch, caplog
):
    def fail(grid, _):
        grid.is_lost = lambda message: message.metadata.message_type == Step.UPLOAD_UPDATE

    monkeypatch.setattr("fedmedi_server.consortium.RETRY_PAUSE_SECONDS", 0)
    with pytest.raises(fedmedi.FedMediError, match="cut short"):
        train_in_process(trained.data, folder, certs, prepare=fail)
    early = model_of(folder / "run")
    calibrated = fedmedi.load(folder / "sites" / "hospital-01").calibrate(trained.data)
    assert "round 3 could not finish" in calibrated.description.cut_short
    assert "This model's study was cut short" in caplog.text
    assert "was cut short" in (folder / "run" / "report.html").read_text()
    train_in_process(trained.data, folder, certs)
    for party in (folder / "run", folder / "sites" / "hospital-01"):
        assert model_of(party / "cut-short-1") == early
        assert (model_of(party), is_final(party)) == (model_of(trained.run), True)


def test_a_model_that_was_not_delivered_is_only_delivered(trained, folder, certs, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(delivery, "owed_sites", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train_in_process(trained.data, folder, certs)
    resumed = train_in_process(trained.data, folder, certs)
    assert len(resumed.events("model")) == 1
    assert model_of(folder / "sites" / "hospital-04") == model_of(trained.run)


def test_a_site_that_was_revoked_in_between_is_owed_no_model(trained, folder, certs, tmp_path):
    own = shutil.copytree(certs, tmp_path / "certs")
    folders.revoke(own, "hospital-04")
    resumed = train_in_process(trained.data, folder, own, prepare=lambda grid, _: grid.apps.pop(4))
    assert resumed.events("finished")[0]["told"] == ["hospital-01", "hospital-02", "hospital-03"]
    assert not resumed.events("warning") + resumed.events("waiting")
