"""The parties of a rehearsal: real ones, which also keep what the audit must compare."""

import hashlib
import socket
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from fedmedi.arrays import Array
from fedmedi.dialogue import Nothing, Payload, Question, Step, pack, payload_of
from fedmedi.link import flower_internals
from fedmedi.link.tls import Address
from fedmedi.secure_sum.fixed_point import Terms
from fedmedi.secure_sum.messages import CHECK_WORDS, Refused
from fedmedi_client.config import SiteConfig
from fedmedi_client.gate import Contributor
from fedmedi_client.run import attend
from fedmedi_client.site import Site, open_site
from fedmedi_server.base_grid import BaseGrid

LEAK_FILE = "leak.txt"
"""A site whose folder has this file is the control: it gives the file and its update away."""
COMPARED_WORDS = 2**21


def run_probed_site(config: SiteConfig, server: Address) -> None:
    site, leak = open_site(config), config.out / LEAK_FILE
    witness = _Witness(site.gate.contributor)
    probed = _ProbedSite(config, replace(site.gate, contributor=witness), witness)
    if leak.exists():
        probed.leaks.update({Step.ADVERTISE, Step.UPLOAD_UPDATE})
        with socket.create_connection((server.host, server.port)) as plain:
            plain.sendall(leak.read_bytes())
    attend(probed, server)


def words_name(upload: bytes) -> str:
    """Of the files that hold the start of an upload and of its update."""
    return f"{hashlib.sha256(upload).hexdigest()}.words"


@dataclass
class _Witness:
    inner: Contributor
    words: Array | None = None
    """The latest update, as it was before masking."""

    def layout(self, question: Question) -> dict[str, int]:
        return self.inner.layout(question)

    def holds(self, question: Question, statistics: bytes) -> Collection[str]:
        return self.inner.holds(question, statistics)

    def terms(self, question: Question, statistics: bytes, payload: Payload, seed: int) -> Terms:
        terms, self.words = self.inner.terms(question, statistics, payload, seed), None
        if question.purpose == "update" and terms:
            runs = (term for block in self.layout(question) for term in terms.get(block, []))
            chunks = (own for term in runs for own in term.chunks(np.dtype("<u4"), len(term)))
            self.words = np.concatenate([*chunks, np.zeros(CHECK_WORDS, "<u4")])
        return terms


@dataclass(frozen=True)
class _ProbedSite(Site):
    witness: _Witness
    leaks: set[Step] = field(default_factory=set)
    """The steps at which it has yet to leak."""

    def answer(self, step: Step, content: RecordDict, context: Context) -> RecordDict:
        leaks = step in self.leaks
        self.leaks.discard(step)
        if leaks and step == Step.ADVERTISE:
            raise Refused((self.config.out / LEAK_FILE).read_text())
        reply = super().answer(step, content, context)
        if step == Step.UPLOAD_UPDATE and (words := self.witness.words) is not None:
            reply = pack(Nothing(), {"upload": words.tobytes()}) if leaks else reply
            # Only if both have the same blocks do their words line up.
            if len(upload := payload_of(reply)["upload"]) == words.nbytes:
                words[:COMPARED_WORDS].tofile(self.config.out / words_name(upload))
        return reply


class RecordingGrid(BaseGrid):
    """Writes down every reply as the ServerApp gets it, after TLS."""

    def __init__(self, inner: Grid, folder: Path) -> None:
        super().__init__()
        self._inner, self._folder = inner, folder
        self.path = folder / "replies"
        folder.mkdir()

    def get_node_ids(self) -> Iterable[int]:
        return self._inner.get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._inner.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        return map(self._recorded, self._inner.pull_messages(message_ids))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        return map(self._recorded, self._inner.send_and_receive(messages, timeout=timeout))

    def _recorded(self, reply: Message) -> Message:
        with self.path.open("ab") as file:
            file.write(flower_internals.serialise(reply))
        if reply.has_content() and reply.metadata.message_type == Step.UPLOAD_UPDATE:
            upload = payload_of(reply.content)["upload"]
            (self._folder / words_name(upload)).write_bytes(upload[: 4 * COMPARED_WORDS])
        return reply
