import numpy as np
import pytest

from fedmedi.augmentation.rows import Rows
from fedmedi.config.feature import Feature

FEATURES = {
    "bmi": Feature(range=(10, 100)),
    "waist": Feature(),
    "visits": Feature(range=(0, 50)),
    "angina": Feature(kind="category", values=("no", "yes")),
    "infarct": Feature(kind="category", values=("no", "yes")),
    "smoking": Feature(kind="category", values=("never", "former", "current", "unused")),
}


@pytest.fixture(scope="session")
def population():
    """Draws patients with a tie between numbers, one between categories, and missing values."""

    def draw(count, seed):
        random = np.random.default_rng(seed)
        classes = (random.random(count) < 0.3).astype(int)
        bmi = 18 + random.gamma(4, 2, count) + 4 * classes
        waist = np.where(random.random(count) < 0.2, np.nan, 3 * bmi + random.normal(0, 6, count))
        angina = random.random(count) < 0.1 + 0.2 * classes
        infarct = random.random(count) < np.where(angina, 0.7, 0.05)
        smoking = random.choice([0, 1, 2, np.nan], count, p=[0.5, 0.25, 0.15, 0.1])
        columns = [
            bmi.round(1),
            waist.round(1),
            random.poisson(0.7, count),
            angina,
            infarct,
            smoking,
        ]
        return Rows(FEATURES, np.column_stack(columns), classes, np.arange(count))

    return draw
