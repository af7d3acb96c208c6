"""A TCP relay on loopback that can fail like a network."""

import socket
import threading
import time
from contextlib import suppress


class Wire:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._door = socket.create_server(("127.0.0.1", 0))
        self.port = self._door.getsockname()[1]
        self._ends, self._lost, self._down_until = [], set(), 0.0
        threading.Thread(target=self._accept, daemon=True).start()

    def fail(self, seconds, silently):
        """Open connections never recover. New ones work again after `seconds`."""
        self._down_until = time.monotonic() + seconds
        self._lost.update(self._ends)
        for end in [] if silently else list(self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.fail(0, silently=False)
        self._door.shutdown(socket.SHUT_RDWR)
        for end in (self._door, *self._ends):
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._door.accept()[0], socket.socket()
                self._ends += [near, far]
                if time.monotonic() < self._down_until or far.connect_ex(self._target):
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**18):
                if source not in self._lost:
                    target.sendall(data)
        if source not in self._lost:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
