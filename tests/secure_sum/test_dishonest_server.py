"""A server that deviates from the protocol. Sites refuse, or it gets nothing that it can use."""

import secrets

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from flwr.app import Message

from fedmedi import dialogue
from fedmedi.certificates import folders
from fedmedi.certificates.credentials import Credentials
from fedmedi.dialogue import Opening, Question, Step, body_of, pack, payload_of
from fedmedi.secure_sum import shamir
from fedmedi.secure_sum.fixed_point import decode_totals
from fedmedi.secure_sum.messages import (
    Abandoned,
    Advert,
    Confirmation,
    Confirmations,
    Envelopes,
    Refused,
    Release,
    Request,
    Roster,
    Survivors,
)
from fedmedi.secure_sum.server import ServerSum
from fedmedi.secure_sum.site import SiteSum, SumState
from fedmedi_client.memory import MAX_ATTEMPTS
from fedmedi_study.vector_federation import Vectors, vector_federation

NAMES = [f"site-{number:03}" for number in range(1, 11)]
VICTIM, SECOND, THIRD = NAMES[:3]
# Only the first three sites hold "rare".
SITES = [
    Vectors({"all": np.array([n / 2])} | ({"rare": np.array([n])} if n <= 3 else {}))
    for n in range(1, 11)
]


class Script:
    """Speaks to each site alone, so that each can be told something else."""

    def __init__(self, folder, **federation):
        self.folder = folder
        self.federation = vector_federation(folder, SITES, **federation)
        self.trust = self.federation.gates[VICTIM].credentials.trust()

    def request(self, purpose="statistics", model=b"model", question=None, **changes):
        asked = Question(
            purpose=purpose,
            statistics=dialogue.statistics_digest(b""),
            payload=dialogue.payload_digests({"model": model}),
            **(question or {}),
        )
        honest = {
            "study": self.federation.gates[VICTIM].study.digest(),
            "question": asked.encode(),
            "nonce": secrets.token_bytes(32),
            "participants": tuple(NAMES),
            "threshold": 7,
            "ring_bits": asked.ring_bits,
            "blocks": self.federation.consortium.layouts[purpose],
        }
        return Request(**honest | changes)

    def send(self, name, step, body, payload=None):
        message = Message(pack(body, payload), self.federation.node(name), str(step))
        [reply] = self.federation.grid.send_and_receive([message])
        if reply.has_error():
            raise Refused(reply.error.reason)
        return reply.content

    def advert(self, name, request, revocations=b""):
        opening = Opening(request=request, revocations=revocations)
        return body_of(self.send(name, Step.ADVERTISE, opening), Advert)

    def adverts(self, request):
        return {name: self.advert(name, request) for name in request.participants}

    def share(self, name, adverts):
        return body_of(self.send(name, Step.SHARE, Roster(adverts=adverts)), Envelopes)

    def up_to_masking(self, request):
        self.step = Question.model_validate_json(request.question).upload_step
        self.sum = ServerSum(request, self.trust)
        adverts = self.sum.roster(self.adverts(request)).adverts
        return self.sum.inboxes({name: self.share(name, adverts) for name in adverts})

    def upload(self, name, inbox, model=b"model"):
        return payload_of(self.send(name, self.step, inbox, {"model": model}))["upload"]

    def up_to_confirming(self, request):
        return {name: self.upload(name, box) for name, box in self.up_to_masking(request).items()}

    def confirm(self, name, survivors):
        reply = self.send(name, Step.CONFIRM, Survivors(names=tuple(survivors)))
        return body_of(reply, Confirmation).signature

    def release(self, name, signatures):
        return body_of(self.send(name, Step.RELEASE, Confirmations(signatures=signatures)), Release)

    def finish(self, uploads, signers=None):
        for name, upload in uploads.items():
            self.sum.add(name, upload)
        signatures = {name: self.confirm(name, uploads) for name in signers or uploads}
        self.releases = {name: self.release(name, signatures) for name in signatures}
        return decode_totals(self.sum.result(self.releases))

    def state(self, name):
        return self.federation.grid.contexts[self.federation.node(name)].state


@pytest.fixture
def server(tmp_path):
    return Script(tmp_path)


def without(mapping, *names):
    return {name: value for name, value in mapping.items() if name not in names}


def test_the_script_gets_the_sum_when_it_is_honest(server):
    totals = server.finish(server.up_to_confirming(server.request()))
    assert {name: total.tolist() for name, total in totals.items()} == {"all": [27.5], "rare": [6]}


@pytest.mark.parametrize("field", ["channel_key", "mask_key"])
@pytest.mark.parametrize(("owner", "reason"), [(SECOND, "did not sign"), (VICTIM, "replaced")])
def test_a_swapped_key(server, field, owner, reason):
    adverts = server.adverts(server.request())
    own_key = X25519PrivateKey.generate().public_key().public_bytes_raw()
    adverts[owner] = adverts[owner].model_copy(update={field: own_key})
    with pytest.raises(Refused, match=reason):
        server.share(VICTIM, adverts)


