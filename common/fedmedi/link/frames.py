"""Flower messages as small frames on a gRPC stream, so that no message is too large.

A message is its two lengths and its protobuf without array data, then the arrays' bytes.
"""

import itertools
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from flwr.app import Array, ArrayRecord, Message, RecordDict

from fedmedi.link import flower_internals

METHOD = "/fedmedi.Link1/Join"
FRAME_BYTES = 2**20
MAX_HEAD_BYTES = 2**26
_LENGTHS = struct.Struct(">QQ")
_SIZE = struct.Struct(">Q")


class Malformed(Exception):
    """The peer sent something that is no message, or one past the limit."""


def channel_options(silence: float) -> list[tuple[str, int]]:
    """Pings keep a quiet link audible. They are answered even while a site trains."""
    patience = int(min(10 * silence, 2e6) * 1000)
    return [
        ("grpc.keepalive_time_ms", int(silence * 1000 / 4)),
        ("grpc.keepalive_timeout_ms", patience),
        ("grpc.http2.ping_timeout_ms", patience),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.http2.min_ping_interval_without_data_ms", 100),
        # A fixed window bounds what is buffered for each site.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 2 * FRAME_BYTES),
        ("grpc.max_receive_message_length", 4 * FRAME_BYTES),
        ("grpc.enable_http_proxy", 0),
    ]


def frames(message: Message) -> Iterator[bytes]:
    bulk = [array.data for array in _arrays(message)]
    head = flower_internals.serialise(_without_array_data(message))
    opening = _LENGTHS.pack(len(head), sum(map(len, bulk))) + head
    for piece in (opening, *bulk):
        for start in range(0, len(piece), FRAME_BYTES):
            yield piece[start : start + FRAME_BYTES]


@dataclass
class Spooled:
    """A whole message whose arrays wait on disk, if large, until it is opened."""

    shell: Message
    file: IO[bytes]

    def open(self) -> Message:
        with self.file:
            for array in _arrays(self.shell):
                array.data = self.file.read(_SIZE.unpack(array.data)[0])
        return self.shell


def receive(
    stream: Iterator[bytes], limit: int, head_limit: int = MAX_HEAD_BYTES
) -> Iterator[Spooled]:
    """The whole messages in a stream. One that is cut off is discarded."""
    for first in stream:
        if len(first) < _LENGTHS.size:
            raise Malformed("a message has no lengths")
        head_size, bulk_size = _LENGTHS.unpack_from(first)
        if head_size > head_limit or bulk_size > limit:
            raise Malformed(f"a message of {head_size + bulk_size:,} bytes is past the limit")
        file = tempfile.SpooledTemporaryFile(max_size=FRAME_BYTES)  # noqa: SIM115
        try:
            for frame in itertools.chain([first[_LENGTHS.size :]], stream):
                file.write(frame)
                if file.tell() >= head_size + bulk_size:
                    break
            if file.tell() != head_size + bulk_size:
                raise Malformed("a message was cut off, or is not of the length that it states")
            file.seek(0)
            spooled = Spooled(_parse_head(file.read(head_size), bulk_size), file)
        except BaseException:
            file.close()
            raise
        yield spooled
        del spooled


def _parse_head(head: bytes, bulk_size: int) -> Message:
    try:
        shell = flower_internals.parse(head)
        sizes = [_SIZE.unpack(array.data)[0] for array in _arrays(shell)]
    except Exception:  # Flower's parser raises many kinds.
        raise Malformed("a message cannot be parsed") from None
    if sum(sizes) != bulk_size:
        raise Malformed("a message's arrays are not of the length that it states")
    return shell


def _arrays(message: Message) -> list[Array]:
    records = message.content.array_records.values() if message.has_content() else []
    return [array for record in records for array in record.values()]


def _without_array_data(message: Message) -> Message:
    if not _arrays(message):
        return message
    content = RecordDict(dict(message.content))
    for key, record in message.content.array_records.items():
        content[key] = ArrayRecord(
            {
                n: Array(a.dtype, a.shape, a.stype, _SIZE.pack(len(a.data)))
                for n, a in record.items()
            }
        )
    return flower_internals.with_content(message, content)
