"""Which faults there are."""

import itertools
import random
from dataclasses import dataclass

ROUNDS, SITES = 4, 5
STAGES = ("advertise", "share", "upload", "confirm", "release")
SAVES = {
    "server": ("in checkpoint", "after checkpoint", "in metrics", "in model", "in report"),
    "site": ("in ledger", "in model"),
}


@dataclass(frozen=True)
class Fault:
    victim: str
    action: str
    """kill, freeze, cut (connections are reset), silence (packets vanish), full disk or nan."""
    stage: str
    purpose: str = "update"
    round: int = 0
    after: bool = False
    """Whether the stage's work is done by then."""
    returns: bool = True

    def __str__(self):
        moment = (
            f"{'after' if self.after else 'at'} {self.stage}"
            if " " not in self.stage
            else self.stage
        )
        of = f" of {self.purpose} {self.round}" if self.stage in STAGES else ""
        return f"{self.victim}: {self.action} {moment}{of}{'' if self.returns else ', for good'}"


def seeded(seed):
    """Every stage and save for both victims. The seed picks the sum, the round and the side."""
    draw, faults = random.Random(seed), []

    def in_a_sum(victim, action, stage, purposes):
        purpose = draw.choice(purposes)
        number = draw.randint(1, ROUNDS) if purpose in ("update", "comparison") else 0
        number = 1 if purpose == "weights" else number
        returns = victim == "server" or action != "kill" or draw.random() < 0.5
        return Fault(victim, action, stage, purpose, number, draw.random() < 0.5, returns)

    others = ["statistics", "weights", "comparison", "validation", "test"]
    for victim, action in itertools.product(("site", "server"), ("kill", "freeze")):
        for stage, purposes in itertools.product(STAGES, (["update"], others)):
            faults.append(in_a_sum(victim, action, stage, purposes))
        for stage in ("enrol", "finish", *SAVES[victim]):
            faults.append(Fault(victim, action, stage, round=draw.randint(1, ROUNDS)))
    for victim, action in itertools.product(("site", "server"), ("cut", "silence", "full disk")):
        for purposes in (["update"], others):
            faults.append(in_a_sum(victim, action, draw.choice(STAGES), purposes))
    faults += [Fault("site", "nan", "upload", round=number) for number in (1, ROUNDS)]
    return faults
