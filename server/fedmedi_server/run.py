"""`fedmedi server`: the ServerApp on our own link."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid

from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.errors import InputError
from fedmedi.layouts import layouts
from fedmedi.link.flower_internals import RUN_ID, SERVER_NODE
from fedmedi.link.tls import Address
from fedmedi.models.network import Network
from fedmedi.secure_sum.messages import CHECK_WORDS
from fedmedi_server.app import app
from fedmedi_server.config import ServerConfig
from fedmedi_server.events import Events
from fedmedi_server.grid import LinkGrid
from fedmedi_server.run_folder import check_free

logger = logging.getLogger(__name__)


@contextmanager
def listening(config: ServerConfig, listen: Address) -> Iterator[LinkGrid]:
    study, credentials = Study.read(config.study), Credentials.read(config.certs, "server")
    check_site_count(study, study.federation.min_sites if config.sites is None else config.sites)
    check_free(config.out)
    with LinkGrid(study, credentials, Events(config.out), listen, _largest_upload(study)) as grid:
        logger.info("Listening on %s", grid.address)
        yield grid


def run_app(config: ServerConfig, grid: Grid) -> None:
    app(grid, Context(RUN_ID, SERVER_NODE, {}, RecordDict(), config.run_config()))


def check_site_count(study: Study, sites: int) -> None:
    if sites < study.federation.min_sites:
        raise InputError(
            f"--sites {sites} is below the study's minimum of {study.federation.min_sites} "
            "(federation.min_sites, which is at least 3). Use more sites."
        )


def _largest_upload(study: Study) -> int:
    return max(
        (sum(blocks.values()) + CHECK_WORDS) * (4 if purpose == "update" else 8)
        for purpose, blocks in layouts(study, Network(study, study.architecture)).items()
    )
