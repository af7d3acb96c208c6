"""The total weight of a round's sites, which lets an update use the whole 32-bit ring."""

from dataclasses import dataclass, replace

from pydantic import BaseModel

from fedmedi.secure_sum.fixed_point import TotalWeight, decode_weights, weight_sizes
from fedmedi_server.grid_sum import GridSum, Topic
from fedmedi_server.members import Members


@dataclass(frozen=True)
class Weighing:
    sites: dict[str, tuple[str, ...]]
    """With the blocks that each holds."""
    totals: dict[str, TotalWeight]

    @classmethod
    def of(cls, members: Members, update: Topic, sites: list[str]) -> "Weighing":
        topic = replace(update, purpose="weights", blocks=weight_sizes(update.blocks), payload={})
        grid_sum = GridSum(members, topic, sites)
        totals = decode_weights(grid_sum.run())
        return cls(grid_sum.holdings, totals)

    def serves(self, sample: list[str]) -> bool:
        """Whether these totals are sure to give a precise mean for a sample, with no new sum."""
        left_out = len(self.sites) - len(sample)
        return set(sample) <= set(self.sites) and all(
            total.is_precise_without(left_out, len(sample)) for total in self.totals.values()
        )

    def applied_to(self, update: Topic) -> Topic:
        return replace(update, total_weights={n: own.total for n, own in self.totals.items()})


class Census(BaseModel):
    """What earlier sums told of the sites."""

    everyone: Weighing | None = None
    holdings: dict[str, tuple[str, ...]] = {}
