"""What the ServerApp and the ClientApp say to each other, on any of Flower's runtimes."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from fedmedi.secure_sum.messages import Key, Request, Small, Wire, digest

Purpose = Literal["statistics", "weights", "update", "comparison", "validation", "test"]
HeldOut = tuple[Literal["validation", "test"], ...]
Payload = Mapping[str, bytes]
WireT = TypeVar("WireT", bound=Wire)


class Step(StrEnum):
    """Flower message types. The three kinds of upload are one stage of the secure sum."""

    ENROL = "query.enrol"
    ADVERTISE = "query.advertise"
    SHARE = "query.share"
    UPLOAD_COUNTS = "query.upload"
    UPLOAD_UPDATE = "train.upload"
    UPLOAD_SCORES = "evaluate.upload"
    CONFIRM = "query.confirm"
    RELEASE = "query.release"
    FINISH = "query.finish"


class Invitation(Wire):
    study: str
    nonce: Key

    def signed_part(self, node: int) -> bytes:
        return digest("enrol", self.study.encode(), self.nonce, str(node).encode())


class Enrolment(Wire):
    certificate: Small
    signature: Small


class Question(Wire):
    """What a sum is about. Large parts travel beside it, and are bound by their digests."""

    purpose: Purpose
    round: int = 0
    held_out: HeldOut = ()
    """The parts that each site keeps out of training, since the server has no such folder."""
    statistics: bytes = b""
    payload: dict[str, Key] = {}
    total_weights: dict[str, int] = {}

    @property
    def ring_bits(self) -> Literal[32, 64]:
        return 32 if self.purpose == "update" else 64

    @property
    def upload_step(self) -> Step:
        if self.purpose in ("statistics", "weights"):
            return Step.UPLOAD_COUNTS
        return Step.UPLOAD_UPDATE if self.purpose == "update" else Step.UPLOAD_SCORES


class Opening(Wire):
    request: Request
    revocations: bytes


class Finish(Wire):
    """The end of the study. The model, if there is one, is the payload."""

    failure: str = ""


class Nothing(Wire):
    pass


def statistics_digest(statistics: bytes) -> bytes:
    return digest("statistics", statistics)


def payload_digests(payload: Payload) -> dict[str, bytes]:
    return {name: digest("payload", content) for name, content in payload.items()}


def pack(body: Wire, payload: Payload | None = None) -> RecordDict:
    content = RecordDict({"body": ConfigRecord({"json": body.encode()})})
    if payload:
        content["payload"] = ArrayRecord(
            {name: Array("uint8", (len(data),), "raw", data) for name, data in payload.items()}
        )
    return content


def body_of(content: RecordDict, schema: type[WireT]) -> WireT:
    """Raises ValueError for anything but a valid `schema`."""
    record = content.get("body")
    body = record.get("json") if isinstance(record, ConfigRecord) else None
    return schema.model_validate_json(body if isinstance(body, bytes) else b"")


def payload_of(content: RecordDict) -> dict[str, bytes]:
    record = content.get("payload")
    return {n: array.data for n, array in record.items()} if isinstance(record, ArrayRecord) else {}
