"""A server and a process for each site, on this machine, over mutual TLS on loopback."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from fedmedi import run_model, statistics
from fedmedi.augmentation.balancing import Quality
from fedmedi.augmentation.report import read_qualities
from fedmedi.cache import Cache
from fedmedi.certificates import folders
from fedmedi.certificates.credentials import CHECKPOINT_KEY_FILE
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.split import Split, plan_split, write_split
from fedmedi.errors import InputError
from fedmedi.files import require_unused, write_atomically
from fedmedi.link.tls import Address
from fedmedi_client.config import SiteConfig
from fedmedi_client.synthetic import FOLDER
from fedmedi_server.config import ServerConfig
from fedmedi_server.run import check_site_count, listening, run_app
from fedmedi_server.run_folder import check_free
from fedmedi_study.site_processes import SiteProcesses

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
MAX_SITE_PROCESSES = 100
MARK_FILE = "simulation.json"


def simulate(
    study_path: Path,
    folder: Path,
    out: Path,
    sites: int,
    alpha: float,
    federated: bool = False,
    on_start: Callable[[], None] = lambda: None,
) -> None:
    """With `federated`, the server gets no patients, and the sites validate and test."""
    study = Study.read(study_path)
    if (out / MARK_FILE).exists():
        check_free(out)
    else:
        require_unused(out)
    check_site_count(study, sites)
    if sites > MAX_SITE_PROCESSES:
        raise InputError(f"--sites may be at most {MAX_SITE_PROCESSES}, since each is a process.")
    SiteProcesses.prepare(study)
    split = plan_split(study, read_cohort(study, folder), sites, alpha)
    if len(split.site_names) > MAX_SITE_PROCESSES:
        raise InputError(
            f"The column {study.split.by!r} makes more than {MAX_SITE_PROCESSES} sites, and each "
            "is a process. Group its values."
        )
    split.cohort.report.log()
    on_start()
    simulate_split(study_path, split, out, federated)


def simulate_split(study_path: Path, split: Split, out: Path, federated: bool = False) -> None:
    study = split.cohort.study
    with SiteProcesses(study) as processes:
        training = split.cohort.take(split.rows("train"))
        # Once here, so that no site process loads a backbone of its own.
        training.warm()
        statistics.fit(study, statistics.count(study, training), split.cohort.report.file)
        _lay_out(study_path, split, out, federated)
        with (
            parties(study, out, split.site_names, federated) as (server, sites),
            listening(server, Address(LOOPBACK, 0)) as grid,
        ):
            processes.start([own for own in sites if not run_model.is_final(own.out)], grid.address)
            processes.await_joining(grid)
            run_app(server, grid)
    for name, qualities in augmentation_at_sites(out).items():
        for own in qualities:
            logger.info("%s: %s", name, own)


@contextmanager
def parties(
    study: Study, out: Path, names: Sequence[str], federated: bool = False
) -> Iterator[tuple[ServerConfig, list[SiteConfig]]]:
    """Of a run that has its `study.toml` and `split`. Their keys are never in its folder."""
    with tempfile.TemporaryDirectory(prefix="fedmedi-") as scratch:
        folders.init(certs := Path(scratch), [LOOPBACK])
        sites = [
            SiteConfig(
                out / "study.toml",
                out / "split" / "sites" / name,
                folders.issue(certs, name),
                out / "sites" / name,
                secret=hashlib.sha256(f"{study.seed} {name}".encode()).hexdigest(),
            )
            for name in names
        ]
        own = [None if federated else out / "split" / part for part in ("validation", "test")]
        # The audit of a simulation finds its non-members in the server's folders.
        server = ServerConfig(
            out / "study.toml",
            certs / "server",
            out,
            own[0],
            own[1],
            len(sites),
            _checkpoint_key(),
            site_audit=False,
        )
        yield server, sites


def augmentation_at_sites(run: Path) -> dict[str, list[Quality]]:
    """Only a simulation can tell. A real site's report stays with it."""
    return {own.parent.name: read_qualities(own) for own in sorted(run.glob(f"sites/*/{FOLDER}"))}


def _lay_out(study_path: Path, split: Split, out: Path, federated: bool) -> None:
    """A simulation that was interrupted resumes, but only with the same study and patients."""
    mark = split.mark(federated)
    if not (out / MARK_FILE).exists():
        write_atomically(out / MARK_FILE, mark, mode=0o644)
    elif (out / MARK_FILE).read_bytes() != mark:
        raise InputError(
            f"{out}: holds an unfinished simulation of another study, other patients or other "
            "options. Use those to resume it, or choose a new folder."
        )
    write_atomically(out / "study.toml", study_path.read_bytes(), mode=0o644)
    if not (out / "split").exists():
        write_split(split, out / "split")


def _checkpoint_key() -> Path:
    """It must outlast the certificates, and lie outside the run."""
    path = Cache.named("simulations").folder / CHECKPOINT_KEY_FILE
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            folders.write_checkpoint_key(path)
    return path
