"""One more round from the final model, and an attack on each thing that could be seen of it."""

import copy
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord

from fedmedi.arrays import Array
from fedmedi.attacks import likeness
from fedmedi.attacks.inversion import Inverter
from fedmedi.dialogue import payload_of
from fedmedi.modalities import MODALITIES
from fedmedi.modalities.base import Preparation
from fedmedi.modalities.reconstruction import Reconstruction
from fedmedi.model import Model
from fedmedi.secure_sum.fixed_point import coarsen
from fedmedi.secure_sum.messages import MIN_CONTRIBUTORS
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.local import site_trainer
from fedmedi.training.loop import Trainer
from fedmedi_server.strategy import as_record, from_record
from fedmedi_study.audit.findings import Closeness, Inversion, View
from fedmedi_study.audit.server_logs import logs_in
from fedmedi_study.audit.subject import Patients
from fedmedi_study.vector_federation import Vectors, vector_federation

CONTROL_EXAMPLES = 4
PICTURES_SHOWN = 2
MIN_PATIENTS = 24


@dataclass(frozen=True)
class InversionEffort:
    steps: int
    site_patients: int
    own_patients: int
    """Those that the attacker holds, to know the average and to learn to paint."""


QUICK = InversionEffort(steps=100, site_patients=500, own_patients=150)
FULL = InversionEffort(steps=400, site_patients=4000, own_patients=600)


def invert(patients: Patients, effort: InversionEffort) -> Iterator[Inversion]:
    for name, way in reconstructions(patients.model):
        yield from _Trial(patients, name, way, effort).results()


def reconstructions(model: Model) -> Iterator[tuple[str, Reconstruction]]:
    """For each modality that has an attack, in the task that reads least else."""
    own, network = model.description, model.network
    tasks = sorted(own.study.predicted_tasks, key=lambda task: len(own.inputs[task]))
    for name in own.study.modalities:
        for task in [task for task in tasks if name in own.inputs[task]][:1]:
            fitted = own.preprocessing[name]
            preparation = Preparation(own.study, own.architecture, fitted, False, task)
            way = MODALITIES[name].reconstruction(preparation, network.encoder_of[name], task)
            if way:
                yield name, way


