"""The network and the one training loop."""

import numpy as np
import pytest
import torch

from fedmedi import statistics
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.evaluation import score
from fedmedi.models.network import Network
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples, head_outputs
from fedmedi.training.loop import Trainer
from fedmedi_client.patients import Part
from fedmedi_study.simulated import simulated_patients

PATIENTS = simulated_patients(1500, seed=4)


def study_of(**settings):
    features = {"age": {}, "bmi": {}, "hba1c": {}}
    features["smoking"] = {"kind": "category", "values": ["never", "former", "current"]}
    tasks = {"full": {"label": "diagnosed"}, "blind": {"label": "diagnosed", "exclude": ["hba1c"]}}
    return Study.model_validate({"features": features, "tasks": tasks} | settings)


class Local:
    def __init__(self, study, patients=PATIENTS, device=None):
        self.study, self.cohort = study, read_cohort(study, patients)
        self.fitted = statistics.fit(study, statistics.count(study, self.cohort))
        self.network = Network(study, study.architecture)
        self.start = self.network.flat()
        trainer = Trainer(study, self.fitted.readouts, device or Device())
        trainer.train(self.network, self.examples(patients), seed=0)

    def examples(self, patients):
        cohort = read_cohort(self.study, patients)
        return Examples.prepare(cohort, self.fitted, self.study.architecture)

    def outputs(self, patients):
        return head_outputs(self.network, self.examples(patients))

    def loss(self):
        scored = score(self.network, self.examples(PATIENTS), self.fitted.readouts)
        return scored["full"].loss()


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_an_excluded_feature_cannot_change_its_tasks_output(preset):
    patients = PATIENTS.head(100)
    local = Local(study_of(model={"preset": preset}, training={"local_epochs": 2}), patients)
    before = local.outputs(patients)
    for hba1c in (14.0, np.nan):
        after = local.outputs(patients.assign(hba1c=hba1c))
        assert np.array_equal(before["blind"], after["blind"])
        assert not np.array_equal(before["full"], after["full"])


@pytest.mark.parametrize("preset", ["compact", "paper"])
def test_the_blocks_hold_every_parameter_once(preset):
    tasks = {"a": {"label": "y"}, "b": {"label": "y", "inputs": ["clinical", "cgm"]}}
    if preset == "compact":
        tasks["c"] = {"label": "y", "inputs": ["fundus", "cgm"]}
    study = study_of(model={"preset": preset}, tasks=tasks)
    network = Network(study, study.architecture)
    network.load_flat(np.arange(len(network.flat()), dtype=np.float32))
    everything = torch.cat([parameter.detach().flatten() for parameter in network.parameters()])
    assert torch.equal(everything.sort().values, torch.arange(len(network.flat())).float())


def test_fedprox_keeps_a_site_near_the_shared_model():
    free, held = (
        Local(study_of(training={"local_epochs": 5}, federation={"proximal": strength}))
        for strength in (0, 1)
    )
    free_drift, held_drift = (np.linalg.norm(x.network.flat() - x.start) for x in (free, held))
    assert held_drift < free_drift / 3


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_as_well(half):
    study = study_of(training={"local_epochs": 4})
    full, mixed = Local(study), Local(study, device=Device("cpu", half))
    assert mixed.network.flat().dtype == np.float32
    assert mixed.loss() == pytest.approx(full.loss(), abs=0.01)
    assert full.loss() < 0.3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU here")
def test_cuda_learns_as_well():
    study = study_of(training={"local_epochs": 4})
    assert Local(study, device=Device.best()).loss() == pytest.approx(Local(study).loss(), abs=0.02)


def test_a_skewed_site_trains_with_its_own_smoothed_prevalence():
    study = study_of()
    fitted = statistics.fit(study, statistics.count(study, read_cohort(study, PATIENTS)))
    sick = read_cohort(study, PATIENTS[PATIENTS["diagnosed"] == "yes"].head(90))
    [intercept] = (
        Part(sick, fitted, training=True, min_patients=1).training_readouts["full"].intercept
    )
    smoothed = (90 + 10 * fitted.readouts["full"].thresholds[0]) / 100
    assert intercept == pytest.approx(np.log(smoothed / (1 - smoothed)))
