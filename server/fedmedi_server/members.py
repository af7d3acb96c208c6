"""The sites of a study, known by the names in their certificates."""

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedmedi.certificates.credentials import Credentials
from fedmedi.certificates.trust import Untrusted
from fedmedi.config.study import Study
from fedmedi.dialogue import Enrolment, Invitation, Step, WireT, body_of, pack
from fedmedi.errors import FedMediError, listing
from fedmedi_server.events import Events

POLL_SECONDS = 0.05


class TooFewSites(FedMediError):
    pass


class Members:
    def __init__(self, grid: Grid, study: Study, credentials: Credentials, events: Events) -> None:
        self.grid, self.study, self.credentials, self.events = grid, study, credentials, events
        self._nodes: dict[str, int] = {}
        self._certificates: dict[str, bytes] = {}
        self._invite_after: dict[int, float] = {}
        self._away: set[str] = set()

    @property
    def enrolled(self) -> list[str]:
        return sorted(self._nodes)

    def available(self) -> list[str]:
        """The sites that can take a message now. Newcomers are enrolled on the way."""
        self._dismiss_untrusted()
        now, known = time.monotonic(), set(self._nodes.values())
        nodes = set(self.grid.get_node_ids())
        if new := [node for node in nodes - known if self._invite_after.get(node, 0) <= now]:
            self._enrol(new)
        away = {name for name, node in self._nodes.items() if node not in nodes}
        for name in sorted(away ^ self._away):
            event = "away" if name in away else "back"
            self.events.emit(event, f"{name} is {event}", site=name)
        self._away = away
        return [name for name in self.enrolled if name not in away]

    def wait_for(self, count: int, seconds: float, quiet: float = 0) -> list[str]:
        """Wait for `count` sites, and then until none has joined for `quiet` seconds."""
        deadline, sites = time.monotonic() + seconds, self.available()
        if len(sites) < count:
            text = f"Waiting up to {seconds:g} s for {count} sites; {len(sites)} are here"
            self.events.emit("waiting", text)
        settled = time.monotonic() + quiet
        while (len(sites) < count or time.monotonic() < settled) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            earlier, sites = sites, self.available()
            if len(sites) > len(earlier):
                settled = time.monotonic() + quiet
        if len(sites) < count:
            raise TooFewSites(
                f"after {seconds:g} s, {len(sites)} of the {count} sites needed are connected"
                + (f" ({listing(sites)})" if sites else "")
            )
        return sites

    def messages(self, step: Step, contents: Mapping[str, RecordDict]) -> list[Message]:
        # Flower expires a message after 12 hours unless told otherwise.
        ttl = self.study.federation.work_seconds + self.study.federation.reply_seconds
        return [Message(own, self._nodes[n], str(step), ttl=ttl) for n, own in contents.items()]

    def ask(
        self, step: Step, contents: Mapping[str, RecordDict], schema: type[WireT]
    ) -> dict[str, WireT]:
        """The valid replies that come in time."""
        timeout = self.study.federation.reply_seconds
        replies = self.grid.send_and_receive(self.messages(step, contents), timeout=timeout)
        answers = {}
        for name, content in self.answers(step, contents, replies):
            try:
                answers[name] = body_of(content, schema)
            except ValueError:
                self._note_dropout(name, step, "its reply is malformed")
        return answers

    def answers(
        self, step: Step, asked: Iterable[str], replies: Iterable[Message]
    ) -> Iterator[tuple[str, RecordDict]]:
        """One reply at a time. Every site that gives none is reported."""
        silent = {self._nodes[name]: name for name in asked}
        for reply in replies:
            if (name := silent.pop(reply.metadata.src_node_id, None)) and reply.has_error():
                self._note_dropout(name, step, ascii(reply.error.reason)[1:-1][:500])
            elif name:
                yield name, reply.content
            del reply
        for name in silent.values():
            self._note_dropout(name, step, "it did not answer in time")

    def _note_dropout(self, name: str, step: Step, reason: str) -> None:
        text = f"{name} dropped out at {step}: {reason}"
        self.events.emit("dropout", text, site=name, step=str(step), reason=reason)

    def _dismiss_untrusted(self) -> None:
        """A site whose certificate is revoked or has expired gets no further model."""
        trust = self.credentials.trust()
        for name in self.enrolled:
            try:
                trust.identify(self._certificates[name], "site")
            except Untrusted as reason:
                del self._nodes[name]
                self._away.discard(name)
                self.events.emit("warning", f"{name} is out of the study: {reason}", site=name)

    def _enrol(self, nodes: list[int]) -> None:
        """A signature ties a name to a node, also on a runtime that has no client certificates."""
        invitation = Invitation(study=self.study.canonical(), nonce=secrets.token_bytes(32))
        federation = self.study.federation
        self._invite_after |= dict.fromkeys(nodes, time.monotonic() + federation.silence_seconds)
        messages = [Message(pack(invitation), node, str(Step.ENROL)) for node in nodes]
        for reply in self.grid.send_and_receive(messages, timeout=federation.reply_seconds):
            node = reply.metadata.src_node_id
            try:
                if reply.has_error():
                    raise Untrusted(ascii(reply.error.reason)[1:-1][:500])
                enrolment = body_of(reply.content, Enrolment)
                party = self.credentials.trust().identify(enrolment.certificate, "site")
                if not party.signed(enrolment.signature, invitation.signed_part(node)):
                    raise Untrusted("it does not hold the key of its certificate")
            except (Untrusted, ValueError) as problem:
                reason = problem if isinstance(problem, Untrusted) else "its reply is malformed"
                self.events.emit("warning", f"Node {node} was not enrolled: {reason}")
            else:
                self._nodes[party.name] = node
                self._certificates[party.name] = enrolment.certificate
                self.events.emit("joined", f"{party.name} joined", site=party.name)
