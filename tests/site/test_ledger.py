"""The record of all that left a site."""

import json
import shutil

import pytest

from fedmedi.dialogue import size_of
from fedmedi_client.ledger import Entry, Ledger
from support import demo_folder, fedmedi_here, train_in_process


@pytest.fixture
def site(trained, tmp_path):
    return shutil.copytree(trained.sites / "hospital-01", tmp_path / "site")


def edit(site, change):
    path = site / "ledger.jsonl"
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def test_it_holds_every_reply_that_the_server_got(tmp_path, certs):
    received = []

    def listen(grid, _):
        deliver = grid._deliver

        def noted(message):
            reply = deliver(message)
            if message.metadata.dst_node_id == 1:
                received.append(size_of(reply))
            return reply

        grid._deliver = noted

    trained = train_in_process(demo_folder(tmp_path / "d", 600, 1), tmp_path, certs, prepare=listen)
    entries = list(Ledger(trained.sites / "hospital-01").verified())
    assert [entry.bytes for entry in entries] == received
    [update] = [entry for entry in entries if entry.kind == "masked update"]
    assert (update.sum, update.peers) == ("update, round 1", [f"hospital-0{n}" for n in (2, 3, 4)])
    assert update.bytes == pytest.approx(4 * trained.metrics["parameters"], rel=0.02)


def test_the_command_shows_it_and_the_server_is_a_witness(trained, site, capsys):
    [head] = [e["ledger"] for e in trained.events("delivered") if e["site"] == "hospital-01"]
    shown = fedmedi_here(capsys, "ledger", site, "--all", "--head", head[:16])
    assert (shown.status, "is intact" in shown.out) == (0, True)
    assert shown.out.count("masked update") == 4 + 1
    edit(site, lambda lines: lines[:-2])
    assert fedmedi_here(capsys, "ledger", site).status == 0
    assert "cut or rewritten" in fedmedi_here(capsys, "ledger", site, "--head", head).err


def rehashed(line):
    entry = Entry.model_validate_json(line).model_copy(update={"bytes": 1})
    return entry.model_copy(update={"hash": entry.true_hash()}).model_dump_json() + "\n"


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (lambda own: [*own[:4], json.dumps(json.loads(own[4]) | {"bytes": 1}) + "\n", *own[5:]], 5),
        (lambda own: [*own[:4], rehashed(own[4]), *own[5:]], 6),
        (lambda own: own[:4] + own[5:], 5),
        (lambda own: own[1:], 1),
        (lambda own: [*own[:4], own[5], own[4], *own[6:]], 5),
        (lambda own: [*own[:4], "\n", *own[4:]], 5),
    ],
)
def test_any_change_is_found_at_its_line(site, capsys, change, line):
    edit(site, change)
    outcome = fedmedi_here(capsys, "ledger", site)
    assert (outcome.status, f"line {line}:" in outcome.err) == (1, True)


def test_a_line_that_a_crash_tore_is_replaced(site):
    whole = len(list(Ledger(site).verified()))
    edit(site, lambda lines: [*lines, lines[-1][:30]])
    assert len(list(Ledger(site).verified())) == whole
    Ledger(site).record("connection", 32)
    assert len(list(Ledger(site).verified())) == whole + 1
