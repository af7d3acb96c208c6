"""`fedmedi client`, `doctor` and `ledger`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from fedmedi_cli.arguments import Certs, Folder, StudyFile
from fedmedi_cli.terminal import say, say_table

Server = Annotated[str, typer.Option(metavar="HOST:PORT", help="The server's address.")]
SiteRun = Annotated[
    Path, typer.Option(metavar="SITE_RUN", help="This site's folder; reuse it on a restart.")
]


def client(study: StudyFile, folder: Folder, certs: Certs, server: Server, out: SiteRun) -> None:
    """Take part in a study as one hospital."""
    from fedmedi.link.tls import Address
    from fedmedi_client.config import SiteConfig
    from fedmedi_client.run import run_site

    run_site(SiteConfig(study, folder, certs, out), Address.parse(server))
    say(f"Model: {out / 'model'}")


def doctor(
    study: StudyFile, folder: Folder, certs: Certs, server: Server, out: SiteRun = Path("site-run")
) -> None:
    """Check a site's data, certificate, connection, clock and device, and name each fix."""
    from fedmedi.link.tls import Address
    from fedmedi_client.config import SiteConfig
    from fedmedi_client.doctor import Doctor

    problems = 0
    for finding in Doctor(SiteConfig(study, folder, certs, out), Address.parse(server)).findings():
        say(f"{finding.status:<8} {finding.check:<12} {finding.text}")
        problems += finding.status == "problem"
    say(f"\nProblems: {problems}" if problems else "\nReady: run the same line with `client`.")
    raise typer.Exit(min(problems, 1))


def ledger(
    site_run: Annotated[Path, typer.Argument(help="The --out folder of a client.")],
    every: Annotated[bool, typer.Option("--all", help="List every entry.")] = False,
    head: Annotated[
        str | None,
        typer.Option(
            metavar="HASH", help="A hash noted earlier, which the ledger must still hold."
        ),
    ] = None,
) -> None:
    """Show all that left this site, and verify that the record is unchanged."""
    from fedmedi_client.ledger import Ledger

    counts, sizes, peers, first, last = Counter[str](), Counter[str](), set[str](), None, None
    for last in Ledger(site_run).verified(head and head.strip().lower()):
        first = first or last
        counts[last.kind] += 1
        sizes[last.kind] += last.bytes
        peers.update(last.peers)
        if every:
            what = f"{last.kind:<15} {last.bytes:>13,} B  {last.sum:<22} {' '.join(last.peers)}"
            say(f"{last.number:>6}  {last.time}  {what}".rstrip())
    if not (first and last):
        say("The ledger is empty.")
        return
    say(f"From {first.time} to {last.time}, to or with: {', '.join(sorted(peers))}")
    rows = [(kind, f"{count:,}", f"{sizes[kind]:,}") for kind, count in counts.items()]
    say_table([("kind", "messages", "bytes"), *rows])
    say(f"The chain of {last.number:,} entries is intact. Newest hash: {last.hash}")
    if last.kind == "farewell":
        say(f"The server was given the hash before it: {last.previous}")
