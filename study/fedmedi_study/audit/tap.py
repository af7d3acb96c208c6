"""A relay on loopback that keeps a copy of every byte, and what its copies show of TLS."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedmedi.link.tls import Address

FROM_SERVER = ".down"
_HANDSHAKE, _RECORD_KINDS = 22, {20, 21, 22, 23}
_SUPPORTED_VERSIONS = 43
_VERSIONS = {0x0303: "TLS 1.2", 0x0304: "TLS 1.3"}
_CIPHERS = {0x1301: "TLS_AES_128_GCM_SHA256", 0x1302: "TLS_AES_256_GCM_SHA384"}
UNENCRYPTED = "unencrypted"


@contextmanager
def tapped(server: Address, folder: Path) -> Iterator[Address]:
    """Each connection leaves two files in the folder, one for each direction."""
    folder.mkdir()
    copiers: list[threading.Thread] = []

    def accept() -> None:
        with suppress(OSError):
            while True:
                near, far = port.accept()[0], socket.create_connection((server.host, server.port))
                name = folder / str(len(copiers))
                for way in ((near, far, ".up"), (far, near, FROM_SERVER)):
                    own = (*way[:2], name.with_suffix(way[2]))
                    copiers.append(threading.Thread(target=_copy, args=own, daemon=True))
                    copiers[-1].start()

    with socket.create_server((server.host, 0)) as port:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield Address(server.host, port.getsockname()[1])
        finally:
            with suppress(OSError):
                port.shutdown(socket.SHUT_RDWR)
            for own in copiers:
                own.join(5)


def _copy(source: socket.socket, target: socket.socket, path: Path) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with path.open("wb") as file, suppress(OSError):
        while chunk := source.recv(2**20):
            file.write(chunk)
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def protection(answers: Path) -> str:
    """A connection's version and cipher, from its bytes alone (RFC 8446, 4.1.3 and 5.1)."""
    hello = b""
    for path in (answers.with_suffix(".up"), answers):
        records = _records(path)
        kind, hello = next(records, (0, b""))
        if kind != _HANDSHAKE or not {own for own, _ in records} <= _RECORD_KINDS:
            return UNENCRYPTED
    version, after_session = _number(hello, 4), 39 + hello[38]
    cipher, place = _number(hello, after_session), after_session + 5
    while place < len(hello):
        if _number(hello, place) == _SUPPORTED_VERSIONS:
            version = _number(hello, place + 4)
        place += 4 + _number(hello, place + 2)
    return f"{_VERSIONS.get(version, hex(version))}, {_CIPHERS.get(cipher, hex(cipher))}"


def _records(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        while head := file.read(5):
            yield head[0], file.read(_number(head, 3))


def _number(content: bytes, place: int) -> int:
    return int.from_bytes(content[place : place + 2])
