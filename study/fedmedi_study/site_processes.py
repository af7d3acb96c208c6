"""The site processes of a simulation. None outlives it, however it ends."""

import logging
import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from typing import Self

import torch

from fedmedi.config.study import Study
from fedmedi.errors import FedMediError
from fedmedi.link.tls import Address
from fedmedi_client.config import SiteConfig
from fedmedi_client.run import run_site
from fedmedi_server.grid import LinkGrid
from fedmedi_server.members import POLL_SECONDS

logger = logging.getLogger(__name__)

EXIT_SECONDS = 10.0
LOG_FILE = "log.txt"

SiteRunner = Callable[[SiteConfig, Address], None]


class SiteProcesses:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._context = multiprocessing.get_context("forkserver")
        self._processes: dict[BaseProcess, SiteConfig] = {}

    @staticmethod
    def prepare(study: Study) -> None:
        """Sites fork from one process that imports PyTorch once. That loads in the meantime."""
        graph = ["fedmedi.drugs.sage"] if study.drugs else []
        private = (
            ["fedmedi_client.private_patients", "fedmedi.privacy.training"] if study.privacy else []
        )
        multiprocessing.set_forkserver_preload([__name__, "torch._dynamo", *graph, *private])
        multiprocessing.forkserver.ensure_running()

    def __enter__(self) -> Self:
        self.prepare(self._study)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        deadline = time.monotonic() + (0 if failure else EXIT_SECONDS)
        for process, config in self._processes.items():
            process.join(max(0, deadline - time.monotonic()))
            if process.exitcode != 0 and not failure:
                logger.warning("%s failed: see %s", process.name, config.out / LOG_FILE)
            process.terminate()
        for process in self._processes:
            process.join(EXIT_SECONDS)
            process.kill()

    def start(
        self, configs: Sequence[SiteConfig], server: Address, run: SiteRunner = run_site
    ) -> None:
        threads = max(1, (os.cpu_count() or 1) // max(1, len(configs)))
        for config in configs:
            process = self._context.Process(
                target=_site_main,
                args=(run, config, server, threads),
                name=config.out.name,
                daemon=True,
            )
            process.start()
            self._processes[process] = config

    def await_joining(self, grid: LinkGrid) -> None:
        deadline = time.monotonic() + self._study.federation.join_seconds
        while len(grid.get_node_ids()) < len(self._processes) and time.monotonic() < deadline:
            for process, config in self._processes.items():
                if not process.is_alive():
                    log = config.out / LOG_FILE
                    raise FedMediError(f"{process.name} did not start: see {log}.")
            time.sleep(POLL_SECONDS)


def begin_as_child(threads: int) -> None:
    """Ctrl-C is for the parent, which then ends this process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(threads)


def _site_main(run: SiteRunner, config: SiteConfig, server: Address, threads: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    begin_as_child(threads)
    config.out.mkdir(parents=True, exist_ok=True)
    layout = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(filename=config.out / LOG_FILE, level=logging.INFO, format=layout)
    try:
        run(config, server)
    except FedMediError as error:
        logger.error("%s", error)
        sys.exit(1)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
