import shutil

import pytest

from fedmedi import InputError
from fedmedi.certificates.credentials import Credentials
from fedmedi.certificates.trust import Untrusted
from support import fedmedi_here


@pytest.fixture
def authority(tmp_path, capsys):
    fedmedi_here(capsys, "certs", "init", tmp_path / "pki", "--server-name", "fl.example.org")
    return tmp_path / "pki"


def test_keys_are_private_and_the_server_never_holds_the_authoritys(authority, capsys):
    fedmedi_here(capsys, "certs", "issue", authority, "north")
    modes = {str(k.relative_to(authority)): k.stat().st_mode for k in authority.rglob("*.key")}
    names = ["authority/ca.key", "server/server.key", "server/checkpoint.key", "north/site.key"]
    assert modes == dict.fromkeys(names, 0o100600)


def test_a_key_that_others_can_read_is_refused(authority):
    (authority / "server" / "server.key").chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        Credentials.read(authority / "server", "server")


def test_request_sign_and_revoke(authority, tmp_path, capsys):
    own, back = tmp_path / "own", tmp_path / "back"
    asked = fedmedi_here(capsys, "certs", "request", own, "north").out
    signed = fedmedi_here(capsys, "certs", "sign", authority, own / "site.csr", "--out", back).out
    assert asked.split("Key fingerprint: ")[1] in signed
    assert sorted(path.name for path in back.iterdir()) == ["ca.crt", "site.crt"]
    shutil.copytree(back, own, dirs_exist_ok=True)
    certificate = Credentials.read(own, "site").identity.certificate_der
    server = Credentials.read(authority / "server", "server")
    earlier = server.trust()
    assert earlier.identify(certificate, "site").name == "north"

    fedmedi_here(capsys, "certs", "revoke", authority, "north")
    with pytest.raises(Untrusted, match="revoked"):
        server.trust().with_revocations(earlier.revocations).identify(certificate, "site")


def test_a_name_is_given_to_one_key_only(authority, tmp_path, capsys):
    fedmedi_here(capsys, "certs", "issue", authority, "north")
    fedmedi_here(capsys, "certs", "request", tmp_path / "own", "north")
    request = tmp_path / "own" / "site.csr"
    outcome = fedmedi_here(capsys, "certs", "sign", authority, request, "--out", tmp_path / "back")
    assert (outcome.status, "already has a certificate" in outcome.err) == (2, True)


def test_an_authority_is_never_overwritten(authority, capsys):
    key = (authority / "authority" / "ca.key").read_bytes()
    assert fedmedi_here(capsys, "certs", "init", authority, "--server-name", "other").status == 2
    assert (authority / "authority" / "ca.key").read_bytes() == key


@pytest.mark.parametrize("name", ["../north", "server", "North Clinic", ""])
def test_names_that_no_site_may_have(authority, capsys, name):
    assert fedmedi_here(capsys, "certs", "issue", authority, name).status == 2


def test_only_a_reply_for_this_key_and_consortium_is_accepted(authority, tmp_path, capsys):
    def signed(pki, site):
        reply = tmp_path / f"{pki.name}-{site}"
        fedmedi_here(capsys, "certs", "sign", pki, tmp_path / site / "site.csr", "--out", reply)
        return fedmedi_here(capsys, "certs", "accept", tmp_path / "north", reply)

    fedmedi_here(capsys, "certs", "init", tmp_path / "other", "--server-name", "other")
    for site in ("north", "south"):
        fedmedi_here(capsys, "certs", "request", tmp_path / site, site)
    assert "another key" in signed(authority, "south").err
    assert signed(authority, "north").status == 0
    assert "another authority" in signed(tmp_path / "other", "north").err


def test_a_revoked_key_is_neither_renewed_nor_signed_again(authority, tmp_path, capsys):
    fedmedi_here(capsys, "certs", "request", tmp_path / "own", "north")
    sign = ("certs", "sign", authority, tmp_path / "own" / "site.csr", "--out")
    fedmedi_here(capsys, *sign, tmp_path / "first")
    fedmedi_here(capsys, "certs", "revoke", authority, "north")
    for command in (sign, ("certs", "renew", authority, "north", "--out")):
        outcome = fedmedi_here(capsys, *command, tmp_path / "again")
        assert (outcome.status, "revoked" in outcome.err) == (2, True)
