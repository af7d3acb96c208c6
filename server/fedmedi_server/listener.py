"""The server's one open port: it admits certified sites, and relays them to gRPC."""

import itertools
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedmedi.certificates.credentials import Credentials
from fedmedi.certificates.trust import Untrusted
from fedmedi.errors import InputError
from fedmedi.link import tls
from fedmedi.link.relay import relay
from fedmedi_server.events import Events

MAX_HANDSHAKES = 128
MAX_IDLE_CONNECTIONS = 4
"""For each site, besides the one on which it takes part."""
MAX_REPORTS_A_MINUTE = 50
_POLL_SECONDS = 0.2


@dataclass(eq=False)
class Visit:
    """One connection."""

    host: str
    plain: socket.socket
    """A second handle, by which another thread can cut it."""
    name: str = ""
    certificate: bytes = b""
    idle_since: float | None = field(default_factory=time.monotonic)
    """None while the site takes part in the study over it."""
    is_cut: bool = False


class Listener:
    def __init__(
        self,
        address: tls.Address,
        credentials: Credentials,
        events: Events,
        grpc_path: Path,
        silence: float,
    ) -> None:
        self._credentials, self._events = credentials, events
        self._grpc_path, self._silence = grpc_path, silence
        self._tls = credentials.identity, tls.context(credentials)
        self._port = tls.listen(address)
        self._port.settimeout(_POLL_SECONDS)
        self.address = tls.Address(address.host, self._port.getsockname()[1])
        self._visits: dict[str, Visit] = {}
        self._numbers = itertools.count()
        self._reported: dict[str, float] = {}
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=t, daemon=True) for t in (self._accept, self._watch)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join()
        self._port.close()

    def visit_behind(self, grpc_peer: str) -> Visit | None:
        """Each relay binds its end to a path of its own, which gRPC reports as the peer."""
        return self._visits.get(grpc_peer.rpartition("/")[2])

    def report(self, text: str, site: str = "") -> None:
        """Limited, so that strangers cannot fill the disk."""
        now = time.monotonic()
        with self._lock:
            self._reported = {own: at for own, at in self._reported.items() if now - at < 60}
            if text in self._reported or (not site and len(self._reported) >= MAX_REPORTS_A_MINUTE):
                return
            self._reported[text] = now
        self._events.emit("turned-away", text, site=site)

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                plain, (host, *_) = self._port.accept()
                visit, key = Visit(host, plain.dup()), f"site-{next(self._numbers)}"
            except TimeoutError:
                continue
            except OSError as error:
                self.report(f"Could not accept a connection: {error.strerror}")
                self._closed.wait(_POLL_SECONDS)
                continue
            with self._lock:
                self._visits[key] = visit
                self._make_room()
            threading.Thread(target=self._serve, args=(plain, key), daemon=True).start()

    def _make_room(self) -> None:
        """The busiest address loses its oldest handshake, so a flood shuts out no one else."""
        strangers = [own for own in self._visits.values() if not (own.name or own.is_cut)]
        if len(strangers) > MAX_HANDSHAKES:
            [(host, _)] = Counter(own.host for own in strangers).most_common(1)
            self._cut(next(own for own in strangers if own.host == host), "too many handshakes")

    def _serve(self, plain: socket.socket, key: str) -> None:
        visit, path = self._visits[key], self._grpc_path.with_name(key)
        plain.settimeout(tls.HANDSHAKE_SECONDS)
        try:
            with self._context().wrap_socket(plain, True, do_handshake_on_connect=False) as remote:
                remote.do_handshake()
                self._certify(visit, remote)
                # The socket folder is gone once the server stops.
                with suppress(OSError), socket.socket(socket.AF_UNIX) as local:
                    local.bind(str(path))
                    local.connect(str(self._grpc_path))
                    if relay(remote, local, self._silence) == "silent":
                        self._cut(visit, f"nothing heard for {self._silence:g} s")
        except (OSError, Untrusted, InputError) as error:
            self._cut(visit, tls.explain(error) if isinstance(error, OSError) else str(error))
        finally:
            with self._lock:
                del self._visits[key]
                visit.plain.close()
            plain.close()
            path.unlink(missing_ok=True)

    def _context(self) -> ssl.SSLContext:
        """A renewed certificate counts from the next connection on."""
        if (identity := self._credentials.identity) is not self._tls[0]:
            self._tls = identity, tls.context(self._credentials)
        return self._tls[1]

    def _certify(self, visit: Visit, remote: ssl.SSLSocket) -> None:
        name = tls.verified_peer(remote, self._credentials, "site").name
        with self._lock:
            visit.certificate = remote.getpeercert(binary_form=True) or b""
            visit.name, visit.idle_since = name, time.monotonic()
            idle = [v for v in self._visits.values() if v.name == name and v.idle_since]
            for own in idle[:-MAX_IDLE_CONNECTIONS]:
                self._cut(own, "it has too many idle connections")

    def _watch(self) -> None:
        while not self._closed.wait(1):
            trust = self._credentials.trust()
            with self._lock:
                for visit in [own for own in self._visits.values() if own.name]:
                    since = visit.idle_since
                    try:
                        trust.identify(visit.certificate, "site")
                    except Untrusted as reason:
                        self._cut(visit, str(reason))
                    if since and time.monotonic() - since > tls.HANDSHAKE_SECONDS:
                        self._cut(visit, f"it took no part for {tls.HANDSHAKE_SECONDS:g} s")

    def _cut(self, visit: Visit, reason: str) -> None:
        with self._lock:
            if visit.is_cut:
                return
            visit.is_cut = True
            with suppress(OSError):
                visit.plain.shutdown(socket.SHUT_RDWR)
        who = f"Dropped {visit.name}" if visit.name else f"Refused a connection from {visit.host}"
        self.report(f"{who}: {reason}", visit.name)
