"""A study from start to end: statistics, rounds, the final model, and its delivery."""

from flwr.serverapp import Grid

from fedmedi import run_model, saved_model
from fedmedi import statistics as study_statistics
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.dialogue import HeldOut, Payload
from fedmedi.errors import FedMediError, InputError, listing
from fedmedi.files import drop_torn_line, locked
from fedmedi.heartbeat import heartbeat
from fedmedi.layouts import layouts
from fedmedi.models.network import Network
from fedmedi.privacy import census
from fedmedi.statistics import Statistics
from fedmedi.training.device import Device
from fedmedi_server.checkpoints import Checkpoints
from fedmedi_server.config import ServerConfig, read_folders
from fedmedi_server.consortium import Consortium
from fedmedi_server.delivery import deliver, owed_sites
from fedmedi_server.events import Events
from fedmedi_server.judges import CentralJudge, FederatedJudge, Judge, PrivateJudge
from fedmedi_server.members import Members, TooFewSites
from fedmedi_server.pages.report import write_report
from fedmedi_server.progress import Facts, Progress
from fedmedi_server.publication import Publication
from fedmedi_server.rounds import Rounds
from fedmedi_server.run_folder import check_unfinished
from fedmedi_server.strategy import SecureFedAvg

QUIET_SECONDS = 15.0
"""With no number of sites given, the study starts once none has joined for this long."""
ALL_PARTS: HeldOut = ("validation", "test")


def coordinate(config: ServerConfig, grid: Grid) -> None:
    """Only a failure of the study itself sends the sites home. After any other, they wait."""
    with locked(config.out):
        check_unfinished(config.out)
        with heartbeat(config.out):
            coordinator = Coordinator(config, grid)
            try:
                coordinator.run()
            except FedMediError as failure:
                coordinator.finish(str(failure))
                raise
            coordinator.finish()


class Coordinator:
    def __init__(self, config: ServerConfig, grid: Grid) -> None:
        self._config, self._study = config, Study.read(config.study)
        self._events = Events(config.out)
        if self._events.path.exists():
            drop_torn_line(self._events.path)
        self._checkpoints = Checkpoints.open(config.out, config.key_path)
        self._folders = read_folders(self._study, config)
        self._held_out: HeldOut = tuple(p for p in ALL_PARTS if p not in self._folders)
        self._resumed = self._earlier_progress()
        if self._resumed:
            self._held_out = self._resumed.facts.held_out
        elif not self._held_out and config.site_audit and self._study.split.audit:
            self._held_out = ("audit",)
        self._network = Network.at_start(self._study, self._study.architecture)
        self._network.to(Device.best().kind)
        credentials = Credentials.read(config.certs, "server")
        self._members = Members(grid, self._study, credentials, self._events)
        sums = layouts(self._study, self._network)
        self._consortium = Consortium(self._members, sums, self._held_out)
        self._model_files: Payload = {}

    def run(self) -> None:
        self._announce()
        if run_model.is_final(self._config.out):
            self._model_files = saved_model.read_files(self._config.out)
            return
        self._gather()
        progress = self._resumed or self._begin()
        statistics, initial = progress.facts.statistics, progress.weights.best
        validator = self._judge("validation", statistics)
        first = None if progress.facts.round else validator.compare(0, initial, initial)
        if first and (unjudged := self._study.tasks.keys() - first.gains):
            raise InputError(
                f"Fewer than three sites have validation patients for {listing(sorted(unjudged))}. "
                "Give the server a --validation folder, or raise split.validation in the study."
            )
        del initial
        strategy = SecureFedAvg(self._consortium, progress, self._network.layout)
        failure = Rounds(self._consortium, strategy, validator, progress, self._checkpoints).run()
        if not progress.facts.best_round:
            raise FedMediError(f"There is no model, since {failure}.")
        publication = Publication(self._study, self._events, self._config.out, progress, failure)
        tester = self._judge("test", statistics)
        auditor = self._sites_as_judge(statistics) if self._held_out else None
        self._model_files = publication.publish(self._network, validator, tester, auditor)
        if publication.failure:
            raise FedMediError(
                f"The study was cut short, since {publication.failure}. The best model so far, of "
                f"round {progress.facts.best_round}, was kept. The same commands resume it."
            )

    def finish(self, failure: str = "") -> None:
        deliver(self._members, self._model_files, failure)
        if self._model_files:
            write_report(self._config.out)

    def _earlier_progress(self) -> Progress | None:
        progress, out = self._checkpoints.newest(self._events), self._config.out
        if progress is None:
            return None
        differences = self._study.differences(progress.facts.study.canonical(), "in that run")
        if not differences and {*progress.facts.held_out} - {"audit"} == {*self._held_out}:
            return progress
        if not progress.facts.round:
            return None
        if differences:
            raise InputError(
                f"{out}: holds a run of another study: "
                f"{'; '.join(differences[:5])}. "
                "Use that study file, or choose a new folder."
            )
        given = [f"--{part}" for part in ALL_PARTS if part not in progress.facts.held_out]
        raise InputError(
            f"{out}: was started with {' and '.join(given) or 'neither --validation nor --test'}. "
            "Resume it with the same options, or choose a new folder."
        )

    def _announce(self) -> None:
        study, done = self._study, self._resumed.facts.round if self._resumed else 0
        self._events.emit(
            "started",
            f"Resuming after round {done}" if self._resumed else f"Starting study {study.name!r}",
            study=study.name,
            simulated=study.simulated,
            rounds=study.federation.rounds,
            history=self._resumed.facts.history[-1:] if self._resumed else [],
            best_round=self._resumed.facts.best_round if self._resumed else 0,
            after=done,
            folders=[
                str(own.resolve()) for own in (self._config.validation, self._config.test) if own
            ],
        )

    def _gather(self) -> None:
        federation, expected = self._study.federation, self._config.sites
        try:
            if self._resumed:
                self._members.wait_for(federation.min_sites, federation.join_seconds)
                members = owed_sites(self._events, self._members.credentials.trust())
                self._members.await_return(members.intersection(self._resumed.facts.sites))
            else:
                quiet = 0 if expected else QUIET_SECONDS
                self._members.wait_for(
                    expected or federation.min_sites, federation.join_seconds, quiet
                )
        except TooFewSites as failure:
            raise FedMediError(f"The study did not start: {failure}.") from None

    def _begin(self) -> Progress:
        topic = self._consortium.topic("statistics", 0, None, {})
        totals = self._consortium.total(topic)
        counts = census.restore(self._study, totals) if self._study.privacy else totals
        statistics = study_statistics.fit(self._study, counts)
        if withheld := [name for name in topic.blocks if name not in totals]:
            text = f"Fewer than three sites hold {listing(withheld)}: the model does without"
            self._events.emit("withheld", text, blocks=withheld)
        facts = Facts(
            study=self._study,
            held_out=self._held_out,
            statistics=statistics,
            sites=self._members.available(),
        )
        progress = Progress.at_start(facts, self._network.flat())
        self._checkpoints.save(progress)
        return progress

    def _judge(self, part: str, statistics: Statistics) -> Judge:
        if part in self._folders:
            return CentralJudge(self._study, self._folders[part], statistics, self._network)
        return self._sites_as_judge(statistics)

    def _sites_as_judge(self, statistics: Statistics) -> FederatedJudge:
        return (PrivateJudge if self._study.privacy else FederatedJudge)(
            self._consortium, statistics
        )
