"""What the ServerApp and the ClientApp say to each other, on any of Flower's runtimes."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from typing import Annotated, Literal, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from pydantic import Field

from fedmedi.secure_sum.messages import MIN_CONTRIBUTORS, Key, Least, Request, Small, Wire, digest

Purpose = Literal["statistics", "weights", "update", "comparison", "validation", "test", "audit"]
HeldOut = tuple[Literal["validation", "test", "audit"], ...]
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


class Trouble(IntEnum):
    """The codes of error replies."""

    REFUSED = 100
    FAILED = 101
    GONE = 102
    ALREADY_SUMMED = 103
    """A refusal whose reason ends with ": " and the sites of the earlier sum."""


class Greeting(Wire):
    """The server's first words on our own link."""

    study: str
    time: float


class Invitation(Wire):
    study: str
    nonce: Key

    def signed_part(self, node: int) -> bytes:
        return digest("enrol", self.study.encode(), self.nonce, str(node).encode())


class Enrolment(Wire):
    certificate: Small
    signature: Small
    least: Least = MIN_CONTRIBUTORS
    """The site's minimum of participants, so that an honest server need not be refused."""


class Question(Wire):
    """What a sum is about. Large parts travel beside it, and are bound by their digests."""

    purpose: Purpose
    round: int = 0
    held_out: HeldOut = ()
    """The parts that each site keeps out of training, since the server has no such folder.

    With both folders at the server, "audit" keeps the non-members that an audit needs.
    """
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


class Farewell(Wire):
    ledger: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")]
    """The hash of the ledger's newest entry, of which the server's log becomes a witness."""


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
    return schema.model_validate_json(_body(content))


def size_of(message: Message) -> int:
    """The bytes of its body and payload, or of its error's reason."""
    if message.has_error():
        return len((message.error.reason or "").encode())
    return len(_body(message.content)) + sum(map(len, payload_of(message.content).values()))


def _body(content: RecordDict) -> bytes:
    record = content.get("body")
    body = record.get("json") if isinstance(record, ConfigRecord) else None
    return body if isinstance(body, bytes) else b""


def payload_of(content: RecordDict) -> dict[str, bytes]:
    record = content.get("payload")
    return {n: array.data for n, array in record.items()} if isinstance(record, ArrayRecord) else {}
