"""SHAP, Integrated Gradients and attention for a case, part by part."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.explanations import background
from fedmedi.explanations.case import Case
from fedmedi.explanations.engines import mean_gradients, shapley_values
from fedmedi.modalities.dissection import Credit
from fedmedi.models.attention import recorded_attention
from fedmedi.models.encoder import Tokens

STEPS = 100


@dataclass(frozen=True)
class Attribution:
    base: float
    credit: Credit

    @property
    def values(self) -> Array:
        return self.credit.by_part


def background_rows(case: Case) -> int:
    """A small background is gone through several times, each of its patients equally often."""
    largest = max(len(own.others) for own in case.dissections.values())
    return largest * (background.SIZE // largest)


def shap_values(case: Case, seed: int) -> Attribution:
    """Each background patient is a game of its own, which meets the parts in its own order."""
    others, parts = np.arange(background_rows(case)), len(case.parts)
    seat_of = np.random.default_rng(seed).random((len(others), parts)).argsort(axis=1)

    def game(coalitions: Array) -> Array:
        kept = coalitions[:, seat_of].transpose(1, 0, 2).reshape(-1, parts)
        return case.score_keeping(kept, others.repeat(len(coalitions))).reshape(len(others), -1).T

    by_seat = shapley_values(game, parts, seed)
    return Attribution(shap_base(case), Credit(by_seat[seat_of, others[:, None]].mean(axis=0)))


def shap_base(case: Case) -> float:
    others = np.arange(background_rows(case))
    return float(case.score_keeping(np.zeros((len(others), len(case.parts)), bool), others).mean())


def record_base(case: Case) -> float | None:
    """The base with the clinical record alone. Having other data at all can mean much."""
    record = case.dissections.get("clinical")
    if record is None or len(case.dissections) == 1:
        return None
    return shap_base(replace(case, dissections={"clinical": record}))


def integrated_gradients(case: Case) -> Attribution:
    dissections = case.dissections.values()

    def score(*embedded: Tensor) -> Tensor:
        given = zip(case.dissections, embedded, strict=True)
        return case.score({name: case.encode(name, own) for name, own in given})

    ends, starts = [own.own for own in dissections], [own.neutral for own in dissections]
    gradients = mean_gradients(score, ends, starts, STEPS, max(1, case.batch // 4))
    credits = [own.credit(gradient) for own, gradient in zip(dissections, gradients, strict=True)]
    return Attribution(float(score(*(own[None] for own in starts))), _joined(credits))


def attention(case: Case) -> Credit:
    """Each modality's parts add up to one."""
    return _joined([own.attention() for own in case.dissections.values()])


def modality_attention(case: Case) -> Array:
    """[asking, asked] in the fusion. Rows add up to one. A term attends to itself alone."""
    fusion, matrix = case.network.fusion(case.task), np.eye(len(case.dissections))
    rows = {name: Tokens(own.values[0], own.present[0]) for name, own in case.own_tokens.items()}
    if tokens := fusion.attending(rows):
        with recorded_attention(fusion) as layers:
            fusion(rows)
        shares = np.mean([own.cpu().numpy() for own in layers], axis=0)
        present = np.concatenate([own.present.cpu().numpy() for own in tokens.values()], axis=1)
        attends = np.isin(list(rows), list(tokens))
        owner = matrix[attends].repeat([own.present.shape[1] for own in tokens.values()], axis=0)
        matrix = owner.T @ (shares * present[..., None]).sum(axis=0) @ owner + np.diag(~attends)
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _joined(credits: list[Credit]) -> Credit:
    return Credit(
        np.concatenate([own.by_part for own in credits]),
        {name: found for own in credits for name, found in own.maps.items()},
        {name: gap for own in credits for name, gap in own.gaps.items()},
    )
