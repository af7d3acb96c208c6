"""A site's side of one sum: advertise, share, mask, confirm, release.

The server is not trusted. Each stage checks all that it is told, and raises `Refused`.
"""

import io
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedmedi.certificates.credentials import Identity
from fedmedi.certificates.trust import Party, Trust, Untrusted
from fedmedi.secure_sum import shamir
from fedmedi.secure_sum.fixed_point import Term, Terms
from fedmedi.secure_sum.masks import CHECK_CONSTANT, Masker, agree, derive, own_mask, pair_mask
from fedmedi.secure_sum.messages import (
    CHECK_WORDS,
    MIN_CONTRIBUTORS,
    TOO_FEW,
    Advert,
    Confirmation,
    Confirmations,
    Envelopes,
    Refused,
    Release,
    Request,
    Roster,
    Survivors,
    Wire,
    least_threshold,
    survivors_digest,
    view_digest,
)

Stage = Literal["share", "mask", "confirm", "release", "closed"]


class SumState(Wire):
    """All that a site keeps between stages. Each stage drops the secrets that it used up."""

    next_stage: Stage
    request: Request
    roster: Roster
    roster_digest: bytes = b""
    channel_key: bytes = b""
    mask_key: bytes = b""
    seed: bytes = b""
    channels: dict[str, bytes] = {}
    shares: dict[str, bytes] = {}
    """By owner: a share of its seed, then a share of its mask key."""
    survivors: list[str] = []


@dataclass
class SiteSum:
    identity: Identity
    trust: Trust
    state: SumState

    @classmethod
    def advertise(
        cls,
        identity: Identity,
        trust: Trust,
        request: Request,
        holds: Collection[str],
        least: int,
        least_contributors: int = MIN_CONTRIBUTORS,
    ) -> tuple["SiteSum", Advert]:
        """`least` is the fewest participants that this site accepts."""
        names = request.participants
        if identity.name not in names or len(set(names)) < len(names):
            raise Refused("the participants must be distinct and include this site")
        if len(names) < least:
            raise Refused(f"{len(names)} participants are fewer than the minimum of {least}")
        if not least_threshold(len(names)) <= request.threshold <= len(names):
            raise Refused("the threshold must be at least three and above two thirds of the sites")
        channel_key, mask_key = X25519PrivateKey.generate(), X25519PrivateKey.generate()
        advert = Advert(
            certificate=identity.certificate_der,
            channel_key=channel_key.public_key().public_bytes_raw(),
            mask_key=mask_key.public_key().public_bytes_raw(),
            holds=tuple(name for name in request.blocks if name in holds),
            least=least_contributors,
        )
        advert = advert.model_copy(update={"signature": identity.sign(advert.signed_part(request))})
        state = SumState(
            next_stage="share",
            request=request,
            roster=Roster(adverts={identity.name: advert}),
            channel_key=channel_key.private_bytes_raw(),
            mask_key=mask_key.private_bytes_raw(),
        )
        return cls(identity, trust, state), advert

    def share(self, roster: Roster) -> Envelopes:
        state, name = self._enter("share"), self.identity.name
        request = state.request
        _require_quorum(request, roster.adverts, request.participants, name)
        if roster.adverts[name] != state.roster.adverts[name]:
            raise Refused("this site's keys were replaced")
        peers = {peer: advert for peer, advert in roster.adverts.items() if peer != name}
        for peer, advert in peers.items():
            if not self._party(peer, advert).signed(advert.signature, advert.signed_part(request)):
                raise Refused(f"{peer} did not sign these keys for this request")
        own_key = X25519PrivateKey.from_private_bytes(state.channel_key)
        try:
            channels = {peer: agree(own_key, advert.channel_key) for peer, advert in peers.items()}
        except ValueError:
            raise Refused("a peer's key is unusable") from None

        seed, count = secrets.token_bytes(32), len(request.participants)
        halves = [shamir.split(s, request.threshold, count) for s in (seed, state.mask_key)]
        shares = dict(zip(request.participants, map(bytes.__add__, *halves), strict=True))
        roster_digest = roster.digest(request)
        sealed = {
            peer: _cipher(secret, roster_digest, name, peer).encrypt(bytes(12), shares[peer], None)
            for peer, secret in channels.items()
        }
        self.state = SumState(
            next_stage="mask",
            request=request,
            roster=roster,
            roster_digest=roster_digest,
            mask_key=state.mask_key,
            seed=seed,
            channels=channels,
            shares={name: shares[name]},
        )
        return Envelopes(sealed=sealed)

    def maskers(self, inbox: Envelopes) -> list[str]:
        """The sites whose inputs this sum can contain."""
        self._expect("mask")
        maskers = sorted([*inbox.sealed, self.identity.name])
        _require_quorum(self.state.request, maskers, self.state.roster.adverts, self.identity.name)
        return maskers

    def own_blocks(self, maskers: list[str]) -> set[str]:
        """The blocks to which this site adds anything."""
        contributors = self.state.roster.contributors(self.state.request, maskers)
        return {block for block, names in contributors.items() if self.identity.name in names}

    def mask(self, inbox: Envelopes, terms: Terms) -> bytes:
        """Every site masks every open block, so that a block's holders cannot be cut off."""
        maskers, state, name = self.maskers(inbox), self._enter("mask"), self.identity.name
        request, roster = state.request, state.roster
        view = view_digest(state.roster_digest, maskers)
        mask_key = X25519PrivateKey.from_private_bytes(state.mask_key)
        shares, masks = dict(state.shares), [own_mask(state.seed, view)]
        for peer, sealed in inbox.sealed.items():
            try:
                cipher = _cipher(state.channels[peer], state.roster_digest, peer, name)
                shares[peer] = cipher.decrypt(bytes(12), sealed, None)
                masks.append(pair_mask(mask_key, name, peer, roster.adverts[peer].mask_key, view))
            except (InvalidTag, ValueError):
                raise Refused(f"the shares of {peer} were not made for this sum") from None

        runs = []
        for block, contributors in roster.contributors(request, maskers).items():
            size, held = request.blocks[block], name in contributors
            own = terms.get(block, []) if held else [Term(np.broadcast_to(0.0, size), 0.0, 0.0)]
            if sum(map(len, own)) != size:
                raise Refused(f"block {block!r} has no total weight, or another size here")
            runs += own
        upload = _masked(runs, Masker(masks, request.word), request)
        self.state = SumState(
            next_stage="confirm",
            request=request,
            roster=roster,
            roster_digest=state.roster_digest,
            shares=shares,
        )
        return upload

    def confirm(self, survivors: Survivors) -> Confirmation:
        state, names = self._enter("confirm"), sorted(survivors.names)
        request, roster, maskers = state.request, state.roster, list(state.shares)
        _require_quorum(request, names, maskers, self.identity.name)
        if not roster.hides_survivors(request, maskers, names):
            raise Refused(f"among the survivors, a block has {TOO_FEW}")
        self.state = state.model_copy(update={"next_stage": "release", "survivors": names})
        return Confirmation(signature=self.identity.sign(_agreed(self.state)))

    def release(self, confirmations: Confirmations) -> Release:
        state, signatures = self._enter("release"), confirmations.signatures
        _require_quorum(state.request, signatures, state.survivors)
        agreed = _agreed(state)
        for peer in list(signatures)[: state.request.threshold]:
            if not self._party(peer, state.roster.adverts[peer]).signed(signatures[peer], agreed):
                raise Refused(f"{peer} did not sign the same list of survivors")
        half = shamir.SHARE_BYTES
        return Release(
            shares={
                owner: both[:half] if owner in state.survivors else both[half:]
                for owner, both in state.shares.items()
            }
        )

    def _enter(self, stage: Stage) -> SumState:
        """Closes the sum until the stage succeeds, so that no stage runs twice."""
        self._expect(stage)
        state = self.state
        self.state = SumState(next_stage="closed", request=state.request, roster=state.roster)
        return state

    def _expect(self, stage: Stage) -> None:
        if self.state.next_stage != stage:
            raise Refused(f"the {stage} stage is out of order")

    def _party(self, name: str, advert: Advert) -> Party:
        try:
            party = self.trust.identify(advert.certificate, "site")
        except Untrusted as reason:
            raise Refused(f"{name} is no peer: {reason}") from None
        if party.name != name:
            raise Refused(f"the certificate given for {name} is that of {party.name}")
        return party


