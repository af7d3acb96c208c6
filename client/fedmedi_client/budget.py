"""A site's privacy budget: so many rounds, and one release of each other kind.

What is spent is on disk before anything leaves, so a crash can waste budget but not regain it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import safetensors.numpy

from fedmedi.arrays import Blocks
from fedmedi.config.study import Study
from fedmedi.dialogue import HeldOut
from fedmedi.secure_sum.messages import Refused
from fedmedi_client.memory import Memory


@dataclass(frozen=True)
class Budget:
    study: Study
    memory: Memory

    @property
    def is_of_another_study(self) -> bool:
        return self.memory.recall("budget: study") not in (None, self.study.digest())

    def bind(self, held_out: HeldOut) -> None:
        """Else a server could make one patient pay both for training and for being held out."""
        for name, value in {"study": self.study.digest(), "split": repr(held_out).encode()}.items():
            self.memory.claim(f"budget: {name}", value)
            if self.memory.recall(f"budget: {name}") != value:
                raise Refused(f"this site's privacy budget was begun with another {name}")

    @property
    def rounds_left(self) -> int:
        rounds = range(self.study.federation.rounds)
        return sum(self.memory.recall(f"budget: round {own}") is None for own in rounds)

    def spend_round(self) -> None:
        """A round that is tried again is paid for again."""
        rounds = range(
            self.study.federation.rounds - self.rounds_left, self.study.federation.rounds
        )
        if not any(self.memory.claim(f"budget: round {own}", b"") for own in rounds):
            raise Refused("this site's privacy budget is spent")

    def allows(self, kind: str, about: bytes) -> bool:
        return self.memory.recall(f"budget: {kind}") in (None, about)

    def release(self, kind: str, about: bytes, noisy: Callable[[], Blocks]) -> Blocks:
        """Asked again about the same, it gives the same noise, which tells nothing new."""
        self.memory.claim(f"budget: {kind}", about)
        if not self.allows(kind, about):
            raise Refused(f"this site's privacy budget for the {kind} is spent")
        if self.memory.recall(name := f"noisy: {kind}") is None:
            self.memory.claim(name, safetensors.numpy.save(noisy()))
        return safetensors.numpy.load(self.memory.recall(name) or b"")
