"""`fedmedi certs`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmedi_cli.terminal import say

if TYPE_CHECKING:
    from cryptography import x509

app = typer.Typer(help="Make, sign, renew and revoke certificates.", no_args_is_help=True)

Authority = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of `certs init`.")]
NewFolder = Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")]
Reply = Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, to send back.")]
SiteName = Annotated[str, typer.Argument(help="The site's name, such as hospital-01.")]


@app.command()
def init(
    folder: NewFolder,
    server_name: Annotated[
        list[str],
        typer.Option(metavar="HOST", help="A name or IP address that sites dial. Repeatable."),
    ],
) -> None:
    """Make the consortium's authority and the server's certificate."""
    from fedmedi.certificates import folders

    folders.init(folder, server_name)
    say(f"Copy {folder / 'server'} to the server. Keep {folder / 'authority'} away from it.")


@app.command()
def issue(folder: Authority, site: SiteName) -> None:
    """Make a site's key and certificate here, for a simulation."""
    from fedmedi.certificates import folders

    say(f"Wrote {folders.issue(folder, site)}")


@app.command()
def request(folder: NewFolder, site: SiteName) -> None:
    """At a site: make a key, which stays here, and a request for the coordinator."""
    from fedmedi.certificates import folders
    from fedmedi.certificates.credentials import REQUEST_FILE

    fingerprint = folders.request(folder, site)
    say(f"Send {folder / REQUEST_FILE} to the coordinator.")
    say(f"Key fingerprint: {fingerprint}")


@app.command()
def sign(
    folder: Authority,
    request: Annotated[Path, typer.Argument(help="The site's site.csr.")],
    out: Reply,
    study: Annotated[
        Path | None, typer.Option("--study", metavar="STUDY", help="Send this study file with it.")
    ] = None,
) -> None:
    """Sign a site's request."""
    from fedmedi.certificates import folders

    _say_certificate("Signed", folders.sign(folder, request, out, study), out)
    say(f"If the site confirms its key's fingerprint, send it the folder {out}.")


@app.command()
def accept(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder with your key.")],
    received: Annotated[Path, typer.Argument(help="The folder that the coordinator sent.")],
) -> None:
    """Check and install a signed or renewed certificate, and the study that came with it."""
    from fedmedi.certificates import folders

    _say_certificate("Accepted", folders.accept(folder, received), folder)
    say("Confirm the authority's fingerprint with the coordinator.")
    if (received / folders.STUDY_FILE).exists():
        say(f"Read {folder / folders.STUDY_FILE}: passing it to `fedmedi client` approves it.")


@app.command()
def renew(
    folder: Authority,
    name: Annotated[str, typer.Argument(help="A site's name, or 'server'.")],
    out: Reply,
    server_name: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="A further name or address of the server. Repeatable."),
    ] = None,
) -> None:
    """Sign a party's key for another year."""
    from fedmedi.certificates import folders

    _say_certificate("Renewed", folders.renew(folder, name, out, server_name or ()), out)
    say(f"Send the folder {out} to {name}, which runs `fedmedi certs accept`.")


def _say_certificate(deed: str, certificate: "x509.Certificate", folder: Path) -> None:
    from fedmedi.certificates.credentials import AUTHORITY_FILE, read_certificate
    from fedmedi.certificates.folders import fingerprint
    from fedmedi.certificates.trust import common_name

    name, end = common_name(certificate.subject), certificate.not_valid_after_utc
    say(f"{deed} for {name} until {end:%Y-%m-%d}.")
    for whose, own in (
        ("Key", certificate),
        ("Authority", read_certificate(folder / AUTHORITY_FILE)),
    ):
        say(f"{whose} fingerprint: {fingerprint(own.public_key())}")


@app.command()
def revoke(folder: Authority, site: SiteName) -> None:
    """Revoke a site's certificates."""
    from fedmedi.certificates import folders

    revocations = folders.revoke(folder, site)
    say(f"Revoked {site}. Unless the server uses {folder / 'server'} itself, copy")
    say(f"{revocations} into its --certs folder.")
