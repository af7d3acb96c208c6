"""Every name that we use from outside Flower's public API. A contract test guards them."""

from flwr.app import Message, RecordDict
from flwr.app.message.message import make_message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run"]

RUN_ID = 1
SERVER_NODE = 1


def become_server() -> Run:
    """Flower builds no message until the process has an identity."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN_ID, SERVER_NODE, 1
    return Run.create_empty(RUN_ID)


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def set_source(message: Message, node: int) -> None:
    message.metadata.__dict__["_src_node_id"] = node


def serialise(message: Message) -> bytes:
    return bytes(message_to_proto(message).SerializeToString())


def parse(content: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(content))


def with_content(message: Message, content: RecordDict) -> Message:
    return make_message(message.metadata, content)
