"""`fedmedi prepare`: one folder dealt out to parties that run apart, as in containers."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from fedmedi.arrays import Array
from fedmedi.cache import cache_in
from fedmedi.certificates import folders
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.split import plan_split
from fedmedi.errors import InputError
from fedmedi.files import require_unused, write_atomically
from fedmedi.models.network import Network
from fedmedi.parties import Parties, PartyFolder
from fedmedi_server.run import check_site_count

logger = logging.getLogger(__name__)


def prepare(
    study_path: Path, folder: Path, out: Path, sites: int, alpha: float, hosts: Sequence[str]
) -> None:
    """The same call again changes nothing. Each party's folder may be a mount point."""
    study = Study.read(study_path)
    check_site_count(study, sites)
    split = plan_split(study, read_cohort(study, folder), sites, alpha)
    own, mark = out / "authority", split.mark(*hosts)
    begun, done = own / "preparing.json", own / "prepared.json"
    if done.exists() and done.read_bytes() != mark:
        raise InputError(
            f"{out}: was prepared from another study, other patients or other options. Choose a "
            "new folder. With Docker, `docker compose down --volumes` deletes the old run."
        )
    if done.exists():
        logger.info("%s is prepared already", out)
        return
    split.cohort.report.log()
    for name in ("server", *split.site_names, "authority/certs"):
        (_empty if begun.exists() else require_unused)(out / name)
    write_atomically(begun, mark, mode=0o644)
    Network.at_start(study, study.architecture)
    folders.init(own / "certs", hosts)

    def furnish(party: PartyFolder, certs: Path, patients: dict[Path, Array]) -> None:
        party.path.mkdir(exist_ok=True)
        shutil.move(certs, party.certs)
        write_atomically(party.study, study_path.read_bytes(), mode=0o644)
        for place, rows in patients.items():
            cohort = split.cohort.take(rows)
            cohort.write(place)
            # Here, so that no party has to load a backbone while all the others do.
            with cache_in(party.cache):
                cohort.warm()
        logger.info("Prepared %s", party.path)

    server = Parties(out).server
    held_out = {server.data / part: split.rows(part) for part in ("validation", "test")}
    furnish(server, own / "certs" / "server", held_out)
    for name in split.site_names:
        site = PartyFolder(out / name)
        furnish(site, folders.issue(own / "certs", name), {site.data: split.rows("train", name)})
    begun.rename(done)


def _empty(folder: Path) -> None:
    """What an interrupted call left."""
    for entry in list(folder.iterdir()) if folder.exists() else []:
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
