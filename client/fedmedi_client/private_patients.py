"""A site's inputs to each kind of sum in a private study.

Patients reach the outside through `with_noise` and `PrivateTrainer` alone. Even which blocks a
site holds, and its weight, follow from its settings and its noisy counts.
"""

import logging
from collections.abc import Collection
from functools import lru_cache, partial

import numpy as np

from fedmedi.arrays import Blocks
from fedmedi.attacks.membership import block_name
from fedmedi.config.study import Study
from fedmedi.dialogue import HeldOut, Payload, Question
from fedmedi.evaluation import score
from fedmedi.layouts import layouts
from fedmedi.models.network import Network
from fedmedi.privacy import census, membership, scores
from fedmedi.privacy.accounting import Plan
from fedmedi.privacy.noise import CLEAR, Noisy, with_noise
from fedmedi.privacy.sketches import sketches
from fedmedi.secure_sum.fixed_point import MAX_ROWS, Terms, coarsen, encode_totals, encode_weights
from fedmedi.secure_sum.messages import Refused, digest
from fedmedi.statistics import Statistics
from fedmedi.tasks.base import Readout
from fedmedi.tasks.bernoulli import SMOOTHING_PATIENTS
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.local import site_trainer
from fedmedi_client.budget import Budget
from fedmedi_client.parts import Parts
from fedmedi_client.patients import update

logger = logging.getLogger(__name__)


class PrivatePatients:
    def __init__(self, study: Study, parts: Parts, budget: Budget) -> None:
        self._study, self._parts, self._budget, self._plan = study, parts, budget, Plan.of(study)
        self._site = parts.cohort.site
        self._network = Network(study, study.architecture).to(Device.best().kind)
        self._layouts = layouts(study, self._network)
        self._modalities = [own for own in study.modalities if own in self._site.policy.modalities]
        self._tasks = [n for n, own in study.tasks.items() if {*own.inputs} & {*self._modalities}]
        self._constants = census.constants(study, self._modalities)
        self._counted = census.totals(parts.cohort.take(np.arange(0)), self._modalities).keys()
        self._is_sound = lru_cache(maxsize=1)(
            partial(census.is_sound, study, modalities=self._modalities)
        )

    def layout(self, question: Question) -> dict[str, int]:
        if question.purpose not in self._layouts:
            raise Refused(f"a private study has no budget for a {question.purpose}")
        return self._layouts[question.purpose]

    def holds(self, question: Question, statistics: bytes) -> Collection[str]:
        self._budget.bind(question.held_out)
        if question.purpose != "statistics" and not self._is_sound(statistics):
            raise Refused("the statistics do not fit the study, or this site's backbone")
        match question.purpose:
            case "statistics":
                return [*self._counts(question.held_out), *self._constants]
            case "weights" | "update":
                return self._trained_blocks(statistics) if self._budget.rounds_left else []
        if not self._budget.allows(question.purpose, _subject(question)):
            return []
        return [block_name(n, "loss") if question.purpose == "audit" else n for n in self._tasks]

    def terms(self, question: Question, statistics: bytes, payload: Payload, seed: int) -> Terms:
        if not (blocks := self.holds(question, statistics)):
            return {}
        if question.purpose == "statistics":
            return encode_totals(self._counts(question.held_out) | self._constants)
        if question.purpose in ("weights", "update"):
            weights = dict.fromkeys(blocks, coarsen(self._patients(question.held_out)))
            if question.purpose == "weights":
                return encode_weights(weights)
            return self._update(question, statistics, payload, weights)
        self._network.load_flat(np.frombuffer(payload["model"], dtype="<f4"))
        noisy = self._audit if question.purpose == "audit" else self._scores
        return encode_totals(
            self._budget.release(
                question.purpose, _subject(question), lambda: noisy(question, statistics)
            )
        )

    def _counts(self, held_out: HeldOut) -> Blocks:
        def noisy() -> Blocks:
            totals = census.totals(self._parts.members("train", held_out), self._modalities)
            return with_noise(totals, self._plan.statistics)

        # The site's settings may have been narrowed since the noise was drawn.
        counts = self._budget.release("statistics", b"", noisy)
        return {block: own for block, own in counts.items() if block in self._counted}

    def _patients(self, held_out: HeldOut) -> int:
        count = Noisy.of(self._counts(held_out)[census.PATIENTS])
        return int(np.clip(count.values[0], max(count.sd, 1), MAX_ROWS))

    def _trained_blocks(self, statistics: bytes) -> set[str]:
        network, blocks = self._network, set()
        for task, inputs in Statistics.model_validate_json(statistics).inputs.items():
            for name in set(inputs).intersection(self._modalities):
                blocks |= network.trained_blocks(task, name, network.encoder_of[name].blocks())
        return blocks - census.absent_blocks(self._site)

    def _update(
        self, question: Question, statistics: bytes, payload: Payload, weights: dict[str, int]
    ) -> Terms:
        if not question.total_weights:
            return {}
        self._budget.spend_round()
        part = self._parts.prepared("train", question.held_out, statistics)
        readouts = self._shifted(part.statistics.readouts, self._counts(question.held_out))
        trainer = site_trainer(self._study, readouts, self._patients(question.held_out))
        terms = update(self._network, trainer, part, weights, question, payload, seed=0)
        if not self._budget.rounds_left:
            logger.info("The privacy budget for training is spent")
        return terms

    def _shifted(self, priors: dict[str, Readout], counts: Blocks) -> dict[str, Readout]:
        """To this site's prevalence, the less the more of its counts is noise."""
        readouts = dict(priors)
        for task, sketch in sketches(self._study).items():
            if self._study.federation.label_skew_correction and f"task/{task}" in counts:
                noisy = Noisy.of(counts[f"task/{task}"])
                trust = SMOOTHING_PATIENTS / (SMOOTHING_PATIENTS + CLEAR * noisy.sd)
                readouts[task] = sketch.kind.shifted(
                    priors[task], trust * sketch.label_counts(noisy)
                )
        return readouts

    def _scores(self, question: Question, statistics: bytes) -> Blocks:
        part = self._parts.evaluated(question, statistics)
        scored = score(self._network, part.examples, part.statistics.readouts)
        return with_noise(scores.totals(self._study, scored, self._tasks), self._plan.evaluation)

    def _audit(self, question: Question, statistics: bytes) -> Blocks:
        fitted, cohort = Statistics.model_validate_json(statistics), self._parts.cohort
        examples = Examples.prepare(cohort, fitted, self._study.architecture)
        scored = score(self._network, examples, fitted.readouts)
        trains = self._parts.names(question.held_out) == "train"
        return with_noise(membership.totals(scored, trains, self._tasks), self._plan.audit)


def _subject(question: Question) -> bytes:
    return digest("subject", question.statistics, question.payload.get("model", b""))
