"""A `Grid` that calls ClientApps in this process, for measuring and probing a protocol."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedmedi.link import flower_internals
from fedmedi_server.base_grid import BaseGrid


class InProcessGrid(BaseGrid):
    """Messages pass through their wire form, and only `Context.state` lasts between them."""

    def __init__(self, apps: Mapping[int, ClientApp]) -> None:
        super().__init__()
        self.apps = dict(apps)
        self.contexts = {
            node: Context(self.run.run_id, node, {}, RecordDict(), {}) for node in apps
        }
        self.is_lost: Callable[[Message], bool] = lambda _: False
        self.site_seconds: dict[int, float] = defaultdict(float)
        self.uploaded_bytes: dict[int, int] = defaultdict(int)
        self.seconds = 0.0
        """All CPU time spent in delivery, the sites' included."""
        self._pushed: dict[str, Message] = {}

    def get_node_ids(self) -> list[int]:
        return list(self.apps)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {uuid.uuid4().hex: message for message in messages}
        for message_id, message in pushed.items():
            flower_internals.set_message_id(message, message_id)
        self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in message_ids:
            if (message := self._pushed.pop(message_id, None)) and not self.is_lost(message):
                started = time.process_time()
                reply = self._deliver(message)
                self.seconds += time.process_time() - started
                yield reply

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return list(self.pull_messages(self.push_messages(messages)))

    def _deliver(self, message: Message) -> Message:
        node = message.metadata.dst_node_id
        received = flower_internals.parse(flower_internals.serialise(message))
        started = time.process_time()
        reply = self.apps[node](received, self.contexts[node])
        self.site_seconds[node] += time.process_time() - started
        sent = flower_internals.serialise(reply)
        self.uploaded_bytes[node] += len(sent)
        return flower_internals.parse(sent)
