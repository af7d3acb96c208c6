"""One long study, to which a coordinator, a partner and a broken site do things while it runs."""

import contextlib
import json
import re
import secrets
import shutil
import socket
import ssl
import struct
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from flwr.app import Error, Message

from fedmedi.certificates import folders
from fedmedi.certificates.authority import Authority
from fedmedi.certificates.credentials import Credentials, Identity
from fedmedi.config.study import Study
from fedmedi.dialogue import Nothing, pack
from fedmedi.link import flower_internals, frames, tls
from fedmedi_client.connection import LinkDown, connect
from fedmedi_server.listener import MAX_HANDSHAKES, MAX_IDLE_CONNECTIONS
from support import Command, demo_folder, fedmedi_here, split_folder


@dataclass
class Running:
    home: Path
    server: Command
    address: tls.Address

    def line(self, certs, site="hospital-04", study=None):
        """The arguments of `client` and `doctor`."""
        data = self.home / "split" / "sites" / site
        where = ("--server", self.address, "--out", self.home / "runs" / certs.name)
        return (study or self.home / "study.toml", data, "--certs", certs, *where)

    def credentials(self, name):
        return Credentials.read(folders.issue(self.home / "certs", name), "site")

    def goes_on(self, sites=3):
        done = max(map(int, re.findall(r"Round (\d+)", self.server.log)))
        self.server.wait_for(rf"(?s)Round {done + 1}: .*Round \d+: {sites} sites")


@pytest.fixture(scope="module")
def study(start, tmp_path_factory):
    home = demo_folder(
        tmp_path_factory.mktemp("long"), 400, 99999, "fraction = 1\npatience = 99999"
    )
    split = split_folder(home, home / "split", 4)
    folders.init(home / "certs", ["127.0.0.1"])
    own = ("--certs", home / "certs" / "server", "--listen", "127.0.0.1:0", "--out", home / "run")
    server = start(
        "server", home / "study.toml", *own, "--sites", 3, "--validation", split / "validation"
    )
    running = Running(home, server, tls.Address.parse(server.wait_for(r"Listening on (\S+)")[1]))
    for name in ("hospital-01", "hospital-02", "hospital-03"):
        start("client", *running.line(folders.issue(home / "certs", name), name))
    server.wait_for("Round 1: 3 sites")
    return running


def test_a_partner_joins_in_three_commands_and_is_cut_off_when_revoked(
    study, start, tmp_path, capsys
):
    own, reply, authority = tmp_path / "north", tmp_path / "reply", study.home / "certs"
    fedmedi_here(capsys, "certs", "request", own, "north")
    enclosed = ("--study", study.home / "study.toml", "--out", reply)
    fedmedi_here(capsys, "certs", "sign", authority, own / "site.csr", *enclosed)
    assert not list(reply.glob("*.key"))
    assert fedmedi_here(capsys, "certs", "accept", own, reply).status == 0
    line = study.line(own, study=own / "study.toml")
    partner = start("client", *line)
    study.goes_on(sites=4)

    checked = fedmedi_here(capsys, "doctor", *line)
    assert (checked.status, len(re.findall("(?m)^ok ", checked.out))) == (0, 8), checked.out
    study.goes_on(sites=4)
    assert "north dropped" not in study.server.log

    fedmedi_here(capsys, "certs", "revoke", authority, "north")
    assert partner.status() == 1
    assert "may be revoked" in partner.log
    study.server.wait_for("Dropped north: the certificate of north is revoked")
    study.goes_on()
    assert re.search("problem +server .*revoked", fedmedi_here(capsys, "doctor", *line).out)


def test_the_doctor_names_each_fix(study, tmp_path, capsys, monkeypatch):
    certs = study.credentials("checked").folder

    def found(pattern, line):
        assert re.search(pattern, said := fedmedi_here(capsys, "doctor", *line).out), said

    other = tmp_path / "other.toml"
    other.write_text((study.home / "study.toml").read_text().replace("seed = 1", "seed = 2"))
    found("problem +same study .*'seed' is 2 here and 1", study.line(certs, study=other))
    found("problem +data .*is not a folder", study.line(certs, site="nowhere"))
    folders.request(tmp_path / "unsigned", "new")
    found(
        r"problem +certificate .*certs accept`.\nskipped +server .* is open",
        study.line(tmp_path / "unsigned"),
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = Running(study.home, study.server, tls.Address(*closed.getsockname()))
        found("problem +server .*refused. Check the address", nowhere.line(certs))

    own = study.home / "certs" / "authority"
    key = Credentials.read(certs, "site").identity.key.public_key()
    brief = Authority(Identity.read(own / "ca.crt", own / "ca.key")).certify(
        "checked", key, "site", days=9
    )
    (certs / "site.crt").write_bytes(brief.public_bytes(Encoding.PEM))
    found("warning +certificate .*expires on .*certs renew", study.line(certs))
    fedmedi_here(
        capsys, "certs", "renew", study.home / "certs", "checked", "--out", tmp_path / "new"
    )
    fedmedi_here(capsys, "certs", "accept", certs, tmp_path / "new")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 600)
    found(r"(?s)ok +certificate.*warning +clock .* 60\d s ahead", study.line(certs))


