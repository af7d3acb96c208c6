"""The folders that `fedmedi certs` makes and changes."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from fedmedi.certificates.authority import Authority, new_key, subject
from fedmedi.certificates.credentials import (
    AUTHORITY_FILE,
    CHECKPOINT_KEY_FILE,
    MAX_PEM_BYTES,
    REQUEST_FILE,
    REVOCATIONS_FILE,
    Identity,
    read_certificate,
    read_key,
)
from fedmedi.certificates.trust import SITE_NAME, Role, Trust, Untrusted, common_name
from fedmedi.config.study import Study
from fedmedi.errors import InputError, listing, nearest
from fedmedi.files import new_folder, read_bytes, visible_files, write_atomically

STUDY_FILE = "study.toml"
_PEM = serialization.Encoding.PEM

Public = x509.Certificate | x509.CertificateRevocationList | x509.CertificateSigningRequest


def init(folder: Path, hosts: Sequence[str]) -> None:
    """Make `authority/` and `server/`. The server's folder never holds the authority's key."""
    authority, key = Authority.create(), new_key()
    certificate = authority.certify("server", key.public_key(), "server", hosts)
    revocations = authority.revocation_list([])
    with new_folder(folder / "authority") as own, new_folder(folder / "server") as server:
        _write_key(own / "ca.key", authority.identity.key)
        _write_key(server / "server.key", key)
        write_checkpoint_key(server / CHECKPOINT_KEY_FILE)
        for draft in (own, server):
            _write(draft / "server.crt", certificate)
            _write(draft / AUTHORITY_FILE, authority.identity.certificate)
            _write(draft / REVOCATIONS_FILE, revocations)


def write_checkpoint_key(path: Path) -> None:
    write_atomically(path, secrets.token_hex(32).encode() + b"\n")


def issue(folder: Path, site: str) -> Path:
    """A site's key and certificate, both made here. A real site keeps its key to itself."""
    key = new_key()
    with new_folder(folder / _site_name(site)) as draft:
        _certify(folder, site, key.public_key(), draft)
        _write_key(draft / "site.key", key)
    return folder / site


def request(folder: Path, site: str) -> str:
    """Make a key and a request to sign it. Returns the key's fingerprint."""
    key = new_key()
    builder = x509.CertificateSigningRequestBuilder().subject_name(subject(_site_name(site)))
    with new_folder(folder) as draft:
        _write_key(draft / "site.key", key)
        _write(draft / REQUEST_FILE, builder.sign(key, hashes.SHA256()))
    return fingerprint(key.public_key())


def sign(folder: Path, request_path: Path, out: Path, study: Path | None) -> x509.Certificate:
    """Only the name and the key in the request count."""
    if study:
        Study.read(study)
    try:
        signing_request = x509.load_pem_x509_csr(read_bytes(request_path, MAX_PEM_BYTES))
        key = signing_request.public_key() if signing_request.is_signature_valid else None
    except ValueError:
        key = None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise InputError(f"{request_path}: is no request from `fedmedi certs request`. Ask again.")
    site = _site_name(common_name(signing_request.subject))
    with new_folder(out) as draft:
        if study:
            write_atomically(draft / STUDY_FILE, read_bytes(study), mode=0o644)
        return _certify(folder, site, key, draft)


def renew(folder: Path, name: str, out: Path, hosts: Sequence[str] = ()) -> x509.Certificate:
    """A new certificate for the same key. The server's keeps its names, and gains `hosts`."""
    authority, own = _open(folder), folder / "authority"
    if name == "server":
        held = read_certificate(own / "server.crt")
        names = held.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        hosts = list(dict.fromkeys([*(str(known.value) for known in names), *hosts]))
        with new_folder(out) as draft:
            certificate = authority.certify(name, _key_of(held), "server", hosts)
            _write(draft / AUTHORITY_FILE, authority.identity.certificate)
            for place in (draft, own):
                _write(place / "server.crt", certificate)
        return certificate
    if hosts:
        raise InputError("Only the server's certificate has host names. Remove --server-name.")
    revoked = _revoked(folder)
    valid = [held for held in _issued_to(folder, name) if held.serial_number not in revoked]
    if not valid:
        raise InputError(f"{folder}: {name!r} is revoked. It must send a request for a new key.")
    with new_folder(out) as draft:
        return _certify(folder, name, _key_of(valid[0]), draft)


