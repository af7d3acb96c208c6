"""A few of the faults of `benchmarks/faults.py`."""

import pytest

from fault_lab.faults import Fault
from fault_lab.trial import Trial, prepared


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    return Trial(prepared(folder), folder / "undisturbed").run()


@pytest.mark.parametrize(
    "fault",
    [
        Fault("server", "kill", "release", "statistics", after=True),
        Fault("server", "kill", "in checkpoint", round=2),
        Fault("server", "full disk", "upload", round=3),
        Fault("site", "kill", "upload", round=2, after=True, returns=False),
        Fault("site", "kill", "in ledger", round=1),
        Fault("site", "silence", "confirm", "comparison", 1),
        Fault("site", "nan", "upload", round=2),
    ],
    ids=str,
)
def test_the_study_survives(undisturbed, tmp_path, fault):
    trial = Trial(undisturbed.parties, tmp_path / "trial", fault).run()
    assert trial.problems(undisturbed) == [], (trial.folder / "log.txt").read_text()
