"""What an inversion attack needs from a kind of input: guesses that can be optimised and judged."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from fedmedi.arrays import Array
from fedmedi.modalities.base import Preparation
from fedmedi.models.encoder import Encoder


@dataclass(frozen=True)
class Reconstruction(ABC):
    """A *draft* is what the optimiser moves, [guesses, ...]. *Inputs* are as the encoder's."""

    preparation: Preparation
    encoder: Encoder
    task: str

    guesses = 16
    most_patients = 10**9
    """At one site of the attacked round."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one guess's draft, in which zero is neutral and one is a usual distance."""

    @abstractmethod
    def embedded(self, draft: Tensor) -> Tensor: ...

    @abstractmethod
    def inputs(self, draft: Tensor) -> Array: ...

    @abstractmethod
    def errors(self, guesses: Array, truths: Array) -> Array:
        """[guesses, truths]: the normalised error."""

    def average(self, inputs: Array) -> Array:
        """[1, ...]"""
        return inputs.mean(axis=0, keepdims=True)  # type: ignore[no-any-return]

    def solved(self, gradient: dict[Tensor, Tensor]) -> Array | None:
        """[1, ...]: the one input that matches a gradient best, where no search is needed."""
        return None

    def pictures(self, values: Array, keys: Array) -> Array | None:
        """[keys, height, width, 3] in [0, 1], if the inputs are pictures."""
        return None

    def painter(self, known: Array, pictures: Array) -> Callable[[Array], Array]:
        """From inputs to pictures, given examples of both that the attacker owns."""
        return lambda inputs: inputs
