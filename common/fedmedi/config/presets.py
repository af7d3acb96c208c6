"""The two presets: the shapes of the network, and the study settings that each implies."""

from dataclasses import dataclass
from typing import Any, Literal

from fedmedi.config.settings import Settings


class TransformerShape(Settings):
    width: int
    layers: int
    heads: int
    feed_forward: int
    dropout: float


class ClinicalShape(TransformerShape):
    scaling: Literal["rank", "min-max"]
    bins: int
    """Piecewise-linear pieces for each number, beside its scaled value."""
    summarised: bool
    """Hand on one summary token, not one for each feature. The cost is then linear in features."""


class Architecture(Settings):
    """Stored with each model, so that retuning a preset leaves saved models as they are."""

    clinical: ClinicalShape
    fusion: TransformerShape
    representation: int


@dataclass(frozen=True)
class Preset:
    architecture: Architecture
    max_features: int
    defaults: dict[str, dict[str, Any]]


PRESETS = {
    "compact": Preset(
        Architecture(
            clinical=ClinicalShape(
                width=32,
                layers=1,
                heads=4,
                feed_forward=64,
                dropout=0.1,
                scaling="rank",
                bins=8,
                summarised=True,
            ),
            fusion=TransformerShape(width=32, layers=1, heads=4, feed_forward=64, dropout=0.1),
            representation=32,
        ),
        max_features=1000,
        defaults={},
    ),
    "paper": Preset(
        Architecture(
            clinical=ClinicalShape(
                width=128,
                layers=4,
                heads=8,
                feed_forward=512,
                dropout=0.2,
                scaling="min-max",
                bins=0,
                summarised=False,
            ),
            fusion=TransformerShape(width=256, layers=1, heads=8, feed_forward=1024, dropout=0.1),
            representation=512,
        ),
        max_features=32,
        defaults={
            "training": {
                "local_epochs": 5,
                "learning_rate": 1e-4,
                "adam_epsilon": 1e-8,
                "batch_size": 64,
                "min_steps": 1,
                "weight_decay": 0.01,
            },
            "federation": {
                "rounds": 100,
                "min_sites": 8,
                "server_momentum": 0.0,
                "averaging": 0.0,
                "label_skew_correction": False,
            },
        },
    ),
}
