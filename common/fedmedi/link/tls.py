"""TLS 1.3 with AES-256-GCM and a certificate on both sides. There is no other mode."""

import re
import socket
import ssl
from dataclasses import dataclass

from fedmedi.certificates.credentials import AUTHORITY_FILE, Credentials
from fedmedi.certificates.trust import Party, Role, Untrusted
from fedmedi.errors import InputError

CIPHER = "TLS_AES_256_GCM_SHA384"
HANDSHAKE_SECONDS = 15.0


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip())
        if not match or int(match[3]) > 65535:
            raise InputError(f"{text!r} is no address. Give HOST:PORT, as in fl.example.org:9443.")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}: {error.strerror}. Choose another address or port."
        ) from None


def context(credentials: Credentials) -> ssl.SSLContext:
    folder, role = credentials.folder, credentials.role
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if role == "server" else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    tls.hostname_checks_common_name = False
    tls.set_alpn_protocols(["h2"])
    tls.load_verify_locations(folder / AUTHORITY_FILE)
    tls.load_cert_chain(folder / f"{role}.crt", folder / f"{role}.key")
    if role == "server":
        # A resumed session would show no certificate.
        tls.num_tickets = 0
    return tls


def verified_peer(connection: ssl.SSLSocket, credentials: Credentials, role: Role) -> Party:
    """Call it before any byte is relayed: `ssl` cannot limit TLS 1.3 suites."""
    cipher = connection.cipher()
    if cipher is None or cipher[0] != CIPHER:
        raise Untrusted(f"the cipher is {cipher and cipher[0]}, and only {CIPHER} is allowed")
    return credentials.trust().identify(connection.getpeercert(binary_form=True) or b"", role)


def explain(error: OSError) -> str:
    """Why a handshake failed, in the words of a log."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if "issuer" in error.verify_message or "self-signed" in error.verify_message:
            return "the certificate was not issued by this consortium's authority"
        return error.verify_message
    if isinstance(error, TimeoutError):
        return f"no answer within {HANDSHAKE_SECONDS:g} s"
    match getattr(error, "reason", None):
        case "UNSUPPORTED_PROTOCOL" | "TLSV1_ALERT_PROTOCOL_VERSION":
            return "the peer does not offer TLS 1.3"
        case "PEER_DID_NOT_RETURN_A_CERTIFICATE":
            return "the peer showed no certificate"
        case "WRONG_VERSION_NUMBER" | "HTTP_REQUEST":
            return "the peer does not speak TLS"
        case str(reason):
            return reason.lower().replace("_", " ")
    return error.strerror or str(error)
