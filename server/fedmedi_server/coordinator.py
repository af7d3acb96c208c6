"""A study from start to end: statistics, rounds, the final model, and its delivery."""

import time
from contextlib import suppress
from typing import Literal

from flwr.serverapp import Grid
from pydantic import BaseModel, ValidationError

from fedmedi import statistics as study_statistics
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.dialogue import Finish, HeldOut, Nothing, Payload, Step, pack
from fedmedi.errors import FedMediError, InputError, listing
from fedmedi.files import locked, write_atomically
from fedmedi.layouts import layouts
from fedmedi.models.network import Network
from fedmedi.statistics import Statistics
from fedmedi.training.device import Device
from fedmedi_server.config import ServerConfig, check_run_folder, read_folders
from fedmedi_server.consortium import Consortium
from fedmedi_server.events import Events
from fedmedi_server.judges import CentralJudge, FederatedJudge, Judge
from fedmedi_server.members import POLL_SECONDS, Members, TooFewSites
from fedmedi_server.publication import Publication
from fedmedi_server.rounds import Rounds
from fedmedi_server.strategy import SecureFedAvg

QUIET_SECONDS = 15.0
"""With no number of sites given, the study starts once none has joined for this long."""
DELIVERY_SECONDS = 20.0
ALL_PARTS: HeldOut = ("validation", "test")


class FrozenStatistics(BaseModel):
    """Sites sum their statistics over one set of sites only, so a restart must not ask again."""

    format: Literal[1] = 1
    study: str
    held_out: HeldOut
    statistics: Statistics


def coordinate(config: ServerConfig, grid: Grid) -> None:
    check_run_folder(config.out)
    coordinator = Coordinator(config, grid)
    with locked(config.out):
        try:
            coordinator.run()
        except FedMediError as failure:
            coordinator.finish(str(failure))
            raise
        coordinator.finish()


class Coordinator:
    def __init__(self, config: ServerConfig, grid: Grid) -> None:
        self._config, self._study = config, Study.read(config.study)
        self._events = Events(config.out / "events.jsonl")
        self._folders = read_folders(self._study, config)
        self._network = Network(self._study, self._study.architecture).to(Device.best().kind)
        self._network.load_pretrained()
        credentials = Credentials.read(config.certs, "server")
        self._members = Members(grid, self._study, credentials, self._events)
        held_out: HeldOut = tuple(p for p in ALL_PARTS if p not in self._folders)
        self._consortium = Consortium(self._members, layouts(self._study, self._network), held_out)
        self._model_files: Payload = {}

    def run(self) -> None:
        federation, expected = self._study.federation, self._config.sites
        quiet = 0 if expected else QUIET_SECONDS
        try:
            self._members.wait_for(expected or federation.min_sites, federation.join_seconds, quiet)
        except TooFewSites as failure:
            raise FedMediError(f"The study did not start: {failure}.") from None
        statistics, initial = self._statistics(), self._network.flat()
        validator = self._judge("validation", statistics)
        if unjudged := self._study.tasks.keys() - validator.compare(0, initial, initial).gains:
            raise InputError(
                f"Fewer than three sites have validation patients for {listing(sorted(unjudged))}. "
                "Give the server a --validation folder, or raise split.validation in the study."
            )
        strategy = SecureFedAvg(self._consortium, statistics, self._network.layout)
        outcome = Rounds(self._consortium, strategy, validator).run(initial)
        if not outcome.best_round:
            raise FedMediError(f"There is no model, since {outcome.failure}.")
        publication = Publication(self._study, self._events, self._config.out, outcome)
        readouts = publication.fit_readouts(validator, statistics)
        self._model_files = publication.write_model(self._network, statistics, readouts)
        publication.write_metrics(validator, self._judge("test", statistics), readouts)
        if outcome.failure:
            raise FedMediError(
                f"The study was cut short, since {outcome.failure}. The best model so far, of "
                f"round {outcome.best_round}, was kept."
            )

    def finish(self, failure: str = "") -> None:
        """Tell every site, sampled or not, and hand it the model if there is one."""
        members = self._members
        content = pack(Finish(failure=failure), self._model_files)
        deadline = time.monotonic() + (0 if failure else DELIVERY_SECONDS)
        told: set[str] = set()
        while True:
            sites = [name for name in members.available() if name not in told]
            answered = members.ask(Step.FINISH, dict.fromkeys(sites, content), Nothing)
            told |= answered.keys()
            waiting = set(members.enrolled) - told
            if not waiting or time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        if waiting and self._model_files:
            text = f"{listing(sorted(waiting))} did not get the model; send them the model folder"
            self._events.emit("warning", text, sites=sorted(waiting))
        self._events.emit("finished", "The study has ended", failure=failure, told=sorted(told))

    def _statistics(self) -> Statistics:
        path, held_out = self._config.out / "statistics.json", self._consortium.held_out
        with suppress(FileNotFoundError, ValidationError):
            frozen = FrozenStatistics.model_validate_json(path.read_bytes())
            if (frozen.study, frozen.held_out) == (self._study.digest().hex(), held_out):
                return frozen.statistics
        topic = self._consortium.topic("statistics", 0, None, {})
        totals = self._consortium.total(topic)
        statistics = study_statistics.fit(self._study, totals)
        if withheld := [name for name in topic.blocks if name not in totals]:
            text = f"Fewer than three sites hold {listing(withheld)}: the model does without"
            self._events.emit("withheld", text, blocks=withheld)
        frozen = FrozenStatistics(
            study=self._study.digest().hex(), held_out=held_out, statistics=statistics
        )
        write_atomically(path, frozen.model_dump_json().encode())
        return statistics

    def _judge(self, part: str, statistics: Statistics) -> Judge:
        if part in self._folders:
            return CentralJudge(self._study, self._folders[part], statistics, self._network)
        return FederatedJudge(self._consortium, statistics)
