"""Messages on the stream, and the private Flower names that they rest on."""

import os
import subprocess
import sys

import pytest
from flwr.app import Error, Message

from fedmedi.dialogue import Finish, body_of, pack, payload_of
from fedmedi.link import flower_internals, frames

PAYLOAD = {"large": bytes(range(256)) * 20_000, "empty": b"", "small": b"x"}


@pytest.fixture
def message():
    flower_internals.become_server()
    return Message(pack(Finish(failure="why"), PAYLOAD), 7, "query.finish")


def test_messages_arrive_whole_in_small_frames(message):
    failure = Message(Error(100, "no"), reply_to=message)
    stream = [*frames.frames(message), *frames.frames(failure)]
    first, second = (spooled.open() for spooled in frames.receive(iter(stream), 2**30))
    assert max(map(len, stream)) <= frames.FRAME_BYTES
    assert (payload_of(first.content), body_of(first.content, Finish).failure) == (PAYLOAD, "why")
    assert second.error.reason == "no"


def test_a_message_that_is_cut_off_or_too_large_is_never_delivered(message):
    stream = list(frames.frames(message))
    with pytest.raises(frames.Malformed, match="cut off"):
        next(frames.receive(iter(stream[:-1]), 2**30))
    with pytest.raises(frames.Malformed, match="past the limit"):
        next(frames.receive(iter(stream), 1000))


def test_flowers_private_names_still_do_what_we_need(message):
    flower_internals.set_message_id(message, "abc")
    flower_internals.set_source(message, 99)
    copy = flower_internals.parse(flower_internals.serialise(message))
    reply = Message(pack(Finish()), reply_to=copy).metadata
    assert (reply.reply_to_message_id, reply.src_node_id, reply.dst_node_id) == ("abc", 7, 99)
    assert reply.run_id == flower_internals.become_server().run_id


@pytest.mark.parametrize("module", ["fedmedi_server.app", "fedmedi_client.app"])
def test_flowers_telemetry_is_off_whatever_the_environment_says(module):
    code = (
        f"import sys, {module}\n"
        "print({m.__dict__['FLWR_TELEMETRY_ENABLED'] for n, m in sys.modules.items()"
        " if n.startswith('flwr') and 'FLWR_TELEMETRY_ENABLED' in m.__dict__})"
    )
    environment = os.environ | {"FLWR_TELEMETRY_ENABLED": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"{'0'}\n"
