"""What passes between the server and the sites in one sum, in the order that it passes."""

import hashlib
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fedmedi.certificates.trust import SITE_NAME

MAX_PARTICIPANTS = 250
MIN_CONTRIBUTORS = 3
CHECK_WORDS = 2
TOO_FEW = "fewer than three contributors, or fewer than a site's policy demands"
BREAKDOWN = " | "
"""Block "a | b" breaks "a" down, so it would expose the holders of "a" that lack it."""

Name = Annotated[str, Field(pattern=f"^{SITE_NAME.pattern}$")]
Names = Annotated[tuple[Name, ...], Field(max_length=MAX_PARTICIPANTS)]
Key = Annotated[bytes, Field(min_length=32, max_length=32)]
Small = Annotated[bytes, Field(max_length=4096)]
Least = Annotated[int, Field(ge=MIN_CONTRIBUTORS, le=MAX_PARTICIPANTS)]


class Refused(Exception):
    """A site will not go on. The text comes from the protocol alone, so the server may read it."""


class Abandoned(Exception):
    """The sum has no result, and may be tried again."""


class Wire(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


def digest(label: str, *parts: bytes) -> bytes:
    """A hash in which neither the purpose nor the borders between parts can be confused."""
    hasher = hashlib.sha256()
    for part in (b"fedmedi/1/" + label.encode(), *parts):
        hasher.update(len(part).to_bytes(8, "big"))
        hasher.update(part)
    return hasher.digest()


def least_threshold(participants: int) -> int:
    return max(MIN_CONTRIBUTORS, 2 * participants // 3 + 1)


def in_enough_company(least: Mapping[str, int]) -> list[str]:
    """The largest set of these sites that is as large as each of its members demands."""
    names = sorted(least, key=least.__getitem__)
    while names and least[names[-1]] > len(names):
        names.pop()
    return sorted(names)


class Request(Wire):
    """Every signature and key of a sum depends on all of this."""

    study: Key
    question: bytes
    """What is to be summed. The protocol binds it and does not read it."""
    nonce: Key
    participants: Names
    threshold: int
    ring_bits: Literal[32, 64]
    blocks: dict[str, Annotated[int, Field(ge=0)]]

    @cached_property
    def digest(self) -> bytes:
        return digest("request", self.encode())

    @property
    def word(self) -> "np.dtype[np.unsignedinteger]":
        return np.dtype(f"<u{self.ring_bits // 8}")

    def words(self, blocks: Collection[str]) -> int:
        return sum(self.blocks[name] for name in blocks) + CHECK_WORDS


class Advert(Wire):
    certificate: Small
    channel_key: Key
    mask_key: Key
    holds: tuple[str, ...]
    least: Least = MIN_CONTRIBUTORS
    """The fewest contributors to a block that this site will be one of. Its peers enforce it."""
    signature: Small = b""

    def signed_part(self, request: Request) -> bytes:
        keys = (self.certificate, self.channel_key, self.mask_key, self.least.to_bytes(2))
        return digest("advert", request.digest, *keys, *(name.encode() for name in self.holds))


class Roster(Wire):
    adverts: Annotated[dict[Name, Advert], Field(max_length=MAX_PARTICIPANTS)]

    def digest(self, request: Request) -> bytes:
        parts = [self.adverts[name].signed_part(request) for name in sorted(self.adverts)]
        return digest("roster", request.digest, *parts)

    def contributors(self, request: Request, sites: list[str]) -> dict[str, list[str]]:
        """For each block that is not withheld, in the request's order."""
        holders: dict[str, dict[str, int]] = {block: {} for block in request.blocks}
        for name in sites:
            for block in holders.keys() & self.adverts[name].holds:
                holders[block][name] = self.adverts[name].least
        found = {block: in_enough_company(least) for block, least in holders.items()}
        return {
            block: names
            for block, names in found.items()
            if names and names == found.get(block.rpartition(BREAKDOWN)[0], names)
        }

    def hides_survivors(self, request: Request, maskers: list[str], survivors: list[str]) -> bool:
        """Whether every block that was masked still has the contributors that each demands."""
        remaining = (
            [self.adverts[name].least for name in set(names).intersection(survivors)]
            for names in self.contributors(request, maskers).values()
        )
        return all(len(least) >= max(least, default=1) for least in remaining)


class Envelopes(Wire):
    """Encrypted shares: by recipient on the way to the server, by sender on the way back."""

    sealed: Annotated[dict[Name, Small], Field(max_length=MAX_PARTICIPANTS)]


class Survivors(Wire):
    names: Names


class Confirmation(Wire):
    signature: Small


class Confirmations(Wire):
    signatures: Annotated[dict[Name, Small], Field(max_length=MAX_PARTICIPANTS)]


class Release(Wire):
    """One share for each site that masks: of its seed if it survived, else of its mask key."""

    shares: Annotated[dict[Name, Small], Field(max_length=MAX_PARTICIPANTS)]


def view_digest(roster_digest: bytes, maskers: list[str]) -> bytes:
    return digest("view", roster_digest, *(name.encode() for name in sorted(maskers)))


def survivors_digest(view: bytes, survivors: list[str]) -> bytes:
    return digest("survivors", view, *(name.encode() for name in sorted(survivors)))
