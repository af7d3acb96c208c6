"""The server's one open port: it admits certified sites, and relays them to gRPC."""

import itertools
import logging
import socket
import threading
from contextlib import suppress
from pathlib import Path

from fedmedi.certificates.credentials import Credentials
from fedmedi.certificates.trust import Untrusted
from fedmedi.errors import InputError
from fedmedi.link import tls
from fedmedi.link.relay import relay

logger = logging.getLogger(__name__)

MAX_HANDSHAKES = 256
_POLL_SECONDS = 0.2


class Listener:
    def __init__(
        self, address: tls.Address, credentials: Credentials, grpc_path: Path, silence: float
    ) -> None:
        self._credentials, self._grpc_path, self._silence = credentials, grpc_path, silence
        self._context = tls.context(credentials)
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            self._port = socket.create_server((address.host, address.port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {address}: {error.strerror}. Choose another address or port."
            ) from None
        self._port.settimeout(_POLL_SECONDS)
        self.address = tls.Address(address.host, self._port.getsockname()[1])
        self._names: dict[str, str] = {}
        self._numbers = itertools.count()
        self._handshakes = threading.Semaphore(MAX_HANDSHAKES)
        self._closed = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)

    def start(self) -> None:
        self._accepting.start()

    def close(self) -> None:
        self._closed.set()
        self._accepting.join()
        self._port.close()

    def site_behind(self, grpc_peer: str) -> str | None:
        """Each relay binds its end to a path of its own, which gRPC reports as the peer."""
        return self._names.get(grpc_peer.rpartition("/")[2])

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                plain, (host, *_) = self._port.accept()
            except TimeoutError:
                continue
            except OSError as error:
                logger.warning("Could not accept a connection: %s", error.strerror)
                self._closed.wait(_POLL_SECONDS)
                continue
            if self._handshakes.acquire(blocking=False):
                threading.Thread(target=self._serve, args=(plain, host), daemon=True).start()
            else:
                logger.warning("Refused a connection from %s: too many handshakes", host)
                plain.close()

    def _serve(self, plain: socket.socket, host: str) -> None:
        plain.settimeout(tls.HANDSHAKE_SECONDS)
        with self._context.wrap_socket(plain, True, do_handshake_on_connect=False) as remote:
            try:
                remote.do_handshake()
                name = tls.verified_peer(remote, self._credentials, "site")
            except (OSError, Untrusted, InputError) as error:
                reason = tls.explain(error) if isinstance(error, OSError) else error
                logger.warning("Refused a connection from %s: %s", host, reason)
                return
            finally:
                self._handshakes.release()
            path = self._grpc_path.with_name(f"site-{next(self._numbers)}")
            self._names[path.name] = name
            # The socket folder is gone once the server stops.
            with suppress(OSError), socket.socket(socket.AF_UNIX) as local:
                local.bind(str(path))
                local.connect(str(self._grpc_path))
                if relay(remote, local, self._silence) == "silent":
                    logger.warning("Dropped %s: nothing heard for %g s", name, self._silence)
            del self._names[path.name]
            path.unlink(missing_ok=True)
