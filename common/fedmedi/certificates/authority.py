"""The certificate authority: X.509 issuing and revocation, with no files."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from fedmedi.certificates.credentials import Identity
from fedmedi.certificates.trust import USAGES, Role
from fedmedi.errors import InputError

AUTHORITY_DAYS = 3650
CERTIFICATE_DAYS = 365
CLOCK_ALLOWANCE = timedelta(hours=1)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


@dataclass(frozen=True)
class Authority:
    identity: Identity

    @classmethod
    def create(cls) -> "Authority":
        key = new_key()
        # A name of its own lets a peer tell another consortium's authority from a forged one.
        name = subject(f"FedMediFormer authority {x509.random_serial_number() % 2**32:08x}")
        draft = _draft(name, key.public_key(), AUTHORITY_DAYS, is_authority=True)
        return cls(Identity(draft.issuer_name(name).sign(key, hashes.SHA256()), key))

    def certify(
        self,
        name: str,
        key: ec.EllipticCurvePublicKey,
        role: Role,
        hosts: Sequence[str] = (),
        days: float = CERTIFICATE_DAYS,
    ) -> x509.Certificate:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.identity.key.public_key())
        draft = (
            _draft(subject(name), key, days, is_authority=False)
            .issuer_name(self.identity.certificate.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.ExtendedKeyUsage([USAGES[role]]), critical=False)
        )
        if hosts:
            names = x509.SubjectAlternativeName([_host(host) for host in hosts])
            draft = draft.add_extension(names, critical=False)
        return draft.sign(self.identity.key, hashes.SHA256())

    def revocation_list(self, serials: Iterable[int]) -> x509.CertificateRevocationList:
        """Nothing ever leaves the list, so its length numbers it."""
        now, revoked = datetime.now(UTC), sorted(set(serials))
        draft = (
            x509.CertificateRevocationListBuilder()
            .issuer_name(self.identity.certificate.subject)
            .last_update(now - CLOCK_ALLOWANCE)
            .next_update(now + timedelta(days=AUTHORITY_DAYS))
            .add_extension(x509.CRLNumber(len(revoked) + 1), critical=False)
        )
        for serial in revoked:
            entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(now)
            draft = draft.add_revoked_certificate(entry.build())
        return draft.sign(self.identity.key, hashes.SHA256())


def _draft(
    name: x509.Name, key: ec.EllipticCurvePublicKey, days: float, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    end = now + timedelta(days=days)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, end) - CLOCK_ALLOWANCE)
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, flags=re.ASCII):
            raise InputError(
                f"{host!r} is not a host name or an IP address. Give one alone, with no port, "
                "and repeat --server-name for each further one."
            ) from None
        return x509.DNSName(host.lower())
