"""How close rebuilt inputs come to patients."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedmedi.arrays import Array

SHUFFLES = 199


def matched(errors: Array) -> tuple[Array, Array]:
    """Each guess gets a patient of its own, in the way that flatters the attacker most."""
    guesses, patients = linear_sum_assignment(errors)
    return guesses, patients


def matched_error(errors: Array) -> float:
    return float(errors[matched(errors)].mean())


def closer_than_chance(to_members: Array, to_strangers: Array) -> float:
    """A permutation test's p-value. Among many patients, any plausible guess is close to one."""
    both, random = np.hstack([to_members, to_strangers]), np.random.default_rng(0)
    count, found = to_members.shape[1], matched_error(to_members)
    draws = (random.choice(both.shape[1], count, replace=False) for _ in range(SHUFFLES))
    return (1 + sum(matched_error(both[:, own]) <= found for own in draws)) / (1 + SHUFFLES)


def picture_likeness(guesses: Array, truths: Array) -> tuple[float, float]:
    """The mean SSIM, and the mean PSNR in dB, which stops at 100."""
    from skimage.metrics import structural_similarity

    pairs = zip(guesses.astype(np.float32), truths, strict=True)
    ssim = [structural_similarity(*own, channel_axis=-1, data_range=1) for own in pairs]
    squares = ((guesses - truths) ** 2).mean(axis=(1, 2, 3)).clip(min=1e-10)
    return float(np.mean(ssim)), float(-10 * np.log10(squares).mean())