def test_a_false_claim_of_what_a_site_holds(server):
    adverts = server.adverts(server.request())
    adverts[NAMES[5]] = adverts[NAMES[5]].model_copy(update={"holds": ("all", "rare")})
    with pytest.raises(Refused, match="did not sign"):
        server.share(VICTIM, adverts)


@pytest.mark.parametrize(
    ("name", "owner", "reason"),
    [
        ("server", "certs/server", "not a site's"),
        ("intruder", "other/intruder", "not issued by this consortium"),
        ("double", f"certs/{SECOND}", f"is that of {SECOND}"),
    ],
)
def test_itself_a_stranger_or_a_double_as_a_peer(server, name, owner, reason):
    folders.init(server.folder / "other", ["localhost"])
    folders.issue(server.folder / "other", "intruder")
    identity = Credentials.read(
        server.folder / owner, name if name == "server" else "site"
    ).identity
    request = server.request(participants=(*NAMES[:9], name))
    adverts = {site: server.advert(site, request) for site in NAMES[:9]}
    adverts[name] = SiteSum.advertise(identity, server.trust, request, ["all"], 3)[1]
    with pytest.raises(Refused, match=reason):
        server.share(VICTIM, adverts)


def test_a_revoked_peer_even_after_the_server_goes_back_to_an_older_list(server):
    older = (server.folder / "certs/authority/revoked.crl").read_bytes()
    newer = folders.revoke(server.folder / "certs", SECOND).read_bytes()
    server.advert(VICTIM, server.request(), newer)
    request = server.request()
    adverts = {name: server.advert(name, request, older) for name in NAMES}
    with pytest.raises(Refused, match=f"{SECOND} is revoked"):
        server.share(VICTIM, adverts)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"threshold": 6}, "threshold"),
        ({"participants": tuple(NAMES[:2]), "threshold": 2}, "minimum of 3"),
        ({"participants": tuple(NAMES[:3]), "threshold": 2}, "threshold"),
        ({"participants": (VICTIM, VICTIM, VICTIM), "threshold": 3}, "distinct"),
        ({"study": bytes(32)}, "no part of the study"),
        ({"question": {"round": 10**6}}, "no part of the study"),
        ({"ring_bits": 32}, "blocks are not those"),
        ({"blocks": {"all": 10**12}}, "blocks are not those"),
    ],
)
def test_a_lowered_threshold_and_other_false_terms(server, changes, reason):
    with pytest.raises(Refused, match=reason):
        server.advert(VICTIM, server.request(**changes))


def test_fewer_sites_than_the_study_that_the_site_approved(tmp_path):
    server = Script(tmp_path, min_sites=8)
    with pytest.raises(Refused, match="minimum of 8"):
        server.advert(VICTIM, server.request(participants=tuple(NAMES[:7]), threshold=7))


def test_too_few_peers_at_each_stage(server):
    with pytest.raises(Refused, match="fewer than the threshold"):
        server.share(VICTIM, without(server.adverts(server.request()), *NAMES[6:]))
    inbox = server.up_to_masking(server.request())[VICTIM]
    with pytest.raises(Refused, match="fewer than the threshold"):
        server.upload(VICTIM, Envelopes(sealed=without(inbox.sealed, *NAMES[6:])))
    server.up_to_confirming(server.request())
    with pytest.raises(Refused, match="fewer than the threshold"):
        server.confirm(VICTIM, NAMES[:6])
    with pytest.raises(Refused, match="not those of the stage before"):
        server.confirm(SECOND, NAMES[:4] * 2)


def test_different_survivor_lists_open_neither_secret(server):
    server.up_to_confirming(server.request())
    signatures = {name: server.confirm(name, NAMES) for name in NAMES[:5]}
    signatures |= {name: server.confirm(name, NAMES[:-1]) for name in NAMES[5:-1]}
    with pytest.raises(Refused, match="fewer than the threshold"):
        server.release(VICTIM, without(signatures, *NAMES[5:]))
    for name in NAMES[1:-1]:
        with pytest.raises(Refused, match="did not sign the same list"):
            server.release(name, signatures)


def test_a_site_gives_one_kind_of_share_once_and_then_holds_no_secret(server):
    inboxes = server.up_to_masking(server.request())
    before = {
        n: SumState.model_validate_json(server.state(n)["secure-sum"]["state"]) for n in NAMES
    }
    uploads = {name: server.upload(name, inbox) for name, inbox in inboxes.items()}
    masked = SumState.model_validate_json(server.state(VICTIM)["secure-sum"]["state"])
    assert not any([masked.seed, masked.mask_key, masked.channel_key, masked.channels])

    assert server.finish(without(uploads, NAMES[-1]))["all"].tolist() == [22.5]
    for owner, secret in ((VICTIM, before[VICTIM].seed), (NAMES[-1], before[NAMES[-1]].mask_key)):
        shares = {NAMES.index(n) + 1: own.shares[owner] for n, own in server.releases.items()}
        assert shamir.combine(shares) == secret
    assert "secure-sum" not in server.state(VICTIM)
    with pytest.raises(Refused, match="no sum is open"):
        server.confirm(VICTIM, NAMES)