def _require_quorum(
    request: Request, names: Collection[str], among: Collection[str], *including: str
) -> None:
    if len(set(names)) < len(names) or not set(including) <= set(names) <= set(among):
        raise Refused("the sites named are not those of the stage before")
    if len(names) < request.threshold:
        raise Refused(f"{len(names)} sites are fewer than the threshold of {request.threshold}")


def _cipher(secret: bytes, roster_digest: bytes, sender: str, recipient: str) -> AESGCM:
    # A key for each direction seals one message, so a fixed nonce is safe.
    return AESGCM(derive(secret, "shares", roster_digest, sender.encode(), recipient.encode()))


def _agreed(state: SumState) -> bytes:
    return survivors_digest(view_digest(state.roster_digest, list(state.shares)), state.survivors)


def _masked(terms: list[Term], masker: Masker, request: Request) -> bytes:
    """The masked words, then a constant and the words' own sum, by which the server checks."""
    word, checksum = request.word, 0
    # At its full size from the start, since growing it costs more than masking.
    upload = io.BytesIO(bytes((sum(map(len, terms)) + CHECK_WORDS) * word.itemsize))
    for term in terms:
        for chunk in term.chunks(word, masker.chunk_words):
            checksum += int(chunk.sum(dtype=word))
            masker.apply(chunk)
            upload.write(chunk.data)
    check = np.array([CHECK_CONSTANT, checksum % 2**request.ring_bits], dtype=word)
    masker.apply(check)
    upload.write(check.data)
    return upload.getvalue()
