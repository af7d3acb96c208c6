"""Moves bytes both ways between a TLS connection and a local socket."""

import select
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

BUFFER_BYTES = 2**18
RECORD_BYTES = 2**14


class _Direction:
    def __init__(self, source: socket.socket, target: socket.socket, first: bytes = b"") -> None:
        self._source, self._target = source, target
        self._buffer = memoryview(bytearray(BUFFER_BYTES))
        self._unsent = memoryview(first)
        self.moved_at = time.monotonic()

    def step(self) -> tuple[socket.socket, int] | None:
        """Move some bytes, or else return what to wait for."""
        end, event = (
            (self._target, select.POLLOUT) if self._unsent else (self._source, select.POLLIN)
        )
        try:
            if self._unsent:
                self._flush()
            elif received := end.recv_into(self._buffer):
                self._unsent = self._buffer[: self._top_up(received)]
            else:
                raise EOFError
        except ssl.SSLWantReadError:
            return end, select.POLLIN
        except ssl.SSLWantWriteError:
            return end, select.POLLOUT
        except BlockingIOError:
            return end, event
        self.moved_at = time.monotonic()
        return None

    def _flush(self) -> None:
        with _corked(self._target, len(self._unsent) > RECORD_BYTES):
            while self._unsent:
                self._unsent = self._unsent[self._target.send(self._unsent) :]
                self.moved_at = time.monotonic()

    def _top_up(self, filled: int) -> int:
        """TLS gives 16 kB at a time, and waking the other end for each costs too much."""
        with suppress(OSError):
            while filled < BUFFER_BYTES and (more := self._source.recv_into(self._buffer[filled:])):
                filled += more
        return filled


@contextmanager
def _corked(end: socket.socket, is_bulk: bool) -> Iterator[None]:
    """TLS writes each record apart, and Linux can gather them into full segments."""
    if not (is_bulk and end.family != socket.AF_UNIX and hasattr(socket, "TCP_CORK")):
        yield
        return
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    try:
        yield
    finally:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)


def relay(
    remote: ssl.SSLSocket, local: socket.socket, silence: float, first: bytes = b""
) -> Literal["closed", "silent"]:
    """Run until either end closes, or the peer is silent for too long.

    One thread serves both directions, since a TLS socket must not be shared between threads.
    `first` is what was already read from the peer.
    """
    inbound, outbound = _Direction(remote, local, first), _Direction(local, remote)
    with remote, local:
        try:
            remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            remote.setblocking(False)
            local.setblocking(False)
            while True:
                reading, writing = inbound.step(), outbound.step()
                left = inbound.moved_at + silence - time.monotonic()
                if left <= 0:
                    return "silent"
                if reading and writing:
                    poll = select.poll()
                    for end in {reading[0], writing[0]}:
                        poll.register(end, sum({e for s, e in (reading, writing) if s is end}))
                    poll.poll(left * 1000)
        except (EOFError, OSError):
            return "closed"
