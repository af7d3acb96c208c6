"""Whether a certificate belongs to the consortium, and to whom."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

Role = Literal["site", "server"]

USAGES: dict[Role, x509.ObjectIdentifier] = {
    "site": ExtendedKeyUsageOID.CLIENT_AUTH,
    "server": ExtendedKeyUsageOID.SERVER_AUTH,
}
SITE_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")
WARNING_DAYS = 30
SIGNATURE = ec.ECDSA(hashes.SHA256())


class Untrusted(Exception):
    """A certificate or revocation list is not to be believed. The text says why."""


@dataclass(frozen=True)
class Party:
    name: str
    certificate: x509.Certificate
    key: ec.EllipticCurvePublicKey

    def signed(self, signature: bytes, content: bytes) -> bool:
        try:
            self.key.verify(signature, content, SIGNATURE)
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True)
class Trust:
    authority: x509.Certificate
    revocations: bytes = b""
    """The newest revocation list seen, in PEM."""

    def identify(self, certificate_der: bytes, role: Role) -> Party:
        party = _issued(self.authority, certificate_der, role)
        for owner, held in ((party.name, party.certificate), ("the authority", self.authority)):
            if datetime.now(UTC) > held.not_valid_after_utc:
                raise Untrusted(
                    f"the certificate of {owner} expired on {held.not_valid_after_utc:%Y-%m-%d}"
                )
            if datetime.now(UTC) < held.not_valid_before_utc:
                raise Untrusted(f"the certificate of {owner} is not valid yet; check the clock")
        if self.has_revoked(party.certificate.serial_number):
            raise Untrusted(f"the certificate of {party.name} is revoked")
        return party

    def has_revoked(self, serial: int) -> bool:
        return serial in _revoked(self.authority, self.revocations)[1]

    def expiry_warning(self, certificate: x509.Certificate) -> str | None:
        soon, name = datetime.now(UTC) + timedelta(WARNING_DAYS), common_name(certificate.subject)
        if (end := self.authority.not_valid_after_utc) < soon:
            return f"The authority expires on {end:%Y-%m-%d}. The coordinator must make a new one"
        if (end := certificate.not_valid_after_utc) < soon:
            return (
                f"The certificate of {name} expires on {end:%Y-%m-%d}. The coordinator renews it "
                "with `fedmedi certs renew`"
            )
        return None

    def with_revocations(self, offered: bytes) -> "Trust":
        """Takes a list only if it is newer, so that nobody can turn the clock back."""
        newer = _revoked(self.authority, offered)[0] > _revoked(self.authority, self.revocations)[0]
        return replace(self, revocations=offered) if newer else self


def common_name(subject: x509.Name) -> str:
    return ",".join(str(part.value) for part in subject.get_attributes_for_oid(NameOID.COMMON_NAME))


@lru_cache(maxsize=2048)
def _issued(authority: x509.Certificate, certificate_der: bytes, role: Role) -> Party:
    try:
        certificate = x509.load_der_x509_certificate(certificate_der)
        certificate.verify_directly_issued_by(authority)
        usages = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    except (ValueError, TypeError, InvalidSignature, x509.InvalidVersion, x509.ExtensionNotFound):
        raise Untrusted("the certificate was not issued by this consortium's authority") from None
    name, key = common_name(certificate.subject), certificate.public_key()
    if list(usages) != [USAGES[role]] or not isinstance(key, ec.EllipticCurvePublicKey):
        raise Untrusted(f"the certificate of {name} is not a {role}'s")
    return Party(name, certificate, key)


@lru_cache(maxsize=16)
def _revoked(authority: x509.Certificate, pem: bytes) -> tuple[int, frozenset[int]]:
    """A list's number, and the serial numbers on it."""
    if not pem:
        return 0, frozenset()
    try:
        revocations = x509.load_pem_x509_crl(pem)
        number = revocations.extensions.get_extension_for_class(x509.CRLNumber).value.crl_number
    except (ValueError, x509.InvalidVersion, x509.ExtensionNotFound):
        raise Untrusted("the revocation list is damaged") from None
    key = authority.public_key()
    if not (isinstance(key, ec.EllipticCurvePublicKey) and revocations.is_signature_valid(key)):
        raise Untrusted("the revocation list was not signed by this consortium's authority")
    return number, frozenset(entry.serial_number for entry in revocations)
