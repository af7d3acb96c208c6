"""What each of the two encoders takes, and the statistics that scale it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydantic import BaseModel, JsonValue
from torch import Tensor

from fedmedi.arrays import Array, Blocks
from fedmedi.cache import Cache
from fedmedi.config.presets import FundusShape
from fedmedi.config.study import Fundus
from fedmedi.errors import InputError
from fedmedi.modalities.base import Fetch, Preparation
from fedmedi.modalities.fundus.backbone import OVERRIDE, Backbone
from fedmedi.modalities.fundus.encoder import SIDE, FeatureEncoder, VitEncoder
from fedmedi.modalities.fundus.features import TOKENS, Extractor, features
from fedmedi.modalities.fundus.photo import RECIPE, Photo
from fedmedi.models.attention import received_attention, recorded_attention
from fedmedi.models.encoder import Encoder
from fedmedi.pretrained import (
    MARK_BYTES,
    MARK_SIZE,
    agreed_mark,
    mark_moments,
    moments,
    standardisation,
)

# Only explanations keep the backbone in memory.
_extractor = lru_cache(maxsize=1)(Extractor)


@dataclass(frozen=True)
class Sight:
    """The way from pixels, [rows, 224, 224, 3] in [0, 1], to what the encoder mixes."""

    see: Callable[[Tensor], Tensor]
    attention: Callable[[Tensor], Tensor]
    """[rows, patches]"""
    neutral: Tensor
    """What it sees at the zero of its normalised input."""


@dataclass(frozen=True)
class Inputs(ABC):
    """The photographs here are all gradable."""

    settings: Fundus
    shape: FundusShape

    def warm(self, photos: list[Photo]) -> None:  # noqa: B027
        pass

    def count_sizes(self) -> dict[str, int]:
        return {"images": 1}

    def count(self, photos: list[Photo]) -> Blocks:
        return {"images": np.array([len(photos)])}

    def fit(self, totals: Blocks) -> JsonValue:
        return {}

    @abstractmethod
    def fetcher(self, photos: list[Photo], preparation: Preparation) -> Fetch: ...

    @abstractmethod
    def encoder(self) -> Encoder: ...

    @abstractmethod
    def sight(self, encoder: Encoder, preparation: Preparation) -> Sight: ...


class PixelInputs(Inputs):
    def fetcher(self, photos: list[Photo], preparation: Preparation) -> Fetch:
        from fedmedi.modalities.fundus.pixels import augment

        def fetch(keys: Array, random: np.random.Generator | None) -> Array:
            cache = Cache.named(RECIPE)
            batch = [photos[key].pixels(cache) for key in keys]
            shown = [augment(own, random) for own in batch] if random else batch
            return np.array(shown, dtype=np.float32) / 255

        return fetch

    def encoder(self) -> Encoder:
        return VitEncoder(self.settings, self.shape, self.shape.patch or 0)

    def sight(self, encoder: Encoder, preparation: Preparation) -> Sight:
        def see(pixels: Tensor) -> Tensor:
            return encoder.embed(pixels, "")

        def attention(pixels: Tensor) -> Tensor:
            with recorded_attention(encoder) as layers:
                see(pixels)
            return received_attention(layers[-1:])[:, 1:]

        grey = next(encoder.parameters()).new_full((1, SIDE, SIDE, 3), 0.5)
        return Sight(see, attention, see(grey))


class FeatureScaling(BaseModel):
    backbone: str
    """The start of the hash of the backbone that the sites used."""
    mean: list[float]
    sd: list[float]

    def arrays(self) -> list[Array]:
        return [np.array(own, np.float32).reshape(TOKENS, -1) for own in (self.mean, self.sd)]


class FrozenInputs(Inputs):
    def warm(self, photos: list[Photo]) -> None:
        features(photos, self.settings, self.settings.views)

    def count_sizes(self) -> dict[str, int]:
        return {"features": 1 + 2 * TOKENS * self.settings.width, "backbone": MARK_SIZE}

    def count(self, photos: list[Photo]) -> Blocks:
        plain = features(photos, self.settings, 1).reshape(len(photos), -1).astype(np.float32)
        return {"features": moments(plain), "backbone": self.mark_moments()}

    def mark_moments(self) -> Array:
        return mark_moments(self.mark())

    def fit(self, totals: Blocks) -> JsonValue:
        if not (mark := agreed_mark(totals["backbone"])):
            raise InputError(
                f"The sites have different copies of the backbone {self.settings.backbone!r}. "
                f"Give every site the same files, and set {OVERRIDE} to their folder."
            )
        mean, sd = standardisation(totals["features"])
        return FeatureScaling(backbone=mark, mean=mean, sd=sd).model_dump()

    def fetcher(self, photos: list[Photo], preparation: Preparation) -> Fetch:
        scaling = FeatureScaling.model_validate(preparation.fitted)
        if photos and self.mark().hex() != scaling.backbone:
            raise InputError(
                f"{Backbone.find(self.settings.backbone).folder}: is not the backbone that this "
                f"model was trained with. Set {OVERRIDE} to a copy of that one."
            )
        known = features(photos, self.settings, self.settings.views if preparation.training else 1)
        mean, sd = scaling.arrays()

        def fetch(keys: Array, random: np.random.Generator | None) -> Array:
            views = random.integers(known.shape[1], size=len(keys)) if random else 0
            return np.asarray((known[keys, views] - mean) / sd)

        return fetch

    def encoder(self) -> Encoder:
        return FeatureEncoder(self.settings, self.shape)

    def sight(self, encoder: Encoder, preparation: Preparation) -> Sight:
        extract = _extractor(Backbone.find(self.settings.backbone), self.settings.width)
        scaling = FeatureScaling.model_validate(preparation.fitted)
        mean, sd = map(next(encoder.parameters()).new_tensor, scaling.arrays())
        return Sight(
            lambda pixels: (extract(pixels).to(mean) - mean) / sd, extract.attention, 0 * mean[None]
        )

    def mark(self) -> bytes:
        return Backbone.find(self.settings.backbone).digest[:MARK_BYTES]
