"""A prediction split by visit and code: exactly for RETAIN, and by expected gradients for any."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fedmedi.explanations.case import Case
from fedmedi.explanations.results import Timeline, Visit
from fedmedi.modalities.visits.dissection import VisitsDissection, code_title
from fedmedi.modalities.visits.encoder import Retain, VisitsEncoder
from fedmedi.models.encoder import Tokens

SAMPLES = 1000
ABSENT_CODES = 20


def timelines(case: Case, seed: int) -> dict[str, Timeline]:
    """By method, the exact one first."""
    history = case.dissections.get("visits")
    if not isinstance(history, VisitsDissection):
        return {}
    encoder, found = history.subject.encoder, {}
    assert isinstance(encoder, VisitsEncoder)
    # Under a softmax, one class's log-odds are not linear in the context.
    if isinstance(encoder, Retain) and not case.outcome.against:
        found["retain"] = _retain(case, history, encoder)
    return found | {"expected_gradients": _expected_gradients(case, history, encoder, seed)}


def by_part(timeline: Timeline) -> dict[str, float]:
    """Each present code's sum over the visits, under its name as a part."""
    totals: dict[str, float] = {}
    for visit in timeline.visits:
        for code, value in visit.contributions.items():
            totals[f"visits {code}"] = totals.get(f"visits {code}", 0.0) + value
    return totals


def _retain(case: Case, history: VisitsDissection, encoder: Retain) -> Timeline:
    inputs = history.subject.inputs
    alpha, beta = encoder.attention(*encoder.visits(inputs))
    with torch.enable_grad():
        context = inputs.new_zeros(1, encoder.width, requires_grad=True)
        base = _score(case, context)
        [slope] = torch.autograd.grad(base, context)
    effects = (alpha * beta * slope)[0] @ encoder.embedding[: len(history.codes)].T
    return _timeline(history, float(base.detach()), inputs[0, :, 1:] * effects, 0.0)


def _expected_gradients(
    case: Case, history: VisitsDissection, encoder: VisitsEncoder, seed: int
) -> Timeline:
    """Each sample is a point between another history and this one, lined up at their last visits.

    Visits are linear in their codes, so the way runs through their embeddings.
    """
    others = history.neutral if history.subject.background is None else history.subject.background
    length = max(others.shape[1], history.subject.inputs.shape[1])
    own, others = (
        pad(one, (0, 0, 0, length - one.shape[1])) for one in (history.subject.inputs, others)
    )
    ends, starts = (torch.cat(encoder.visits(one), dim=-1) for one in (own, others))
    count = len(others) * max(1, SAMPLES // len(others))
    along = own.new_tensor((np.random.default_rng(seed).permutation(count) + 0.5) / count)
    slopes = torch.zeros_like(starts)

    def score(points: Tensor) -> Tensor:
        return _score(case, encoder.read(points[..., :-1], points[..., -1:]))

    for samples in torch.arange(count, device=own.device).split(case.batch):
        other = samples % len(others)
        with torch.enable_grad():
            points = starts[other].lerp(ends, along[samples, None, None]).requires_grad_()
            slopes.index_add_(0, other, torch.autograd.grad(score(points).sum(), points)[0] / count)
    embedding = encoder.embedding[: len(history.codes)]
    theirs = torch.einsum("ojk,ojw->jkw", others[..., 1:], slopes[..., :-1])
    effects = own[0, :, 1:] * (slopes[..., :-1].sum(0) @ embedding.T) - (theirs * embedding).sum(-1)
    base = torch.cat([score(some) for some in starts.split(case.batch)]).mean()
    return _timeline(
        history, float(base), effects, float(((ends - starts) * slopes)[..., -1].sum())
    )


def _score(case: Case, contexts: Tensor) -> Tensor:
    values = contexts[:, None, None].expand(-1, len(case.view_of_row["visits"]), -1, -1)
    return case.score({"visits": Tokens(values, torch.ones_like(values[..., 0], dtype=torch.bool))})


def _timeline(history: VisitsDissection, base: float, effects: Tensor, length: float) -> Timeline:
    """`effects` is [visits, codes], the latest first, and may have more visits than the history."""
    values, has = effects.double().cpu().numpy(), np.zeros(effects.shape, dtype=bool)
    has[: len(history.months)] = history.subject.inputs[0, :, 1:].cpu().numpy() > 0
    lacking = np.where(has, 0, values).sum(axis=0)
    shown = [k for k in np.argsort(-abs(lacking), kind="stable")[:ABSENT_CODES] if lacking[k]]
    codes, study = history.codes, history.subject.preparation.study
    named = sorted({*np.flatnonzero(has.any(axis=0)), *shown})
    visits = [
        Visit(month=str(month), contributions={codes[k]: own[k] for k in np.flatnonzero(there)})
        for month, own, there in zip(history.months, values, has, strict=False)
    ]
    return Timeline(
        base=base,
        visits=visits[::-1],
        rest=lacking.sum() + length,
        absent={codes[k]: lacking[k] for k in shown},
        titles={codes[k]: code_title(study, codes[k]) for k in named},
    )
