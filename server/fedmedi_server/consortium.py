"""The sums that a study asks of its sites, tried again when one is abandoned."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fedmedi.arrays import Blocks
from fedmedi.dialogue import HeldOut, Payload, Purpose
from fedmedi.errors import FedMediError
from fedmedi.secure_sum.messages import MAX_PARTICIPANTS, Abandoned
from fedmedi.statistics import Statistics
from fedmedi_server.grid_sum import GridSum, Topic
from fedmedi_server.members import Members

ATTEMPTS = 5
RETRY_PAUSE_SECONDS = 0.25

T = TypeVar("T")


class GaveUp(FedMediError):
    pass


@dataclass(frozen=True)
class Consortium:
    members: Members
    layouts: dict[Purpose, dict[str, int]]
    held_out: HeldOut

    def topic(
        self, purpose: Purpose, round_: int, statistics: Statistics | None, payload: Payload
    ) -> Topic:
        encoded = statistics.model_dump_json().encode() if statistics else b""
        return Topic(purpose, self.layouts[purpose], round_, self.held_out, encoded, payload)

    def quorum(self) -> list[str]:
        federation = self.members.study.federation
        return self.members.wait_for(federation.min_sites, federation.rejoin_seconds)

    def total(self, topic: Topic) -> Blocks:
        """A sum over every connected site."""
        survivors: list[str] = []

        def attempt(_: int) -> Blocks:
            sites = self.retry_with(survivors) or self.quorum()[:MAX_PARTICIPANTS]
            grid_sum = GridSum(self.members, topic, sites)
            try:
                return grid_sum.run()
            finally:
                survivors[:] = grid_sum.survivors if grid_sum.survivors != sites else []

        return self.persist(f"the {topic.purpose} sum", attempt)

    def retry_with(self, survivors: list[str]) -> list[str]:
        """The survivors of an abandoned sum, if enough. Among them a thin block is withheld."""
        sites = [name for name in self.quorum() if name in survivors]
        return sites if len(sites) >= self.members.study.federation.min_sites else []

    def persist(self, what: str, attempt: Callable[[int], T]) -> T:
        for number in range(ATTEMPTS):
            try:
                return attempt(number)
            except Abandoned as reason:
                last = str(reason)
                self.members.events.emit("abandoned", f"Abandoned {what}: {last}", reason=last)
                time.sleep(RETRY_PAUSE_SECONDS * number)
        raise GaveUp(f"{what} failed {ATTEMPTS} times ({last}); the log gives each site's reason")
