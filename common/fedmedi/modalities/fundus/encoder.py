"""The retina's encoders: a small transformer over frozen features, or a whole ViT."""

import safetensors.torch
import torch
from torch import Tensor, nn

from fedmedi.config.presets import FundusShape
from fedmedi.config.study import Fundus
from fedmedi.errors import InputError
from fedmedi.modalities.fundus.backbone import WEIGHTS, Backbone
from fedmedi.modalities.fundus.features import TOKENS
from fedmedi.models.attention import Transformer
from fedmedi.models.encoder import Encoder, Tokens

SIDE = 224
FEATURE_DROPOUT = 0.5
TOKEN_DROPOUT = 0.4
VIT_EPSILON = 1e-12

# Our names in a block, and those of the hub's ViT checkpoints.
_VIT_NAMES = {
    "attention_norm": ["layernorm_before"],
    "query": ["attention.attention.query"],
    "key_value": ["attention.attention.key", "attention.attention.value"],
    "output": ["attention.output.dense"],
    "feed_forward.0": ["layernorm_after"],
    "feed_forward.1": ["intermediate.dense"],
    "feed_forward.3": ["output.dense"],
}


class FeatureEncoder(Encoder):
    """Inputs are [rows, TOKENS, the backbone's width], as z-scores."""

    def __init__(self, settings: Fundus, shape: FundusShape) -> None:
        super().__init__()
        self.width = shape.width
        self.dropout = nn.Sequential(nn.Dropout1d(TOKEN_DROPOUT), nn.Dropout(FEATURE_DROPOUT))
        self.scale = settings.width**-0.5
        self.projection = nn.Parameter(torch.randn(TOKENS, settings.width, shape.width) * 0.1)
        self.identity = nn.Parameter(torch.randn(1 + TOKENS, shape.width) * 0.5)
        self.layers = Transformer(shape)

    def mix(self, inputs: Tensor, task: str) -> Tokens:
        tokens = torch.einsum("rtf,tfw->rtw", self.dropout(inputs) * self.scale, self.projection)
        tokens = torch.cat([tokens.sum(dim=1, keepdim=True), tokens], dim=1) + self.identity
        return Tokens.all_present(self.layers(tokens, None, keep=1))


class VitEncoder(Encoder):
    """Inputs are [rows, 224, 224, 3] in [0, 1]."""

    inference_rows = 32

    def __init__(self, settings: Fundus, shape: FundusShape, patch: int) -> None:
        super().__init__()
        self.width, self._backbone = shape.width, settings.backbone
        self.patches = nn.Conv2d(3, shape.width, patch, stride=patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, shape.width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + (SIDE // patch) ** 2, shape.width))
        self.dropout = nn.Dropout(shape.dropout)
        self.layers = Transformer(shape, VIT_EPSILON)
        self.norm = nn.LayerNorm(shape.width, VIT_EPSILON)

    def embed(self, inputs: Tensor, task: str) -> Tensor:
        patches = self.patches(2 * inputs.permute(0, 3, 1, 2) - 1).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(inputs), -1, -1), patches], dim=1)
        seen: Tensor = self.norm(self.layers(self.dropout(tokens + self.positions), None))
        return seen

    def mix(self, embedded: Tensor, task: str) -> Tokens:
        return Tokens.all_present(embedded)

    def load_pretrained(self) -> None:
        backbone = Backbone.find(self._backbone)
        try:
            theirs = safetensors.torch.load_file(backbone.folder / WEIGHTS)
            self.load_state_dict(
                self._renamed({name.removeprefix("vit."): own for name, own in theirs.items()})
            )
        except (KeyError, RuntimeError, safetensors.SafetensorError):
            raise InputError(
                f"{backbone.folder}: is not a ViT of this preset's shape. "
                "Use google/vit-base-patch16-224, or a model tuned from it."
            ) from None
        # Whatever scaling it was trained with becomes part of its first layer.
        mean, sd = (torch.tensor(own)[:, None, None] for own in backbone.normalisation)
        with torch.no_grad():
            if self.patches.bias is not None:
                self.patches.bias += (self.patches.weight * (0.5 - mean) / sd).sum(dim=(1, 2, 3))
            self.patches.weight *= 0.5 / sd

    def _renamed(self, theirs: dict[str, Tensor]) -> dict[str, Tensor]:
        ours = {
            "class_token": theirs["embeddings.cls_token"],
            "positions": theirs["embeddings.position_embeddings"],
        }
        for kind in ("weight", "bias"):
            ours[f"patches.{kind}"] = theirs[f"embeddings.patch_embeddings.projection.{kind}"]
            ours[f"norm.{kind}"] = theirs[f"layernorm.{kind}"]
            for layer in range(len(self.layers)):
                for name, sources in _VIT_NAMES.items():
                    parts = [theirs[f"encoder.layer.{layer}.{own}.{kind}"] for own in sources]
                    ours[f"layers.{layer}.{name}.{kind}"] = torch.cat(parts)
        return ours