def accept(folder: Path, received: Path) -> x509.Certificate:
    """Check what `sign` or `renew` wrote, and put it beside the party's key."""
    role: Role = "server" if (folder / "server.key").exists() else "site"
    if not (folder / f"{role}.key").exists():
        raise InputError(f"{folder}: has no key. Give the folder of `certs request` first.")
    held = sorted(path.name for path in visible_files(received)) if received.is_dir() else []
    renamed = any(name.startswith("study") and name != STUDY_FILE for name in held)
    if renamed or not all((received / own).is_file() for own in (f"{role}.crt", AUTHORITY_FILE)):
        raise InputError(
            f"{received}: must be the unpacked folder with {role}.crt, {AUTHORITY_FILE} and any "
            f"{STUDY_FILE} directly in it, so named. Found: {listing(held) or 'no folder'}."
        )
    key = read_key(folder / f"{role}.key")
    certificate = read_certificate(received / f"{role}.crt")
    authority = read_certificate(received / AUTHORITY_FILE)
    if certificate.public_key() != key.public_key():
        raise InputError(f"{received}: was signed for another key than that in {folder}.")
    try:
        Trust(authority).identify(certificate.public_bytes(serialization.Encoding.DER), role)
    except Untrusted as reason:
        raise InputError(f"{received}: {reason}. Ask the coordinator for it again.") from None
    known = folder / AUTHORITY_FILE
    if known.exists() and read_certificate(known) != authority:
        raise InputError(
            f"{received}: comes from another authority than {known}. For another consortium, "
            "make a request in a new folder."
        )
    if (study := received / STUDY_FILE).exists():
        offered, approved = Study.read(study), folder / STUDY_FILE
        if not approved.exists():
            write_atomically(approved, read_bytes(study), mode=0o644)
        elif Study.read(approved).digest() != offered.digest():
            raise InputError(f"{study}: differs from {approved}. To approve it, remove the latter.")
    _write(known, authority)
    _write(folder / f"{role}.crt", certificate)
    return certificate


def revoke(folder: Path, site: str) -> Path:
    """Revoke every certificate of a site. Returns the list that the server needs."""
    authority = _open(folder)
    serials = [held.serial_number for held in _issued_to(folder, site)]
    revocations = authority.revocation_list([*_revoked(folder), *serials])
    _write(folder / "authority" / REVOCATIONS_FILE, revocations)
    if (folder / "server").is_dir():
        _write(folder / "server" / REVOCATIONS_FILE, revocations)
    return folder / "authority" / REVOCATIONS_FILE


def _certify(
    folder: Path, site: str, key: ec.EllipticCurvePublicKey, out: Path
) -> x509.Certificate:
    authority, revoked = _open(folder), _revoked(folder)
    for held in _issued(folder):
        if held.serial_number in revoked and held.public_key() == key:
            raise InputError(f"{folder}: that key was revoked. Ask for a request with a new key.")
        taken = common_name(held.subject) == site and held.serial_number not in revoked
        if taken and held.public_key() != key:
            raise InputError(
                f"{folder}: {site!r} already has a certificate for another key. Choose another "
                f"name, or first run: fedmedi certs revoke {folder} {site}"
            )
    certificate = authority.certify(site, key, "site")
    _write(folder / "authority" / "issued" / f"{certificate.serial_number:x}.crt", certificate)
    _write(out / "site.crt", certificate)
    _write(out / AUTHORITY_FILE, authority.identity.certificate)
    return certificate


def _open(folder: Path) -> Authority:
    own = folder / "authority"
    if not own.is_dir():
        raise InputError(f"{folder}: has no authority/. Give the folder of `fedmedi certs init`.")
    return Authority(Identity.read(own / AUTHORITY_FILE, own / "ca.key"))


def _issued(folder: Path) -> list[x509.Certificate]:
    return [read_certificate(path) for path in (folder / "authority" / "issued").glob("*.crt")]


def _issued_to(folder: Path, site: str) -> list[x509.Certificate]:
    issued = _issued(folder)
    if own := [held for held in issued if common_name(held.subject) == site]:
        return own
    hint = nearest(site, {common_name(held.subject) for held in issued})
    raise InputError(f"{folder}: no certificate was issued to {site!r}.{hint}")


def _key_of(certificate: x509.Certificate) -> ec.EllipticCurvePublicKey:
    return cast(ec.EllipticCurvePublicKey, certificate.public_key())


def _revoked(folder: Path) -> set[int]:
    path = folder / "authority" / REVOCATIONS_FILE
    try:
        return {entry.serial_number for entry in x509.load_pem_x509_crl(read_bytes(path))}
    except ValueError:
        raise InputError(f"{path}: is damaged. Restore it from the server's copy.") from None


def _site_name(name: str) -> str:
    if not SITE_NAME.fullmatch(name) or name in ("authority", "server"):
        raise InputError(
            f"{name!r} cannot name a site. Use up to 63 lower-case letters, digits, dots and "
            "hyphens, as in hospital-01, and neither 'server' nor 'authority'."
        )
    return name


def fingerprint(key: CertificatePublicKeyTypes) -> str:
    digest = hashes.Hash(hashes.SHA256())
    digest.update(
        key.public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
    )
    return digest.finalize()[:16].hex(" ", 2)


def _write(path: Path, item: Public) -> None:
    write_atomically(path, item.public_bytes(_PEM), mode=0o644)


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, pem, mode=0o600)
