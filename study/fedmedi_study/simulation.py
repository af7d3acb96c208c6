"""A server and a process for each site, on this machine, over mutual TLS on loopback."""

import hashlib
import logging
import tempfile
import time
from pathlib import Path

from fedmedi import statistics
from fedmedi.certificates import folders
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.split import Split, plan_split, write_split
from fedmedi.errors import InputError
from fedmedi.files import require_unused, write_atomically
from fedmedi.link.tls import Address
from fedmedi_client.site import SiteConfig
from fedmedi_server.config import ServerConfig
from fedmedi_server.members import POLL_SECONDS
from fedmedi_server.run import check_site_count, listening, run_app
from fedmedi_study.site_processes import SiteProcesses

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
MAX_SITE_PROCESSES = 100


def simulate(
    study_path: Path, folder: Path, out: Path, sites: int, alpha: float, federated: bool = False
) -> None:
    """With `federated`, the server gets no patients, and the sites validate and test."""
    study = Study.read(study_path)
    require_unused(out)
    check_site_count(study, sites)
    if sites > MAX_SITE_PROCESSES:
        raise InputError(f"--sites may be at most {MAX_SITE_PROCESSES}, since each is a process.")
    SiteProcesses.prepare()
    split = plan_split(study, read_cohort(study, folder), sites, alpha)
    split.cohort.report.log()
    simulate_split(study_path, split, out, federated)


def simulate_split(study_path: Path, split: Split, out: Path, federated: bool = False) -> None:
    study, sites = split.cohort.study, len(split.site_names)
    with SiteProcesses() as processes, tempfile.TemporaryDirectory(prefix="fedmedi-") as scratch:
        training = split.cohort.take(split.rows("train"))
        # Once here, so that no site process loads a backbone of its own.
        training.warm()
        statistics.fit(study, statistics.count(study, training), split.cohort.report.file)
        write_split(split, out / "split")
        write_atomically(out / "study.toml", study_path.read_bytes(), mode=0o644)
        # The keys are of no use after the run, so they are never in its folder.
        certs = Path(scratch)
        folders.init(certs, [LOOPBACK])
        configs = [
            SiteConfig(
                out / "study.toml",
                out / "split" / "sites" / name,
                folders.issue(certs, name),
                out / "sites" / name,
                secret=hashlib.sha256(f"{study.seed} {name}".encode()).hexdigest(),
            )
            for name in split.site_names
        ]
        own = [None if federated else out / "split" / part for part in ("validation", "test")]
        server = ServerConfig(out / "study.toml", certs / "server", out, own[0], own[1], sites)
        with listening(server, Address(LOOPBACK, 0)) as grid:
            processes.start(configs, grid.address)
            deadline = time.monotonic() + study.federation.join_seconds
            while len(grid.get_node_ids()) < sites and time.monotonic() < deadline:
                processes.check()
                time.sleep(POLL_SECONDS)
            run_app(server, grid)
