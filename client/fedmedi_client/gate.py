"""The only way out of a site: the stages of the secure sum, under the site's own rules."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from flwr.app import ConfigRecord, RecordDict

from fedmedi import dialogue
from fedmedi.certificates.credentials import Credentials
from fedmedi.certificates.trust import Trust, Untrusted
from fedmedi.config.site import Policy
from fedmedi.config.study import Study
from fedmedi.dialogue import Nothing, Opening, Payload, Question, Step, body_of, pack, payload_of
from fedmedi.secure_sum.fixed_point import Terms
from fedmedi.secure_sum.messages import (
    Confirmations,
    Envelopes,
    Refused,
    Roster,
    Survivors,
    digest,
)
from fedmedi.secure_sum.site import SiteSum, SumState
from fedmedi_client.memory import Memory

_SUM = "secure-sum"
_KEPT = "kept"
_ABOUT = "about"


class Contributor(Protocol):
    """Works out a site's inputs. It is never handed a message, so it cannot answer one."""

    def layout(self, question: Question) -> dict[str, int]: ...

    def holds(self, question: Question, statistics: bytes) -> Collection[str]: ...

    def terms(
        self, question: Question, statistics: bytes, payload: Payload, seed: int
    ) -> Terms: ...


@dataclass(frozen=True)
class Gate:
    study: Study
    credentials: Credentials
    memory: Memory
    secret: bytes
    contributor: Contributor
    policy: Policy = field(default_factory=Policy)

    def answer(self, step: Step, content: RecordDict, state: RecordDict) -> RecordDict:
        """`state` is Flower's `Context.state`. A stage that fails erases the sum's secrets."""
        saved = state.pop(_SUM, None)
        kept = state.config_records.setdefault(_KEPT, ConfigRecord())
        if step == Step.ADVERTISE:
            state.pop(_ABOUT, None)
            site_sum, reply = self._advertise(content, kept)
        elif isinstance(saved, ConfigRecord):
            sum_state = SumState.model_validate_json(_bytes(saved, "state"))
            site_sum = SiteSum(self.credentials.identity, self._trust(kept), sum_state)
            reply = self._go_on(step, site_sum, content, kept)
        else:
            raise Refused("no sum is open at this site")
        if site_sum.state.next_stage != "closed":
            state[_ABOUT] = self._about(site_sum.state)
            state[_SUM] = ConfigRecord({"state": site_sum.state.encode()})
        return reply

    def _advertise(self, content: RecordDict, kept: ConfigRecord) -> tuple[SiteSum, RecordDict]:
        opening, statistics = body_of(content, Opening), payload_of(content).get("statistics", b"")
        request, study_digest = opening.request, self._study_digest
        question = Question.model_validate_json(request.question)
        if request.study != study_digest or not 0 <= question.round <= self.study.federation.rounds:
            raise Refused("the request is no part of the study that this site approved")
        if dialogue.statistics_digest(statistics) != question.statistics:
            raise Refused("the statistics are not those that the request names")
        layout = list(self.contributor.layout(question).items())
        if (list(request.blocks.items()), request.ring_bits) != (layout, question.ring_bits):
            raise Refused("the blocks are not those of the study; are the releases the same?")
        try:
            trust = self._trust(kept).with_revocations(opening.revocations)
        except Untrusted as reason:
            raise Refused(str(reason)) from None
        kept["revocations"], kept["statistics"] = trust.revocations, statistics

        topic = digest("topic", study_digest, f"{question.purpose} {question.round}".encode())
        self.memory.note_opening(request.nonce, topic)
        holds = self.contributor.holds(question, statistics)
        own_least = self.policy.min_participants
        least = max(self.study.federation.min_sites, own_least)
        site_sum, advert = SiteSum.advertise(
            self.credentials.identity, trust, request, holds, least, own_least
        )
        return site_sum, pack(advert)

    def _go_on(
        self, step: Step, site_sum: SiteSum, content: RecordDict, kept: ConfigRecord
    ) -> RecordDict:
        if step == Step.SHARE:
            return pack(site_sum.share(body_of(content, Roster)))
        question = Question.model_validate_json(site_sum.state.request.question)
        if step == question.upload_step:
            return self._upload(site_sum, question, content, _bytes(kept, "statistics"))
        if step == Step.CONFIRM:
            return pack(site_sum.confirm(body_of(content, Survivors)))
        if step != Step.RELEASE:
            raise Refused("the upload is not of the kind that the request names")
        maskers, survivors = sorted(site_sum.state.shares), site_sum.state.survivors
        release = site_sum.release(body_of(content, Confirmations))
        if input_id := self._input_id(question, maskers):
            self.memory.note_release(input_id, survivors)
        return pack(release)

    def _upload(
        self, site_sum: SiteSum, question: Question, content: RecordDict, statistics: bytes
    ) -> RecordDict:
        inbox, payload = body_of(content, Envelopes), payload_of(content)
        maskers = site_sum.maskers(inbox)
        if dialogue.payload_digests(payload) != question.payload:
            raise Refused("the model is not the one that the request names")
        if input_id := self._input_id(question, maskers):
            self.memory.check_set(input_id, maskers)
        seed = int.from_bytes(hmac.digest(self.secret, input_id, "sha256")[:7])
        # A block that this site's policy keeps it out of has no room for its weight.
        totals = {
            block: question.total_weights[block]
            for block in site_sum.own_blocks(maskers) & question.total_weights.keys()
        }
        asked = question.model_copy(update={"total_weights": totals})
        terms = self.contributor.terms(asked, statistics, payload, seed)
        return pack(Nothing(), {"upload": site_sum.mask(inbox, terms)})

    def _input_id(self, question: Question, maskers: list[str]) -> bytes:
        """Equal for sums to which this site would give the same input. It also seeds that input."""
        if question.purpose == "weights":
            # Summed over every sample of sites, which is why they are coarsened.
            return b""
        parts = [self._study_digest, question.purpose.encode()]
        if question.purpose != "statistics":
            parts.append(question.payload.get("model", b""))
        if question.purpose == "update":
            parts += [str(question.round).encode(), *(name.encode() for name in maskers)]
        return digest("input", *parts)

    def _about(self, state: SumState) -> ConfigRecord:
        question = Question.model_validate_json(state.request.question)
        sites = {"share": state.request.participants, "mask": state.roster.adverts}.get(
            state.next_stage, state.survivors or state.shares
        )
        name = question.purpose + (f", round {question.round}" if question.round else "")
        peers = sorted(set(sites) - {self.credentials.identity.name})
        return ConfigRecord({"sum": name, "peers": " ".join(peers)})

    @cached_property
    def _study_digest(self) -> bytes:
        return self.study.digest()

    def _trust(self, kept: ConfigRecord) -> Trust:
        return self.credentials.trust().with_revocations(_bytes(kept, "revocations"))


def current_sum(state: RecordDict) -> tuple[str, list[str]]:
    """What the latest sum is about, and the other sites that are still in it."""
    about = state.config_records.get(_ABOUT)
    return (str(about["sum"]), str(about["peers"]).split()) if about else ("", [])


def _bytes(record: ConfigRecord, key: str) -> bytes:
    value = record.get(key)
    return value if isinstance(value, bytes) else b""
