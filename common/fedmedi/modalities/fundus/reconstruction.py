"""Guessed photographs: pixels for the ViT that trains, and else the frozen backbone's features."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.cache import Cache
from fedmedi.modalities.fundus.encoder import SIDE, FeatureEncoder, VitEncoder
from fedmedi.modalities.fundus.features import TOKENS
from fedmedi.modalities.fundus.photo import RECIPE
from fedmedi.modalities.reconstruction import Reconstruction

RIDGE = 1.0


class _Photographs(Reconstruction):
    def errors(self, guesses: Array, truths: Array) -> Array:
        """The root mean square, of z-scores or of pixels in [0, 1]."""
        flat = [own.reshape(len(own), -1) for own in (guesses, truths)]
        return np.asarray(cdist(*flat) / np.sqrt(flat[0].shape[1]))

    def pictures(self, values: Array, keys: Array) -> Array:
        photos, cache = [p for own in values for p in own if p.is_gradable], Cache.named(RECIPE)
        return np.array([photos[key].pixels(cache) for key in keys], dtype=np.float32) / 255


class FeatureReconstruction(_Photographs):
    @property
    def shape(self) -> tuple[int, ...]:
        return (TOKENS, self.preparation.study.fundus.width)

    def embedded(self, draft: Tensor) -> Tensor:
        return draft

    def inputs(self, draft: Tensor) -> Array:
        return draft.cpu().numpy()

    def solved(self, gradient: dict[Tensor, Tensor]) -> Array:
        """A projection's gradient is its input times its token's, which the identities give."""
        encoder = cast(FeatureEncoder, self.encoder)
        by_token = (gradient[encoder.identity][:1] + gradient[encoder.identity][1:]).double()
        along = torch.einsum("tfw,tw->tf", gradient[encoder.projection].double(), by_token)
        squares = by_token.square().sum(dim=1, keepdim=True).clamp(min=1e-300)
        return self.inputs((along / squares / encoder.scale)[None].float())

    def painter(self, known: Array, pictures: Array) -> Callable[[Array], Array]:
        """A ridge regression, since pooled features are too few to determine the pixels."""
        centre, mean = known.mean(axis=0), pictures.mean(axis=0)
        rows = (known - centre).reshape(len(known), -1)
        gram = rows @ rows.T + RIDGE * rows.shape[1] * np.eye(len(rows), dtype=np.float32)

        def paint(inputs: Array) -> Array:
            weights = np.linalg.solve(gram, rows @ (inputs - centre).reshape(len(inputs), -1).T).T
            weights -= weights.mean(axis=1, keepdims=True)
            return np.asarray(mean + np.tensordot(weights.astype(np.float32), pictures, 1)).clip(
                0, 1
            )

        return paint


class PixelReconstruction(_Photographs):
    guesses = 1
    most_patients = 8

    @property
    def shape(self) -> tuple[int, ...]:
        return (SIDE, SIDE, 3)

    def embedded(self, draft: Tensor) -> Tensor:
        return self.encoder.embed(draft.sigmoid(), self.task)

    def inputs(self, draft: Tensor) -> Array:
        return draft.sigmoid().cpu().numpy()

    def solved(self, gradient: dict[Tensor, Tensor]) -> Array:
        """The weights' gradient is the positions' gradient times the patches (Lu et al., 2022)."""
        vit = cast(VitEncoder, self.encoder)
        by_position = gradient[vit.positions][0, 1:].double().cpu()
        by_weight = gradient[vit.patches.weight].flatten(1).double().cpu()
        patches = torch.linalg.lstsq(by_position.T, by_weight, driver="gelsd").solution
        size = vit.patches.kernel_size[0]
        image = torch.nn.functional.fold(patches.T, (SIDE, SIDE), size, stride=size)
        return ((image.permute(1, 2, 0)[None] + 1) / 2).clamp(0, 1).float().numpy()
