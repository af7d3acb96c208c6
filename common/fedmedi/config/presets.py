"""The two presets: the shapes of the network, and the study settings that each implies."""

from dataclasses import dataclass
from typing import Any, Literal

from fedmedi.config.settings import Settings

Tables = dict[str, dict[str, Any]]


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


class StreamShape(TransformerShape):
    """Labs and notes, each as a run of steps over the window."""

    stride: int
    """Hours in one step."""
    clocks: int
    clock_size: int
    """So many Time2Vec embeddings, each of this size."""
    scaling: Literal["rank", "z-score"]
    bends: tuple[float, ...]
    """Where a variable's effect may change its slope, in scaled units."""
    sink: bool
    """Attention may go to no observation. Else a lone one is read alike at whatever time."""
    pooled: bool
    """Hand on the mean of the steps beside the last."""


class VisitShape(Settings):
    width: int
    dropout: float
    gru_layers: int
    both_ways: bool
    """RETAIN also reads forwards, so that two codes that act together share the credit."""


COMPACT_STREAMS = StreamShape(
    width=32,
    layers=1,
    heads=2,
    feed_forward=64,
    dropout=0.3,
    stride=4,
    clocks=2,
    clock_size=16,
    scaling="rank",
    bends=(-1.0, 0.0, 1.0),
    sink=True,
    pooled=True,
)
COMPACT_VISITS = VisitShape(width=32, dropout=0.1, gru_layers=1, both_ways=True)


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
    streams: StreamShape = COMPACT_STREAMS
    visits: VisitShape = COMPACT_VISITS


@dataclass(frozen=True)
class Preset:
    architecture: Architecture
    max_features: int
    defaults: Tables
    by_input: dict[str, Tables]
    """For a study that has this input. They come before `defaults`."""


_PAPER_STAYS: Tables = {
    "training": {"local_epochs": 1, "learning_rate": 4e-4, "batch_size": 32, "consistency": 0.0},
    "federation": {"pretraining_rounds": 0},
}
_PAPER_NOTES = {
    "encoder": "yikuan8/Clinical-Longformer",
    "width": 768,
    "tokens": 1024,
    "tuning_rounds": 3,
}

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
        by_input={"notes": {"notes": {}}, "visits": {"visits": {}}},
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
            streams=StreamShape(
                width=128,
                layers=3,
                heads=8,
                feed_forward=512,
                dropout=0.1,
                stride=1,
                clocks=8,
                clock_size=64,
                scaling="z-score",
                bends=(),
                sink=False,
                pooled=False,
            ),
            visits=VisitShape(width=128, dropout=0.2, gru_layers=2, both_ways=False),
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
        by_input={
            "labs": _PAPER_STAYS,
            "notes": _PAPER_STAYS | {"notes": _PAPER_NOTES},
            "visits": {"visits": {}},
        },
    ),
}
