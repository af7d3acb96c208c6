"""A site's inputs to each kind of sum, worked out from its patients."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fedmedi import statistics as study_statistics
from fedmedi.arrays import Array, Blocks
from fedmedi.assessment import tally
from fedmedi.attacks.membership import ATTACKS, QUICK, TABLE_CELLS, Candidates, block_name
from fedmedi.config.study import Study
from fedmedi.dialogue import HeldOut, Payload, Question
from fedmedi.evaluation import Scored, score
from fedmedi.layouts import layouts
from fedmedi.models.network import Network
from fedmedi.secure_sum.fixed_point import (
    Terms,
    coarsen,
    encode_mean,
    encode_totals,
    encode_weights,
)
from fedmedi.statistics import Statistics
from fedmedi.training.device import Device
from fedmedi.training.loop import Trainer
from fedmedi_client.parts import Part, Parts

logger = logging.getLogger(__name__)


class Patients:
    def __init__(self, study: Study, parts: Parts, min_patients: int) -> None:
        self._study, self._device, self._min_patients = study, Device.best(), min_patients
        self._parts, self._network = parts, Network(study, study.architecture).to(self._device.kind)
        self._layouts = layouts(study, self._network)
        self._counts = lru_cache(maxsize=1)(self._count)
        self._weights = lru_cache(maxsize=1)(self._weigh)

    def layout(self, question: Question) -> dict[str, int]:
        return self._layouts[question.purpose]

    def holds(self, question: Question, statistics: bytes) -> Collection[str]:
        match question.purpose:
            case "statistics":
                return self._counts(question.held_out).keys()
            case "weights" | "update":
                return self._weights(question.held_out, statistics).keys()
            case "audit":
                return self._audited_blocks(question.held_out)
        return self._parts.evaluated(question, statistics).scored_blocks

    def terms(self, question: Question, statistics: bytes, payload: Payload, seed: int) -> Terms:
        match question.purpose:
            case "statistics":
                return encode_totals(self._counts(question.held_out))
            case "weights":
                return encode_weights(self._weights(question.held_out, statistics))
            case "update":
                part = self._parts.prepared("train", question.held_out, statistics)
                trainer = Trainer(self._study, part.training_readouts, self._device)
                weights = self._weights(question.held_out, statistics)
                return update(self._network, trainer, part, weights, question, payload, seed)
            case "audit":
                return encode_totals(self._audit(question, statistics, payload, seed))
        part = self._parts.evaluated(question, statistics)
        scored = self._score(part, payload["model"])
        if question.purpose == "comparison":
            rival = self._score(part, payload["rival"])
            return encode_totals({task: _gain(own, rival[task]) for task, own in scored.items()})
        if question.purpose == "test":
            return encode_totals(tally(part.examples, scored, seed))
        return encode_totals({task: own.sums() for task, own in scored.items()})

    def _score(self, part: Part, model: bytes) -> dict[str, Scored]:
        self._network.load_flat(np.frombuffer(model, dtype="<f4"))
        return score(self._network, part.examples, part.statistics.readouts)

    def _weigh(self, held_out: HeldOut, statistics: bytes) -> dict[str, int]:
        return self._parts.prepared("train", held_out, statistics).weights(self._network)

    def _count(self, held_out: HeldOut) -> Blocks:
        cohort = self._parts.members("train", held_out)
        rare = study_statistics.rare_blocks(cohort, self._min_patients)
        counts = study_statistics.count(self._study, cohort)
        return {block: values for block, values in counts.items() if block not in rare}

    def _audited_blocks(self, held_out: HeldOut) -> list[str]:
        cohort, trains = self._parts.cohort, self._parts.names(held_out) == "train"
        return [
            block_name(task, attack)
            for task in cohort.labels
            for attack in ATTACKS
            if np.bincount(trains[cohort.has_label_in(task)], minlength=2).min()
            >= self._min_patients
        ]

    def _audit(self, question: Question, statistics: bytes, payload: Payload, seed: int) -> Blocks:
        blocks = self._audited_blocks(question.held_out)
        if not blocks:
            return {}
        self._network.load_flat(np.frombuffer(payload["model"], dtype="<f4"))
        trains = self._parts.names(question.held_out) == "train"
        fitted = Statistics.model_validate_json(statistics)
        cohort, architecture = self._parts.cohort, self._study.architecture
        start = Network(self._study, architecture)
        start.load_flat(np.frombuffer(payload["start"], dtype="<f4"))
        candidates = Candidates(cohort, trains, fitted, architecture, start, QUICK, seed).sampled()
        return dict.fromkeys(blocks, np.zeros(TABLE_CELLS)) | candidates.tables(self._network)


def update(
    network: Network,
    trainer: Trainer,
    part: Part,
    weights: Mapping[str, int],
    question: Question,
    payload: Payload,
    seed: int,
) -> Terms:
    federation, start = trainer.study.federation, np.frombuffer(payload["model"], dtype="<f4")
    network.load_flat(start)
    pretraining = question.round <= federation.pretraining_rounds
    trainer = replace(trainer, pretraining=pretraining, round=question.round)
    trainer.train(network, part.training_examples, seed)
    progress = {"progress": (question.round, federation.rounds)}
    logger.info("Round %d: trained on %d rows", question.round, len(part.cohort), extra=progress)
    delta = network.flat() - start
    deltas = {name: delta[network.layout[name]] for name in weights}
    return encode_mean(deltas, weights, question.total_weights)


def _gain(model: Scored, rival: Scored) -> Array:
    """Only the difference leaves, so a model is never evaluated over two sets of sites."""
    weight = coarsen(len(model.labels))
    return np.array([weight, weight * (rival.loss() - model.loss())])
