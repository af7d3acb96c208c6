"""Flower's `Grid` over our own link: one gRPC stream for each site."""

import hashlib
import logging
import queue
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc
from flwr.app import Error, Message

from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.dialogue import Greeting, Trouble
from fedmedi.link import flower_internals, frames
from fedmedi.link.tls import Address
from fedmedi_server.base_grid import BaseGrid
from fedmedi_server.events import Events
from fedmedi_server.listener import Listener, Visit

logger = logging.getLogger(__name__)

MAX_SITES = 1000
MAX_HEAD_BYTES = 2**22
_GOODBYE_SECONDS = 2.0


@dataclass(eq=False)
class _Link:
    visit: Visit
    outbox: "queue.SimpleQueue[Message | None]" = field(default_factory=queue.SimpleQueue)
    unanswered: set[str] = field(default_factory=set)
    replaced: bool = False

    @property
    def node(self) -> int:
        return int.from_bytes(hashlib.sha256(self.visit.name.encode()).digest()[:7])


class LinkGrid(BaseGrid):
    """A node's id comes from its verified certificate, never from a message."""

    def __init__(
        self, study: Study, credentials: Credentials, events: Events, listen: Address, limit: int
    ) -> None:
        super().__init__()
        self._study, self._limit = study, limit
        self._changed = threading.Condition()
        self._links: dict[int, _Link] = {}
        self._replies: dict[str, frames.Spooled | Message] = {}
        self._failures: dict[str, Message] = {}

        silence = study.federation.silence_seconds
        self._sockets = tempfile.TemporaryDirectory(prefix="fedmedi-", ignore_cleanup_errors=True)
        self._grpc_path = Path(self._sockets.name) / "grpc"
        self._listener = Listener(listen, credentials, events, self._grpc_path, silence)
        self.address = self._listener.address
        service, method = frames.METHOD.strip("/").split("/")
        handlers = {method: grpc.stream_stream_rpc_method_handler(self._join)}
        self._server = grpc.server(
            ThreadPoolExecutor(MAX_SITES),
            [grpc.method_handlers_generic_handler(service, handlers)],
            options=[*frames.channel_options(silence), ("grpc.max_concurrent_streams", 1)],
            maximum_concurrent_rpcs=MAX_SITES,
        )

    def __enter__(self) -> Self:
        self._server.add_insecure_port(f"unix:{self._grpc_path}")
        self._server.start()
        self._listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()
        with self._changed:
            for link in self._links.values():
                link.outbox.put(None)
        self._server.stop(_GOODBYE_SECONDS).wait()
        self._sockets.cleanup()

    def get_node_ids(self) -> list[int]:
        """A site that still works on a late reply is not free for more."""
        with self._changed:
            return [node for node, link in self._links.items() if not link.unanswered]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(message_id := uuid.uuid4().hex)
            flower_internals.set_message_id(message, message_id)
            failure = Message(Error(int(Trouble.GONE), "the connection was lost"), reply_to=message)
            with self._changed:
                if link := self._links.get(message.metadata.dst_node_id):
                    self._failures[message_id] = failure
                    link.unanswered.add(message_id)
                    link.outbox.put(message)
                else:
                    self._replies[message_id] = failure
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        """Each reply is read from its spool only when it is asked for."""
        for message_id in message_ids:
            with self._changed:
                reply = self._replies.pop(message_id, None)
            if reply is not None:
                yield reply if isinstance(reply, Message) else reply.open()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        deadline = None if timeout is None else time.monotonic() + timeout
        return self._collect(set(self.push_messages(messages)), deadline)

    def _collect(self, waiting: set[str], deadline: float | None) -> Iterator[Message]:
        try:
            while waiting:
                left = None if deadline is None else deadline - time.monotonic()
                with self._changed:
                    ready = self._changed.wait_for(lambda: waiting & self._replies.keys(), left)
                if not ready:
                    return
                waiting.difference_update(ready)
                yield from self.pull_messages(ready)
        finally:
            with self._changed:
                for message_id in waiting:
                    self._failures.pop(message_id, None)
                    self._replies.pop(message_id, None)

    def _join(self, incoming: Iterator[bytes], call: grpc.ServicerContext) -> Iterator[bytes]:
        visit = self._listener.visit_behind(call.peer())
        if visit is None:
            return
        yield Greeting(study=self._study.canonical(), time=time.time()).encode()
        if (announced := next(incoming, None)) != self._study.digest():
            # `fedmedi doctor` announces nothing.
            if announced is not None:
                self._listener.report(
                    f"Refused {visit.name}: it has another study file", visit.name
                )
            return
        link, visit.idle_since = _Link(visit), None
        with self._changed:
            if earlier := self._links.get(link.node):
                self._listener.report(
                    f"A newer connection of {visit.name} replaces its earlier one", visit.name
                )
                earlier.replaced = True
                self._drop(earlier)
            self._links[link.node] = link
        threading.Thread(target=self._read, args=(link, incoming), daemon=True).start()
        for message in iter(link.outbox.get, None):
            yield from frames.frames(message)
            del message
        if link.replaced:
            call.abort(grpc.StatusCode.ALREADY_EXISTS, "a newer connection has this name")

    def _read(self, link: _Link, incoming: Iterator[bytes]) -> None:
        try:
            for reply in frames.receive(incoming, self._limit, MAX_HEAD_BYTES):
                flower_internals.set_source(reply.shell, link.node)
                message_id = reply.shell.metadata.reply_to_message_id
                with self._changed:
                    if message_id not in link.unanswered:
                        raise frames.Malformed("a reply answers no message")
                    self._settle(link, message_id, reply)
                del reply
        except (frames.Malformed, OSError) as problem:
            self._listener.report(f"Dropped {link.visit.name}: {problem}", link.visit.name)
        except grpc.RpcError:
            logger.debug("The stream of %s broke", link.visit.name)
        finally:
            with self._changed:
                self._drop(link)

    def _settle(self, link: _Link, message_id: str, reply: frames.Spooled | None) -> None:
        link.unanswered.remove(message_id)
        # No failure is left for a message that nobody awaits any more.
        if failure := self._failures.pop(message_id, None):
            self._replies[message_id] = reply or failure
            self._changed.notify_all()

    def _drop(self, link: _Link) -> None:
        if self._links.get(link.node) is link:
            del self._links[link.node]
            link.visit.idle_since = time.monotonic()
        for message_id in list(link.unanswered):
            self._settle(link, message_id, None)
        link.outbox.put(None)
