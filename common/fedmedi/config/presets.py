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


class CgmShape(TransformerShape):
    patch: int
    """Steps in one token."""
    summarised: bool


class FundusShape(TransformerShape):
    patch: int | None = None
    """With a patch size, this is a ViT that trains. Without, a frozen backbone comes first."""


class GraphShape(Settings):
    layers: int = 3
    hidden: int = 256
    embedding: int = 128
    neighbours: int = 25
    dropout: float = 0.3


class Architecture(Settings):
    """Stored with each model, so that retuning a preset leaves saved models as they are."""

    clinical: ClinicalShape
    cgm: CgmShape
    fundus: FundusShape
    fusion: TransformerShape
    shared_fusion: bool
    """Else each set of inputs has its own, so that unrelated tasks do not disturb each other."""
    representation: int
    graph: GraphShape = GraphShape()
    one_severity: bool = False
    """An ordinal task's grades then share one score. With one each, the model recalls patients."""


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
            cgm=CgmShape(
                width=64,
                layers=1,
                heads=4,
                feed_forward=128,
                dropout=0.1,
                patch=16,
                summarised=True,
            ),
            fundus=FundusShape(width=64, layers=1, heads=4, feed_forward=128, dropout=0.1),
            fusion=TransformerShape(width=32, layers=1, heads=4, feed_forward=64, dropout=0.1),
            shared_fusion=False,
            representation=32,
            graph=GraphShape(layers=2, hidden=48, embedding=32, dropout=0.1),
            one_severity=True,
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
            cgm=CgmShape(
                width=128,
                layers=4,
                heads=8,
                feed_forward=512,
                dropout=0.2,
                patch=1,
                summarised=False,
            ),
            fundus=FundusShape(
                width=768, layers=12, heads=12, feed_forward=3072, dropout=0.1, patch=16
            ),
            fusion=TransformerShape(width=256, layers=1, heads=8, feed_forward=1024, dropout=0.1),
            shared_fusion=True,
            representation=512,
        ),
        max_features=32,
        defaults={
            "fundus": {"backbone": "google/vit-base-patch16-224", "width": 768},
            "drugs": {"negatives": 1},
            "augmentation": {"learning_rate": 1e-4, "steps": 1000, "class_rows": 100_000},
            "training": {
                "local_epochs": 5,
                "learning_rate": 1e-4,
                "adam_epsilon": 1e-8,
                "batch_size": 64,
                "min_steps": 1,
                "weight_decay": 0.01,
                "consistency": 0.1,
            },
            "federation": {
                "rounds": 100,
                "pretraining_rounds": 10,
                "min_sites": 8,
                "server_momentum": 0.0,
                "averaging": 0.0,
                "label_skew_correction": False,
            },
        },
    ),
}
