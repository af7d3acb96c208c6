"""A site's end of the link. It dials out, and listens on no network address."""

import itertools
import queue
import socket
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import grpc
from flwr.app import Message

from fedmedi.certificates.credentials import Credentials
from fedmedi.certificates.trust import Untrusted
from fedmedi.dialogue import Greeting
from fedmedi.errors import FedMediError
from fedmedi.link import frames, tls
from fedmedi.link.relay import relay


class LinkDown(Exception):
    """The server is out of reach for now."""


class TurnedAway(LinkDown):
    """The server hung up as soon as it had seen this site's certificate."""

    def advice(self, server: tls.Address) -> str:
        return (
            f"The server at {server} refuses this site's certificate ({self}). It may be revoked, "
            "or a clock may be wrong; the server's log has the reason."
        )


@dataclass(frozen=True)
class Connection:
    greeting: Greeting
    _incoming: Iterator[bytes]
    _outgoing: "queue.SimpleQueue[Iterator[bytes] | None]"

    def announce(self, study_digest: bytes) -> None:
        self._outgoing.put(iter([study_digest]))

    def messages(self, limit: int) -> Iterator[Message]:
        return (spooled.open() for spooled in frames.receive(self._incoming, limit))

    def send(self, message: Message) -> None:
        self._outgoing.put(frames.frames(message))

    def close(self) -> None:
        """Returns once the server has all that was sent, or is gone."""
        self._outgoing.put(None)
        try:
            for _ in self._incoming:
                pass
        except grpc.RpcError:
            return


@contextmanager
def connect(server: tls.Address, credentials: Credentials, silence: float) -> Iterator[Connection]:
    with ExitStack() as stack:
        remote, first = _handshake(server, credentials)
        stack.enter_context(remote)
        path = stack.enter_context(tempfile.TemporaryDirectory(prefix="fedmedi-")) + "/link"
        door = stack.enter_context(socket.socket(socket.AF_UNIX))
        door.bind(path)
        door.listen(1)
        door.settimeout(tls.HANDSHAKE_SECONDS)
        channel = grpc.insecure_channel(f"unix:{path}", frames.channel_options(silence))
        outgoing: queue.SimpleQueue[Iterator[bytes] | None] = queue.SimpleQueue()
        stack.callback(outgoing.put, None)
        stack.callback(channel.close)
        sent = itertools.chain.from_iterable(iter(outgoing.get, None))
        incoming = channel.stream_stream(frames.METHOD)(sent)
        ends = (remote, door.accept()[0], silence, first)
        door.close()
        relaying = threading.Thread(target=relay, args=ends, daemon=True)
        relaying.start()
        try:
            yield Connection(_greeting(incoming), incoming, outgoing)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.ALREADY_EXISTS:
                raise FedMediError(
                    "Another client connected with this site's certificate. Run only one."
                ) from None
            raise LinkDown("the connection was lost") from None
        except frames.Malformed as problem:
            raise LinkDown(str(problem)) from None
        finally:
            channel.close()
            relaying.join(tls.HANDSHAKE_SECONDS)


def _greeting(incoming: Iterator[bytes]) -> Greeting:
    if (first := next(incoming, None)) is None:
        raise LinkDown("the server closed the connection")
    try:
        return Greeting.model_validate_json(first)
    except ValueError:
        raise FedMediError("The server's greeting is unknown. Use the release it runs.") from None


def _handshake(server: tls.Address, credentials: Credentials) -> tuple[ssl.SSLSocket, bytes]:
    try:
        plain = socket.create_connection((server.host, server.port), tls.HANDSHAKE_SECONDS)
        remote = tls.context(credentials).wrap_socket(plain, server_hostname=server.host)
    except ssl.SSLCertVerificationError as error:
        raise FedMediError(
            f"Refused the server at {server}: {tls.explain(error).rstrip('.')}. Use a name or "
            "address that the server's certificate has (the coordinator can add one with "
            "`fedmedi certs renew`), and the consortium's own ca.crt."
        ) from None
    except OSError as error:
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            raise FedMediError(f"Refused the server at {server}: {tls.explain(error)}.") from None
        raise LinkDown(tls.explain(error)) from None
    with ExitStack() as on_failure:
        on_failure.enter_context(remote)
        try:
            tls.verified_peer(remote, credentials, "server")
            # In TLS 1.3 the server's verdict comes after our handshake, with its first bytes.
            first = remote.recv(2**14)
        except Untrusted as reason:
            raise FedMediError(f"Refused the server at {server}: {reason}.") from None
        except TimeoutError as error:
            raise LinkDown(tls.explain(error)) from None
        except OSError as error:
            raise TurnedAway(tls.explain(error)) from None
        if not first:
            raise TurnedAway("it hung up")
        on_failure.pop_all()
    return remote, first
