"""The server's side of one sum. It holds one vector, however many sites there are."""

from collections.abc import Collection, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedmedi.arrays import Blocks
from fedmedi.certificates.trust import Party, Trust, Untrusted
from fedmedi.secure_sum import shamir
from fedmedi.secure_sum.masks import CHECK_CONSTANT, Mask, Masker, own_mask, pair_mask
from fedmedi.secure_sum.messages import (
    CHECK_WORDS,
    TOO_FEW,
    Abandoned,
    Advert,
    Confirmation,
    Confirmations,
    Envelopes,
    Release,
    Request,
    Roster,
    Survivors,
    survivors_digest,
    view_digest,
)


class ServerSum:
    """Call the methods in order. A site whose reply is unusable counts as dropped."""

    def __init__(self, request: Request, trust: Trust) -> None:
        self.request = request
        self._trust = trust
        self._parties: dict[str, Party] = {}
        self.survivors: list[str] = []

    @property
    def holdings(self) -> dict[str, tuple[str, ...]]:
        """The blocks that each survivor signed for."""
        return {name: self._roster.adverts[name].holds for name in sorted(self.survivors)}

    def roster(self, adverts: Mapping[str, Advert]) -> Roster:
        for name, advert in sorted(adverts.items()):
            try:
                party = self._trust.identify(advert.certificate, "site")
            except Untrusted:
                continue
            signed_part = advert.signed_part(self.request)
            if party.name == name and party.signed(advert.signature, signed_part):
                self._parties[name] = party
        self._require_quorum(self._parties, "sent keys")
        self._roster = Roster(adverts={name: adverts[name] for name in self._parties})
        return self._roster

    def inboxes(self, outboxes: Mapping[str, Envelopes]) -> dict[str, Envelopes]:
        self._maskers = [
            name
            for name in self._parties
            if name in outboxes and outboxes[name].sealed.keys() == self._parties.keys() - {name}
        ]
        self._require_quorum(self._maskers, "shared their secrets")
        self._view = view_digest(self._roster.digest(self.request), self._maskers)
        self._blocks = list(self._roster.contributors(self.request, self._maskers))
        self._total = np.zeros(self.request.words(self._blocks), dtype=self.request.word)
        return {
            name: Envelopes(
                sealed={s: outboxes[s].sealed[name] for s in self._maskers if s != name}
            )
            for name in self._maskers
        }

    def add(self, name: str, upload: bytes) -> None:
        """Add a whole upload. The caller can then let go of it."""
        if (
            name in self._maskers
            and name not in self.survivors
            and len(upload) == self._total.nbytes
        ):
            self._total += np.frombuffer(upload, dtype=self._total.dtype)
            self.survivors.append(name)

    def survivor_list(self) -> Survivors:
        self._require_quorum(self.survivors, "uploaded")
        if not self._roster.hides_survivors(self.request, self._maskers, self.survivors):
            raise Abandoned(f"dropouts left a block with {TOO_FEW}")
        return Survivors(names=tuple(sorted(self.survivors)))

    def confirmations(self, replies: Mapping[str, Confirmation]) -> Confirmations:
        agreed = survivors_digest(self._view, self.survivors)
        signatures = {
            name: reply.signature
            for name, reply in replies.items()
            if name in self.survivors and self._parties[name].signed(reply.signature, agreed)
        }
        self._require_quorum(signatures, "confirmed the survivors")
        return Confirmations(signatures=signatures)

    def result(self, releases: Mapping[str, Release]) -> Blocks:
        """The survivors' summed words, for each block that was not withheld."""
        masker, total = Masker(self._opposite_masks(releases), self.request.word), self._total
        checksum = 0
        words, check = total[:-CHECK_WORDS], total[-CHECK_WORDS:]
        for start in range(0, len(words), masker.chunk_words):
            masker.apply(chunk := words[start : start + masker.chunk_words])
            checksum += int(chunk.sum(dtype=total.dtype))
        masker.apply(check)
        expected = [CHECK_CONSTANT * len(self.survivors), checksum]
        if check.tolist() != [value % 2**self.request.ring_bits for value in expected]:
            raise Abandoned("the masks did not cancel")
        ends = np.cumsum([self.request.blocks[name] for name in self._blocks], dtype=int)
        return dict(zip(self._blocks, np.split(words, ends), strict=False))

    def _opposite_masks(self, releases: Mapping[str, Release]) -> list[Mask]:
        whole = [name for name, own in releases.items() if own.shares.keys() == set(self._maskers)]
        self._require_quorum(whole, "released their shares")
        points = {
            self.request.participants.index(n) + 1: n for n in whole[: self.request.threshold]
        }
        masks = []
        for owner in self._maskers:
            secret = shamir.combine({at: releases[n].shares[owner] for at, n in points.items()})
            if owner in self.survivors:
                masks.append((own_mask(secret, self._view)[0], False))
                continue
            # The masks that the lost site would have applied cancel those of the survivors.
            key, adverts = X25519PrivateKey.from_private_bytes(secret), self._roster.adverts
            masks += [
                pair_mask(key, owner, peer, adverts[peer].mask_key, self._view)
                for peer in self.survivors
            ]
        return masks

    def _require_quorum(self, names: Collection[str], deed: str) -> None:
        if len(names) < self.request.threshold:
            raise Abandoned(
                f"{len(names)} of {len(self.request.participants)} sites {deed}, and "
                f"{self.request.threshold} are needed"
            )
