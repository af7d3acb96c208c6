"""The processes that run a study's jobs, and how long they will take."""

import importlib
import logging
import multiprocessing
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from statistics import fmean

from threadpoolctl import threadpool_limits

from fedmedi.errors import FedMediError
from fedmedi.web.pages import duration_in_words
from fedmedi_study.protocol.jobs import Job
from fedmedi_study.site_processes import begin_as_child

logger = logging.getLogger(__name__)


@contextmanager
def workers(count: int) -> Iterator[Executor]:
    """Each has one thread, so the results do not depend on the number of cores."""
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _begin)
    try:
        yield pool
    except BrokenProcessPool:
        raise FedMediError(
            "A worker was killed, perhaps for lack of memory. Resume with fewer --jobs."
        ) from None
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        pool.shutdown(cancel_futures=True)


class Progress:
    """A job is expected to take as long as its like: the same arm, else the same kind of arm."""

    def __init__(self, jobs: Sequence[Job], cores: int) -> None:
        self._total, self._cores = len(jobs), cores
        self._left = {own.path: own for own in jobs}
        self._seconds: dict[object, list[float]] = defaultdict(list)
        for job in jobs:
            if job.path.exists():
                self._note(job)
        if done := self._total - len(self._left):
            logger.info("Resuming: %d of %d jobs are done", done, self._total)
        else:
            logger.info(
                "%d jobs: %d at a time", self._total, cores, extra={"progress": (0, self._total)}
            )

    def run(self, pool: Executor, jobs: Sequence[Job]) -> None:
        running = {pool.submit(own.run): own for own in jobs if own.path in self._left}
        for future in as_completed(running):
            future.result()
            self._note(job := running[future])
            place = (self._total - len(self._left), self._total)
            left = duration_in_words(sum(map(self._expected, self._left.values())) / self._cores)
            logger.info(
                "Job %d of %d: %s; about %s of training left",
                *place,
                job,
                left,
                extra={"progress": place},
            )

    def _note(self, job: Job) -> None:
        del self._left[job.path]
        seconds = job.outcome().facts.seconds
        for likeness in _likenesses(job):
            self._seconds[likeness].append(seconds)

    def _expected(self, job: Job) -> float:
        return fmean(next(filter(None, map(self._seconds.get, _likenesses(job)))))


def _likenesses(job: Job) -> list[object]:
    return [(job.arm.name, job.trial is None), job.arm.name, type(job.arm), None]


def _begin() -> None:
    begin_as_child(1)
    threadpool_limits(1)
    # Else the first optimiser imports it, in the time of the first job.
    importlib.import_module("torch._dynamo")
    # What a federation has to say is in its own folder.
    logging.disable(logging.WARNING)
