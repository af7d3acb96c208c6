"""One party's certificate folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from fedmedi.certificates.trust import SIGNATURE, Role, Trust, Untrusted, common_name
from fedmedi.errors import InputError
from fedmedi.files import read_bytes

AUTHORITY_FILE = "ca.crt"
REVOCATIONS_FILE = "revoked.crl"
MAX_PEM_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @cached_property
    def name(self) -> str:
        return common_name(self.certificate.subject)

    @cached_property
    def certificate_der(self) -> bytes:
        return self.certificate.public_bytes(Encoding.DER)

    def sign(self, content: bytes) -> bytes:
        return self.key.sign(content, SIGNATURE)

    @classmethod
    def read(cls, certificate_path: Path, key_path: Path) -> "Identity":
        identity = cls(read_certificate(certificate_path), read_key(key_path))
        if identity.key.public_key() != identity.certificate.public_key():
            raise InputError(
                f"{certificate_path}: does not belong to {key_path}. Use the certificate that "
                "was signed for this key's request."
            )
        return identity


@dataclass(frozen=True)
class Credentials:
    folder: Path
    role: Role
    identity: Identity
    authority: x509.Certificate

    @classmethod
    def read(cls, folder: Path, role: Role) -> "Credentials":
        """Also checks the party's own certificate, since a peer may refuse it without a word."""
        certificate = folder / f"{role}.crt"
        if not certificate.exists():
            raise InputError(
                f"{folder}: has no {certificate.name}. Give the {role}'s own folder, which holds "
                f"{AUTHORITY_FILE}, {role}.crt and {role}.key."
            )
        identity = Identity.read(certificate, folder / f"{role}.key")
        credentials = cls(folder, role, identity, read_certificate(folder / AUTHORITY_FILE))
        try:
            credentials.trust().identify(identity.certificate_der, role)
        except Untrusted as reason:
            raise InputError(
                f"{certificate}: {reason}. Ask the coordinator for a new certificate."
            ) from None
        return credentials

    def trust(self) -> Trust:
        """Reads the revocation list afresh, so that a new one counts without a restart."""
        path = self.folder / REVOCATIONS_FILE
        # The server's list is the one that shuts revoked sites out, so it may not go missing.
        if self.role == "site" and not path.exists():
            return Trust(self.authority)
        try:
            return Trust(self.authority).with_revocations(read_bytes(path, MAX_PEM_BYTES) or b"?")
        except Untrusted as reason:
            raise InputError(f"{path}: {reason}. Copy it from the authority again.") from None


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(read_bytes(path, MAX_PEM_BYTES))
    except ValueError:
        raise InputError(f"{path}: is not a PEM certificate. Copy it again.") from None


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    content = read_bytes(path, MAX_PEM_BYTES)
    if path.stat().st_mode & 0o077:
        raise InputError(f"{path}: other users have access to this key. Run: chmod 600 {path}")
    try:
        key = load_pem_private_key(content, password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path}: is not a key made by `fedmedi certs`. Restore or replace it.")
    return key
