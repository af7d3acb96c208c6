"""Explains one task's predictions for the patients of one folder."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch

from fedmedi.arrays import Array
from fedmedi.errors import InputError, listing, nearest
from fedmedi.explanations import attributions
from fedmedi.explanations.background import LEAST_PATIENTS
from fedmedi.explanations.case import Case
from fedmedi.explanations.cases import Cases, Place
from fedmedi.explanations.counterfactuals import find_changes
from fedmedi.explanations.outcomes import Outcome
from fedmedi.explanations.overview import overview
from fedmedi.explanations.reasons import reasons
from fedmedi.explanations.results import Counterfactual, Described, Explanation, Overview, Picture
from fedmedi.explanations.timelines import timelines

MAP_CELL = 4
"""The side, in pixels, of a cell in a picture's maps."""

# Attention is recorded by hooks on the network, and shap draws from a global generator.
_one_at_a_time = threading.RLock()


@contextmanager
def network_in_use() -> Iterator[None]:
    with _one_at_a_time, torch.no_grad():
        yield


class Explainer:
    """It keeps the folder and the background, so that each further patient is quick."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases

    @property
    def only_patient(self) -> str | None:
        patients = self.cases.cohort.ids["patient_id"].unique()
        return str(patients[0]) if len(patients) == 1 else None

    @network_in_use()
    def patient(
        self, patient: object, record: object = None, item: object = None, outcome: object = None
    ) -> Explanation:
        return self.explain(self.cases.find(patient, record, item), outcome)

    @network_in_use()
    def overview(self, cases: int | None = None, outcome: object = None) -> Overview:
        return overview(self.cases, self._outcome(outcome), cases)

    @network_in_use()
    def what_if(self, place: Place, changes: Mapping[str, object]) -> Array:
        """[1, outputs] of scores, with these features' cells changed."""
        known = self.cases.variables
        if unknown := next((name for name in changes if name not in known), None):
            raise InputError(
                f"Task {self.cases.task!r} sees no feature {unknown!r}. It sees: "
                f"{listing(known) or 'none'}.{nearest(unknown, known)}"
            )
        return self.cases.scores(place, {n: known[n].parse(cell) for n, cell in changes.items()})

    @network_in_use()
    def explain(self, place: Place, outcome: object = None) -> Explanation:
        cases, study = self.cases, self.cases.cohort.study
        case = cases.open(place, self._outcome(outcome))
        shap = attributions.shap_values(case, study.seed)
        gradients = attributions.integrated_gradients(case)
        attention, matrix = attributions.attention(case), attributions.modality_attention(case)
        weights = matrix.mean(axis=0).repeat([len(own.parts) for own in case.dissections.values()])
        figures = np.array([shap.values, gradients.values, attention.by_part * weights])
        names, values = [part.name for part in case.parts], self.values(place.record)
        ids, known = cases.cohort.ids.iloc[place.record], cases.variables
        return Explanation(
            simulated=study.simulated,
            task=cases.task,
            outcome=case.outcome.words,
            unit=case.outcome.unit,
            background={name: cases.background_size(name) for name in case.dissections},
            patient_id=ids["patient_id"],
            record_id=ids.get("record_id") or None,
            item=cases.item_names(place.record)[place.item] if cases.asked_of else None,
            prediction=case.prediction,
            probability=case.outcome.probability(case.prediction),
            threshold=case.outcome.threshold,
            base=shap.base,
            record_base=None if cases.asked_of else attributions.record_base(case),
            shap=dict(zip(names, shap.values, strict=True)),
            integrated_gradients_base=gradients.base,
            integrated_gradients=dict(zip(names, gradients.values, strict=True)),
            attention=dict(zip(names, attention.by_part, strict=True)),
            modality_attention={
                name: dict(zip(case.dissections, row, strict=True))
                for name, row in zip(case.dissections, matrix, strict=True)
            },
            parts={
                part.name: Described(modality=name, title=part.title, value=part.value)
                for name, own in case.dissections.items()
                for part in own.parts
            },
            reasons=reasons(case, cases.asked_of, figures),
            counterfactuals=self.counterfactuals(place, case),
            values={name: known[name].cell(value) for name, value in values.items()},
            missing=[
                *(name for name, value in values.items() if np.isnan(value)),
                *(
                    name
                    for name in cases.description.inputs[cases.task]
                    if name not in case.dissections
                ),
            ],
            cautions={
                n: text for own in case.dissections.values() for n, text in own.cautions().items()
            },
            pictures={
                name: Picture(
                    integrated_gradients=_cells(found),
                    attention=_cells(attention.maps[name]),
                    gap=gradients.credit.gaps[name],
                )
                for name, found in gradients.credit.maps.items()
            },
            timelines=timelines(case, study.seed),
        )

    @network_in_use()
    def counterfactuals(self, place: Place, case: Case) -> list[Counterfactual]:
        """Only those that still cross when their cells are read back and predicted afresh."""
        outcome, known, found = case.outcome, self.cases.variables, []
        for change in find_changes(case, self._whole_numbers):
            cells = {name: known[name].cell(value) for name, value in change.items()}
            score = outcome.of_case(self.what_if(place, cells))
            boundary = outcome.boundary or 0.0
            if (score >= boundary) != (case.prediction >= boundary):
                found.append(Counterfactual(changes=cells, probability=outcome.probability(score)))
        return found

    def values(self, record: int) -> dict[str, float]:
        """Of the features that the task sees, as the cohort holds them."""
        inputs = self.cases.cohort.inputs
        return {
            n: inputs["clinical"][record, own.position] for n, own in self.cases.variables.items()
        }

    @cached_property
    def _whole_numbers(self) -> set[str]:
        """The features that this hospital records without decimals, such as counts and codes."""
        found = set()
        for name, own in self.cases.variables.items():
            column = own.to_local(self.cases.cohort.inputs["clinical"][:, own.position])
            known = column[~np.isnan(column)]
            if len(known) >= LEAST_PATIENTS and np.allclose(known, known.round()):
                found.add(name)
        return found

    def _outcome(self, name: object) -> Outcome | None:
        return None if name is None else self.cases.outcomes.named(name)


def _cells(pixels: Array) -> list[list[float]]:
    side = len(pixels) // MAP_CELL
    sums = pixels.reshape(side, MAP_CELL, side, MAP_CELL).sum(axis=(1, 3), dtype=float)
    rows: list[list[float]] = sums.round(7).tolist()
    return rows
