"""The sums that a study asks of its sites, tried again when one is abandoned."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fedmedi.arrays import Blocks
from fedmedi.dialogue import HeldOut, Payload, Purpose
from fedmedi.errors import FedMediError, listing
from fedmedi.secure_sum.messages import MAX_PARTICIPANTS, Abandoned, in_enough_company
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
        members = self.members
        return members.wait_for(members.study.federation.min_sites, members.rejoin_seconds)

    def total(self, topic: Topic) -> Blocks:
        """A sum over every connected site."""
        survivors: list[str] = []

        def attempt(number: int) -> Blocks:
            sites = self._earlier_set() if number else []
            sites = sites or self.still_here(survivors) or self.quorum()[:MAX_PARTICIPANTS]
            grid_sum = GridSum(self.members, topic, sites)
            try:
                return grid_sum.run()
            finally:
                survivors[:] = grid_sum.survivors if grid_sum.survivors != sites else []

        return self.persist(f"the {topic.purpose} sum", attempt)

    def still_here(self, names: list[str]) -> list[str]:
        """Those of these that can be asked, if enough. Among them a thin block is withheld."""
        sites = in_enough_company(self.members.demands(set(self.quorum()).intersection(names)))
        return sites if len(sites) >= self.members.study.federation.min_sites else []

    def _earlier_set(self) -> list[str]:
        """An input that was summed before an interruption is released for the same sites only."""
        earlier = self.members.earlier_set
        if absent := self.members.await_return(earlier):
            raise GaveUp(f"a sum that was begun with {listing(absent)} needs them back")
        return earlier

    def persist(self, what: str, attempt: Callable[[int], T]) -> T:
        for number in range(ATTEMPTS):
            try:
                return attempt(number)
            except Abandoned as reason:
                last = str(reason)
                self.members.events.emit("abandoned", f"Abandoned {what}: {last}", reason=last)
                time.sleep(RETRY_PAUSE_SECONDS * number)
        raise GaveUp(f"{what} failed {ATTEMPTS} times ({last}); the log gives each site's reason")
