"""One party's certificate folder."""

import logging
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from fedmedi.certificates.trust import SIGNATURE, Role, Trust, Untrusted, common_name
from fedmedi.errors import InputError
from fedmedi.files import read_bytes

logger = logging.getLogger(__name__)

AUTHORITY_FILE = "ca.crt"
REVOCATIONS_FILE = "revoked.crl"
REQUEST_FILE = "site.csr"
CHECKPOINT_KEY_FILE = "checkpoint.key"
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


@dataclass
class Credentials:
    folder: Path
    role: Role
    authority: x509.Certificate
    _trust: Trust | None = None
    _problem: str = ""

    @classmethod
    def read(cls, folder: Path, role: Role) -> "Credentials":
        """Also checks the party's own certificate, since a peer may refuse it without a word."""
        certificate = folder / f"{role}.crt"
        if not certificate.exists():
            fix = (
                "Once the coordinator has signed the request, run `fedmedi certs accept`."
                if (folder / REQUEST_FILE).exists()
                else f"Give the {role}'s own folder, with ca.crt, {role}.crt and {role}.key."
            )
            raise InputError(f"{folder}: has no {certificate.name}. {fix}")
        credentials = cls(folder, role, read_certificate(folder / AUTHORITY_FILE))
        try:
            credentials.trust().identify(credentials.identity.certificate_der, role)
        except Untrusted as reason:
            raise InputError(
                f"{certificate}: {reason}. Ask the coordinator for a new certificate."
            ) from None
        return credentials

    @property
    def identity(self) -> Identity:
        """Read again when its files change, so that a renewal needs no restart."""
        paths = (self.folder / f"{self.role}.crt", self.folder / f"{self.role}.key")
        stamps = [path.stat() for path in paths if path.exists()]
        return _identity(*paths, tuple((own.st_ino, own.st_ctime_ns) for own in stamps))

    def expiry_warning(self) -> str | None:
        return self.trust().expiry_warning(self.identity.certificate)

    def trust(self) -> Trust:
        """Reads the revocation list afresh, so that a new one counts without a restart."""
        try:
            self._trust, self._problem = self._newer_trust(), ""
        except InputError as problem:
            # A list that is being copied in is damaged for a moment.
            if self._trust is None:
                raise
            if self._problem != str(problem):
                logger.warning("%s Until then, the list before it counts.", problem)
            self._problem = str(problem)
        return self._trust

    def _newer_trust(self) -> Trust:
        path, known = self.folder / REVOCATIONS_FILE, self._trust or Trust(self.authority)
        # The server's list is the one that shuts revoked sites out, so it may not go missing.
        if self.role == "site" and not path.exists():
            return known
        try:
            return known.with_revocations(read_bytes(path, MAX_PEM_BYTES) or b"?")
        except Untrusted as reason:
            raise InputError(f"{path}: {reason}. Copy it from the authority again.") from None


@lru_cache(maxsize=256)
def _identity(certificate: Path, key: Path, stamp: object) -> Identity:
    return Identity.read(certificate, key)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(read_bytes(path, MAX_PEM_BYTES))
    except ValueError:
        raise InputError(f"{path}: is not a PEM certificate. Copy it again.") from None


def read_secret(path: Path) -> bytes:
    content = read_bytes(path, MAX_PEM_BYTES)
    if path.stat().st_mode & 0o077:
        raise InputError(f"{path}: other users have access to this key. Run: chmod 600 {path}")
    return content


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    content = read_secret(path)
    try:
        key = load_pem_private_key(content, password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path}: is not a key made by `fedmedi certs`. Restore or replace it.")
    return key