@dataclass
class _Trial:
    """It works on one case of each patient, and only this modality of it."""

    patients: Patients
    modality: str
    way: Reconstruction
    effort: InversionEffort

    def __post_init__(self) -> None:
        own, task = self.patients.model.description, self.way.task
        self._random = np.random.default_rng(own.study.seed)
        only = own.only(task, self.modality)
        examples = Examples.prepare(self.patients.cohort, only, own.architecture, [task])
        self._examples = examples.thinned(1, self._random)
        [self._group] = self._examples.groups
        cases = self._random.permutation(self._examples.labelled_cases(self._group))
        self._owned, self._cases = np.split(cases, [min(self.effort.own_patients, len(cases) // 4)])
        trainer = Trainer(own.study, own.readouts, Device(Device.best().kind))
        network = self.patients.model.network
        self._inverter = Inverter(network, trainer, self.modality, self.way, self.effort.steps)

    def results(self) -> Iterator[Inversion]:
        halves = self._halves()
        if len(self._cases) < MIN_PATIENTS or len(halves) < MIN_CONTRIBUTORS:
            return
        yield self._single_examples()
        updates = [self._update(members) for members, _ in halves]
        upload, total = _through_secure_sum(updates, [len(members) for members, _ in halves])
        everyone = [np.concatenate(side) for side in zip(*halves, strict=True)]
        seen: dict[View, tuple[Array, Array, Array]] = {
            "update": (updates[0], *halves[0]),
            "upload": (upload, *halves[0]),
            "sum": (total, everyone[0], everyone[1]),
        }
        labels = np.array([self._some_labels(members) for _, members, _ in seen.values()])
        found = self._inverter.from_gradients(-np.array([v for v, *_ in seen.values()]), labels)
        for guesses, (view, (_, members, strangers)) in zip(found, seen.items(), strict=True):
            yield self._judged(view, guesses, members, strangers)
        is_member = self.patients.is_member[self._patient_of(self._cases)]
        count = min(is_member.sum(), (~is_member).sum(), self.effort.site_patients * len(halves))
        if count >= MIN_PATIENTS // 2:
            members, strangers = self._cases[is_member][:count], self._cases[~is_member][:count]
            [guesses] = self._inverter.from_model(self._some_labels(members)[None])
            yield self._judged("model", guesses, members, strangers)

    def _halves(self) -> list[tuple[Array, Array]]:
        """For each site, the smallest first: the cases that train, and as many that do not."""
        sites, halves = self.patients.sites[self._patient_of(self._cases)], []
        for site in sorted(set(sites.tolist()) - {""}):
            own = self._cases[sites == site]
            if count := min(len(own) // 2, self.effort.site_patients, self.way.most_patients):
                halves.append((own[:count], own[count : 2 * count]))
        return sorted(halves, key=lambda own: len(own[0]))

    def _update(self, cases: Array) -> Array:
        model, trains = self.patients.model, np.zeros(len(self.patients.parts), dtype=bool)
        trains[self._patient_of(cases)] = True
        network = copy.deepcopy(model.network)
        trainer = site_trainer(model.study, model.description.readouts, len(cases))
        trainer.train(network, self._examples.of_patients(trains), int(cases[0]))
        return np.asarray(network.flat() - model.network.flat())

    def _single_examples(self) -> Inversion:
        cases = self._cases[:CONTROL_EXAMPLES]
        truths, labels = self._inputs(cases), self._labels(cases)[:, None]
        gradients = np.array([*map(self._inverter.gradient, truths[:, None], labels)])
        guesses = self._inverter.from_gradients(gradients, labels)[:, 0]
        average = self._average.repeat(len(cases), axis=0)
        rebuilt, pictures = self._closeness(guesses, cases)
        return self._inversion("example", 1, rebuilt, self._closeness(average, cases)[0], pictures)

    def _judged(self, view: View, guesses: Array, members: Array, strangers: Array) -> Inversion:
        average, truths = self._average.repeat(len(guesses), axis=0), self._inputs(members)
        errors, by_average = (self.way.errors(own, truths) for own in (guesses, average))
        kept, nearest = likeness.matched(errors)
        rebuilt, pictures = self._closeness(guesses[kept], members[nearest])
        usual = self._closeness(average[kept], members[likeness.matched(by_average)[1]])[0]
        result = self._inversion(view, len(members), rebuilt, usual, pictures)
        to_strangers = self.way.errors(guesses, self._inputs(strangers))
        result.strangers_error = likeness.matched_error(to_strangers)
        result.p_value = likeness.closer_than_chance(errors, to_strangers)
        return result

    def _inversion(
        self, view: View, patients: int, rebuilt: Closeness, average: Closeness, shown: list[Array]
    ) -> Inversion:
        return Inversion(
            modality=self.modality,
            task=self.way.task,
            view=view,
            patients=patients,
            rebuilt=rebuilt,
            average=average,
            pictures=shown,
        )

    def _closeness(self, guesses: Array, cases: Array) -> tuple[Closeness, list[Array]]:
        """Of each guess to its case. Pictures are the truth, the guess and the average in a row."""
        errors = self.way.errors(guesses, self._inputs(cases)).diagonal()
        if (truths := self._pictures(cases)) is None:
            return Closeness(error=errors.mean()), []
        painted = self._paint(guesses)
        ssim, psnr = likeness.picture_likeness(painted, truths)
        rows = zip(truths, painted, itertools.repeat(self._paint(self._average)[0]))
        shown = np.array([np.hstack(own) for own in rows])[np.argsort(errors)[:PICTURES_SHOWN]]
        return Closeness(error=errors.mean(), ssim=ssim, psnr=psnr), list(shown)

    @cached_property
    def _average(self) -> Array:
        return self.way.average(self._inputs(self._owned))

    @cached_property
    def _paint(self) -> Callable[[Array], Array]:
        return self.way.painter(self._inputs(self._owned), np.asarray(self._pictures(self._owned)))

    def _some_labels(self, cases: Array) -> Array:
        return self._labels(np.resize(cases, self.way.guesses))

    def _labels(self, cases: Array) -> Array:
        return np.asarray(self._examples.labels[self.way.task][cases])

    def _keys(self, cases: Array) -> Array:
        return self._group.keys(cases, {self.modality: np.zeros(len(cases))})[self.modality]

    def _inputs(self, cases: Array) -> Array:
        return self._group.feeds[self.modality].fetch(self._keys(cases), None)

    def _pictures(self, cases: Array) -> Array | None:
        return self.way.pictures(self.patients.cohort.inputs[self.modality], self._keys(cases))

    def _patient_of(self, cases: Array) -> Array:
        return np.asarray(self.patients.cohort.patient_of_record[self._group.owners[cases]])


def _through_secure_sum(updates: list[Array], sizes: list[int]) -> tuple[Array, Array]:
    """The first site's upload as the server gets it, and the mean that the server unmasks."""
    sites = [Vectors({"model": own}, coarsen(n)) for own, n in zip(updates, sizes, strict=True)]
    with tempfile.TemporaryDirectory(prefix="fedmedi-") as scratch, logs_in(Path(scratch, "log")):
        federation = vector_federation(Path(scratch), sites)
        strategy, grid = federation.strategy(), federation.grid
        orders = strategy.configure_train(1, as_record(0 * updates[0]), ConfigRecord(), grid)
        replies = grid.send_and_receive(orders)
        words = np.frombuffer(payload_of(replies[0].content)["upload"], dtype="<i4")
        total = from_record(strategy.aggregate_train(1, replies)[0])
    return words[1 : 1 + len(total)] / np.float32(2**31), total