def test_the_servers_certificate_is_renewed_without_a_restart(study, tmp_path, capsys):
    names = ("--server-name", "localhost", "--out", tmp_path / "new")
    fedmedi_here(capsys, "certs", "renew", study.home / "certs", "server", *names)
    fedmedi_here(capsys, "certs", "accept", study.home / "certs" / "server", tmp_path / "new")
    with connect(
        tls.Address("localhost", study.address.port), study.credentials("far"), 10
    ) as link:
        assert json.loads(link.greeting.study)["name"] == "demo"


def test_a_half_copied_revocation_list_does_not_end_the_study(study):
    path = study.home / "certs" / "server" / "revoked.crl"
    path.write_bytes(path.read_bytes()[:50])
    study.server.wait_for("the list before it counts")
    study.goes_on()
    shutil.copy(study.home / "certs" / "authority" / "revoked.crl", path)


def is_closed(connection, seconds):
    connection.settimeout(seconds)
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        try:
            while connection.recv(2**16):
                pass
        except TimeoutError:
            return False
    return True


def test_idle_connections_and_garbage_shut_nobody_out(study):
    address, context = (
        (study.address.host, study.address.port),
        tls.context(study.credentials("idler")),
    )
    with contextlib.ExitStack() as stack:

        def dial(certified=False):
            plain = socket.create_connection(address)
            return stack.enter_context(
                context.wrap_socket(plain, server_hostname=address[0]) if certified else plain
            )

        strangers = [dial() for _ in range(MAX_HANDSHAKES + 20)]
        assert is_closed(strangers[0], 5)
        idlers = [dial(certified=True) for _ in range(MAX_IDLE_CONNECTIONS + 1)]
        study.server.wait_for("Dropped idler: it has too many idle connections")
        for noisy in (dial(), dial(certified=True)):
            noisy.sendall(secrets.token_bytes(4096))
            assert is_closed(noisy, 5)
        study.goes_on()
        assert all(is_closed(own, 2 * tls.HANDSHAKE_SECONDS) for own in (*strangers, *idlers))
    assert study.server.log.count("Refused a connection") < 10


def unasked():
    flower_internals.become_server()
    return frames.frames(Message(Error(1, "x"), reply_to=Message(pack(Nothing()), 1, "query")))


@pytest.mark.parametrize(
    ("name", "sent", "reason"),
    [
        ("oversized", lambda: [struct.pack(">QQ", 9, 2**40)], "past the limit"),
        ("long-head", lambda: [struct.pack(">QQ", 2**23, 0)], "past the limit"),
        ("malformed", lambda: [struct.pack(">QQ", 9, 0) + bytes([255] * 9)], "cannot be parsed"),
        ("unasked", unasked, "answers no message"),
    ],
)
def test_a_bad_message_drops_only_its_site(study, name, sent, reason):
    with contextlib.suppress(LinkDown), connect(study.address, study.credentials(name), 10) as link:
        link.announce(Study.read(study.home / "study.toml").digest())
        link._outgoing.put(iter(sent()))
        study.server.wait_for(f"Dropped {name}: .*{reason}")
    study.goes_on()


def test_a_site_that_never_enrols_holds_nobody_up(study):
    with connect(study.address, study.credentials("mute"), 60) as link:
        link.announce(Study.read(study.home / "study.toml").digest())
        assert next(link.messages(2**20)).metadata.message_type == "query.enrol"
        study.goes_on()


def test_a_second_server_cannot_share_the_folder(study, capsys):
    own = ("--certs", study.home / "certs" / "server", "--listen", "127.0.0.1:0")
    outcome = fedmedi_here(
        capsys, "server", study.home / "study.toml", *own, "--out", study.home / "run"
    )
    assert (outcome.status, "in use by another process" in outcome.err) == (2, True)
