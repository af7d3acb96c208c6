"""One secure sum, carried over a Flower `Grid`."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from flwr.app import Message

from fedmedi import dialogue
from fedmedi.arrays import Blocks
from fedmedi.dialogue import HeldOut, Opening, Payload, Purpose, Question, Step, pack, payload_of
from fedmedi.secure_sum.fixed_point import decode_mean, decode_totals
from fedmedi.secure_sum.messages import (
    Advert,
    Confirmation,
    Envelopes,
    Release,
    Request,
    least_threshold,
)
from fedmedi.secure_sum.server import ServerSum
from fedmedi_server.members import Members


@dataclass(frozen=True)
class Topic:
    """What the sites are asked to sum."""

    purpose: Purpose
    blocks: Mapping[str, int]
    round: int = 0
    held_out: HeldOut = ()
    statistics: bytes = b""
    payload: Payload = field(default_factory=dict)
    total_weights: Mapping[str, int] = field(default_factory=dict)


class GridSum:
    """`open` returns the messages that ask for uploads, and `close` takes the replies.

    Either raises `Abandoned` when the sum can have no result.
    """

    def __init__(self, members: Members, topic: Topic, participants: Sequence[str]) -> None:
        self._members, self._topic = members, topic
        self._question = Question(
            purpose=topic.purpose,
            round=topic.round,
            held_out=topic.held_out,
            statistics=dialogue.statistics_digest(topic.statistics),
            payload=dialogue.payload_digests(topic.payload),
            total_weights=dict(topic.total_weights),
        )
        request = Request(
            study=members.study.digest(),
            question=self._question.encode(),
            nonce=secrets.token_bytes(32),
            participants=tuple(sorted(participants)),
            threshold=least_threshold(len(participants)),
            ring_bits=self._question.ring_bits,
            blocks=dict(topic.blocks),
        )
        self._trust = members.credentials.trust()
        self._sum = ServerSum(request, self._trust)
        self._maskers: list[str] = []

    @property
    def survivors(self) -> list[str]:
        return sorted(self._sum.survivors)

    @property
    def holdings(self) -> dict[str, tuple[str, ...]]:
        return self._sum.holdings

    def open(self) -> list[Message]:
        ask, request = self._members.ask, self._sum.request
        self._members.begin_sum(self._topic.purpose, self._topic.round, request.participants)
        opening = Opening(request=request, revocations=self._trust.revocations)
        content = pack(opening, {"statistics": self._topic.statistics})
        adverts = ask(Step.ADVERTISE, dict.fromkeys(request.participants, content), Advert)
        roster = self._sum.roster(adverts)
        inboxes = self._sum.inboxes(
            ask(Step.SHARE, dict.fromkeys(roster.adverts, pack(roster)), Envelopes)
        )
        self._maskers = list(inboxes)
        orders = {name: pack(inbox, self._topic.payload) for name, inbox in inboxes.items()}
        return self._members.messages(self._question.upload_step, orders)

    def close(self, replies: Iterable[Message]) -> Blocks:
        """Totals, or for an update the weighted mean. Withheld blocks are absent."""
        ask, step = self._members.ask, self._question.upload_step
        for name, content in self._members.answers(step, self._maskers, replies):
            self._sum.add(name, payload_of(content).get("upload", b""))
            if name not in self._sum.survivors:
                self._members.note_dropout(name, step, "its upload is of the wrong size")
            del content
        survivors = self._sum.survivor_list()
        confirmations = self._sum.confirmations(
            ask(Step.CONFIRM, dict.fromkeys(survivors.names, pack(survivors)), Confirmation)
        )
        sums = self._sum.result(
            ask(Step.RELEASE, dict.fromkeys(confirmations.signatures, pack(confirmations)), Release)
        )
        if self._topic.purpose == "update":
            return decode_mean(sums, self._topic.total_weights, len(survivors.names))
        return decode_totals(sums)

    def run(self) -> Blocks:
        timeout = self._members.study.federation.work_seconds
        return self.close(self._members.grid.send_and_receive(self.open(), timeout=timeout))
