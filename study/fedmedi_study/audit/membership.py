"""The membership attacks on a model, on the same network trained centrally, and on a control."""

import copy
from dataclasses import replace

import numpy as np

from fedmedi.arrays import Array
from fedmedi.attacks.membership import Candidates, Effort
from fedmedi.attacks.success import Success, successes
from fedmedi.data.cohort import Cohort
from fedmedi.data.labels import labelled
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.training.device import Device
from fedmedi.training.loop import Trainer
from fedmedi.training.pooled import Schedule, train_pooled
from fedmedi_study.audit.samples import balanced
from fedmedi_study.audit.subject import Patients

CONTROL = Effort(patients=100, cases=1, pairs=1, rounds=10)
CONTROL_ROUNDS = 60


def candidates(patients: Patients, effort: Effort) -> Candidates:
    own, cohort = patients.model.description, patients.cohort
    return _candidates(own, cohort, patients.is_member, effort).sampled()


def centralised(patients: Patients) -> Network:
    """On the same members, in one place, and with no differential privacy."""
    own = patients.model.description
    return patients.retrained(_trainer(own), own.study.federation.rounds)


def control(patients: Patients, random_labels: bool = True) -> list[Success]:
    """The attacks on a model that was made to learn a few patients by heart.

    An easy task can be learnt with no memory of anyone, hence the random labels.
    """
    own, cohort = patients.model.description, patients.cohort
    random, chosen = np.random.default_rng(own.study.seed), np.zeros(len(patients.parts), bool)
    for task in cohort.labels:
        chosen[balanced(cohort, task, 2 * CONTROL.patients, random)] = True
    cohort = cohort.take_patients(chosen)
    for labels in cohort.labels.values() if random_labels else ():
        labels[labelled(labels)] = random.permutation(labels[labelled(labels)])
    is_member = random.permutation(len(cohort.patient_ids)) % 2 == 0
    few = _candidates(own, cohort, is_member, CONTROL)
    hard = own.study.training.model_copy(update={"local_epochs": 1, "modality_dropout": 0.0})
    trainer = replace(_trainer(own), study=own.study.model_copy(update={"training": hard}))
    members, network = few.training_examples.of_patients(is_member), copy.deepcopy(few.start)
    train_pooled(trainer, network, members, None, Schedule(CONTROL_ROUNDS, CONTROL_ROUNDS), 0)
    return successes(few.tables(network))


def _candidates(own: Description, cohort: Cohort, is_member: Array, effort: Effort) -> Candidates:
    start = Network.at_start(own.study, own.architecture)
    return Candidates(cohort, is_member, own, own.architecture, start, effort, own.study.seed)


def _trainer(own: Description) -> Trainer:
    return Trainer(own.study, own.readouts, Device.best())
