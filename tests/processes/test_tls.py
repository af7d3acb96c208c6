"""Who gets through to a real server process, and whom a real client talks to."""

import contextlib
import shutil
import socket
import ssl
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from fedmedi.certificates import folders
from fedmedi.certificates.authority import Authority
from fedmedi.certificates.credentials import Credentials, Identity
from support import demo_folder, fedmedi_here

# Python cannot choose TLS 1.3 suites, but OpenSSL's own configuration can.
AES_128_ONLY = """
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = tls
[tls]
Ciphersuites = TLS_AES_128_GCM_SHA256
"""
DIAL = """
import socket, ssl, sys
tls = ssl.create_default_context(cafile=sys.argv[1] + "/ca.crt")
tls.load_cert_chain(sys.argv[1] + "/site.crt", sys.argv[1] + "/site.key")
link = tls.wrap_socket(socket.create_connection(("127.0.0.1", int(sys.argv[2]))), server_hostname="localhost")
print(link.cipher()[0], len(link.recv(99)))
"""  # noqa: E501


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = demo_folder(tmp_path_factory.mktemp("tls"), 200, rounds=1)
    folders.init(folder / "certs", ["localhost"])
    folders.init(folder / "foreign", ["localhost"])
    for authority, name in (("certs", "good"), ("certs", "revoked"), ("foreign", "stranger")):
        folders.issue(folder / authority, name)
    expired, own = folders.issue(folder / "certs", "expired"), folder / "certs" / "authority"
    key = Credentials.read(expired, "site").identity.key.public_key()
    authority = Authority(Identity.read(own / "ca.crt", own / "ca.key"))
    certificate = authority.certify("expired", key, "site", days=-1)
    (expired / "site.crt").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "aes128.cnf").write_text(AES_128_ONLY)
    return folder


def serve(start, home, out, **options):
    own = ("--certs", home / "certs" / "server", "--listen", "127.0.0.1:0", "--out", home / out)
    server = start("server", home / "study.toml", *own, **options)
    server.port = int(server.wait_for(r"Listening on 127.0.0.1:(\d+)")[1])
    return server


@pytest.fixture(scope="module")
def server(start, home):
    return serve(start, home, "run")


def dial(server, home, certs=None, newest=ssl.TLSVersion.TLSv1_3):
    """The version and cipher, if the server sends anything."""
    tls = ssl.create_default_context(cafile=home / "certs" / "server" / "ca.crt")
    tls.maximum_version = newest
    if certs:
        tls.load_cert_chain(*(next((home / certs).glob(f"s*.{kind}")) for kind in ("crt", "key")))
    with (
        contextlib.suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(("127.0.0.1", server.port), 30) as plain,
        tls.wrap_socket(plain, server_hostname="localhost") as link,
    ):
        return (link.version(), link.cipher()[0]) if link.recv(99) else None


def client(capsys, home, certs, address, study="study.toml"):
    own = ("--certs", home / certs, "--server", address, "--out", home / "site-run")
    return fedmedi_here(capsys, "client", home / study, home, *own)


def test_a_member_gets_tls_13_with_aes_256(server, home):
    assert dial(server, home, "certs/good") == ("TLSv1.3", "TLS_AES_256_GCM_SHA384")


def test_tls_12(server, home):
    assert dial(server, home, "certs/good", ssl.TLSVersion.TLSv1_2) is None
    server.wait_for("Refused .*: the peer does not offer TLS 1.3")


def test_a_client_with_aes_128(server, home):
    command = [sys.executable, "-c", DIAL, home / "certs" / "good", str(server.port)]
    said = subprocess.check_output(command, env={"OPENSSL_CONF": home / "aes128.cnf"})
    assert said.split() == [b"TLS_AES_128_GCM_SHA256", b"0"]
    server.wait_for("Refused .*: the cipher is TLS_AES_128_GCM_SHA256")


def test_a_server_with_aes_128(start, home, capsys):
    weak = serve(start, home, "weak", env={"OPENSSL_CONF": str(home / "aes128.cnf")})
    outcome = client(capsys, home, "certs/good", f"localhost:{weak.port}")
    assert (outcome.status, "the cipher is TLS_AES_128" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("certs", "reason"),
    [
        (None, "showed no certificate"),
        ("certs/expired", "has expired"),
        ("foreign/stranger", "not issued by this consortium's authority"),
        ("certs/server", "purpose"),
    ],
)
def test_certificates_that_the_server_refuses(server, home, certs, reason):
    assert dial(server, home, certs) is None
    server.wait_for(f"Refused a connection from 127.0.0.1: .*{reason}")


def test_a_revocation_counts_without_a_restart(server, home, capsys):
    assert dial(server, home, "certs/revoked")
    folders.revoke(home / "certs", "revoked")
    outcome = client(capsys, home, "certs/revoked", f"localhost:{server.port}")
    assert (outcome.status, "may be revoked" in outcome.err) == (1, True)
    server.wait_for("the certificate of revoked is revoked")


@pytest.mark.parametrize(
    ("certs", "host", "reason"),
    [
        ("certs/good", "127.0.0.1", "not valid for '127.0.0.1'"),
        ("foreign/stranger", "localhost", "not issued by this consortium's authority"),
        ("certs/expired", "localhost", "the certificate of expired expired on"),
    ],
)
def test_the_client_says_why_it_cannot_connect(server, home, capsys, certs, host, reason):
    outcome = client(capsys, home, certs, f"{host}:{server.port}")
    assert outcome.status
    assert reason in outcome.err


def test_a_site_with_another_study_is_told_which_setting_differs(server, home, capsys):
    other = shutil.copy(home / "study.toml", home / "other.toml")
    other.write_text(other.read_text().replace("rounds = 1", "rounds = 7"))
    outcome = client(capsys, home, "certs/good", f"localhost:{server.port}", "other.toml")
    assert outcome.status == 2
    assert "'federation.rounds' is 7 here and 1 at the server" in outcome.err
    server.wait_for("Refused good: it has another study file")
