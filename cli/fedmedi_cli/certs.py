"""`fedmedi certs`."""

from pathlib import Path
from typing import Annotated

import typer

from fedmedi_cli.terminal import say

app = typer.Typer(help="Make, sign and revoke certificates.", no_args_is_help=True)

Authority = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of `certs init`.")]
NewFolder = Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")]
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

    fingerprint = folders.request(folder, site)
    say(f"Send {folder / folders.REQUEST_FILE} to the coordinator. Fingerprint: {fingerprint}")


@app.command()
def sign(
    folder: Authority,
    request: Annotated[Path, typer.Argument(help="The site's site.csr.")],
    out: Annotated[Path, typer.Option(help="A new folder for the two files to send back.")],
) -> None:
    """Sign a site's request."""
    from fedmedi.certificates import folders

    site, fingerprint = folders.sign(folder, request, out)
    say(f"Signed for {site}. Fingerprint: {fingerprint}")
    say(f"If the site confirms that fingerprint, send it the files in {out}.")


@app.command()
def revoke(folder: Authority, site: SiteName) -> None:
    """Revoke a site's certificates."""
    from fedmedi.certificates import folders

    say(f"Revoked {site}. Copy {folders.revoke(folder, site)} into the server's --certs folder.")