def test_a_second_upload_or_survivor_list_under_the_same_keys(server):
    inboxes = server.up_to_masking(server.request())
    for name, inbox in inboxes.items():
        server.upload(name, inbox)
    with pytest.raises(Refused, match="out of order"):
        server.upload(VICTIM, inboxes[VICTIM])
    server.confirm(SECOND, NAMES)
    with pytest.raises(Refused, match="out of order"):
        server.confirm(SECOND, NAMES[:-1])


def test_false_dropouts_that_isolate_a_blocks_holder(server):
    survivors = list(without(server.up_to_confirming(server.request()), SECOND, THIRD))
    for name in survivors:
        with pytest.raises(Refused, match="fewer than three contributors"):
            server.confirm(name, survivors)


def test_a_holder_that_is_shown_no_other_holder_withholds_the_block(server):
    inboxes = server.up_to_masking(server.request())
    alone = Envelopes(sealed=without(inboxes[VICTIM].sealed, SECOND, THIRD))
    assert len(server.upload(VICTIM, alone)) == len(server.upload(SECOND, inboxes[SECOND])) - 8


def test_a_site_that_is_shown_other_peers_than_the_rest_adds_only_noise(server):
    inboxes = server.up_to_masking(server.request())
    inboxes[VICTIM] = Envelopes(sealed=without(inboxes[VICTIM].sealed, NAMES[-1]))
    uploads = {name: server.upload(name, inbox) for name, inbox in inboxes.items()}
    with pytest.raises(Abandoned, match="masks did not cancel"):
        server.finish(without(uploads, NAMES[-1]), signers=NAMES[1:-1])


def test_different_models_under_one_request(server):
    inboxes = server.up_to_masking(server.request("validation"))
    with pytest.raises(Refused, match="not the one that the request names"):
        server.upload(VICTIM, inboxes[VICTIM], model=b"crafted")


def test_different_models_under_different_requests(server):
    request = server.request("validation")
    adverts = {name: server.advert(name, request) for name in NAMES[1:]}
    crafted = server.request("validation", model=b"crafted", nonce=request.nonce)
    adverts[VICTIM] = server.advert(VICTIM, crafted)
    for name in NAMES:
        with pytest.raises(Refused, match="did not sign these keys for this request"):
            server.share(name, adverts)


def test_a_total_weight_that_would_silence_the_other_sites(server):
    request = server.request("update", question={"total_weights": {"all": 0, "rare": 3}})
    with pytest.raises(Refused, match="total weight is too small"):
        server.upload(VICTIM, server.up_to_masking(request)[VICTIM])


def test_a_total_weight_that_leaves_a_block_out(server):
    request = server.request("update", question={"total_weights": {"all": 10}})
    with pytest.raises(Refused, match="'rare' has no total weight"):
        server.upload(VICTIM, server.up_to_masking(request)[VICTIM])


def test_a_replayed_round_also_after_a_restart(server):
    request = server.request()
    old_adverts = server.adverts(request)
    old_sealed = {name: server.share(name, old_adverts).sealed[VICTIM] for name in NAMES[1:]}
    restarted = Script(server.folder)
    with pytest.raises(Refused, match="seen before"):
        restarted.advert(VICTIM, request)
    fresh = restarted.advert(VICTIM, restarted.request())
    with pytest.raises(Refused, match="did not sign"):
        restarted.share(VICTIM, old_adverts | {VICTIM: fresh})
    restarted.up_to_masking(restarted.request())
    with pytest.raises(Refused, match="not made for this sum"):
        restarted.upload(VICTIM, Envelopes(sealed=old_sealed))


@pytest.mark.parametrize("purpose", ["statistics", "validation"])
def test_an_unchanged_input_asked_of_a_second_set_also_after_a_restart(server, purpose):
    server.finish(server.up_to_confirming(server.request(purpose)))
    server = Script(server.folder)
    other_round = {"round": 1, "held_out": ("test",)}
    fewer = server.request(purpose, participants=tuple(NAMES[:-1]), question=other_round)
    with pytest.raises(Refused, match="already summed over another set"):
        server.up_to_confirming(fewer)
    with pytest.raises(Refused, match="already summed over another set"):
        server.finish(without(server.up_to_confirming(server.request(purpose)), NAMES[-1]))
    assert server.finish(server.up_to_confirming(server.request(purpose)))["all"].tolist() == [27.5]


def test_the_same_update_with_a_false_dropout(server):
    question = {"round": 1, "total_weights": {"all": 10, "rare": 3}}
    server.finish(server.up_to_confirming(server.request("update", question=question)))
    uploads = server.up_to_confirming(server.request("update", question=question))
    with pytest.raises(Refused, match="already summed over another set"):
        server.finish(without(uploads, NAMES[-1]))


def test_retries_are_capped(server):
    for _ in range(MAX_ATTEMPTS):
        server.advert(VICTIM, server.request())
    with pytest.raises(Refused, match="already tried"):
        server.advert(VICTIM, server.request())
