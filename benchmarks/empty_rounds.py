"""Our rounds with no training: real processes, mutual TLS, the secure sum and a checkpoint each."""

import multiprocessing
import resource
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedmedi.certificates import folders
from fedmedi.certificates.credentials import CHECKPOINT_KEY_FILE, Credentials
from fedmedi.link.tls import Address
from fedmedi_client.run import attend
from fedmedi_server.checkpoints import Checkpoints
from fedmedi_server.delivery import deliver
from fedmedi_server.events import Events
from fedmedi_server.grid import LinkGrid
from fedmedi_server.judges import Verdict
from fedmedi_server.rounds import Rounds
from fedmedi_server.strategy import SecureFedAvg
from fedmedi_study.vector_federation import Vectors, VectorStudy


class Clock:
    """A judge that only notes when a round is over."""

    def __init__(self):
        self.times = []

    def compare(self, round_, model, rival):
        self.times.append(time.monotonic())
        return Verdict({"unused": 1.0})


def step_of(site):
    return site**2 / 100


def run_site(study, folder, site, address):
    own = Vectors({"model": np.full(study.sizes["model"], step_of(site), np.float32)})
    name = f"site-{site}"
    attend(study.site(own, folder / "certs" / name, folder / name), address)


def run_server(study, folder, sites, pipe):
    certs, out, parameters = folder / "certs" / "server", folder / "run", study.sizes["model"]
    out.mkdir()
    credentials, limit = Credentials.read(certs, "server"), 4 * parameters + 64
    with LinkGrid(study.study, credentials, Events(out), Address("127.0.0.1", 0), limit) as grid:
        pipe.send(grid.address)
        consortium, progress, clock = study.consortium(grid, certs, out), study.progress(), Clock()
        consortium.members.wait_for(sites, 600)
        strategy = SecureFedAvg(consortium, progress, {"model": slice(0, parameters)})
        checkpoints = Checkpoints.open(out, certs / CHECKPOINT_KEY_FILE)
        failure = Rounds(consortium, strategy, clock, progress, checkpoints).run()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        deliver(consortium.members, {}, failure)
    latest = progress.weights.latest
    pipe.send((clock.times, peak, latest.min(), latest.max()))


def measure(sites, parameters, rounds):
    """The seconds of each round after an untimed one, and the server's peak memory in bytes."""
    study = VectorStudy({"model": parameters}, {"rounds": rounds + 1})
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        folder, (near, far) = Path(scratch), context.Pipe()
        folders.init(folder / "certs", ["127.0.0.1"])

        def start(target, *arguments):
            process = context.Process(target=target, args=(study, folder, *arguments), daemon=True)
            process.start()
            return process

        processes = [start(run_server, sites, far)]
        far.close()
        address = near.recv()
        for site in range(1, sites + 1):
            folders.issue(folder / "certs", f"site-{site}")
            processes.append(start(run_site, site, address))
        times, peak, *extremes = near.recv()
        for process in processes:
            process.join()
    expected = (rounds + 1) * np.mean([step_of(site) for site in range(1, sites + 1)])
    np.testing.assert_allclose(extremes, expected, rtol=1e-5)
    return [end - start for start, end in pairwise(times)], peak
