"""Where a run stands, as told by its events."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from fedmedi_server.events import QUIET, Event, Events

LOG_LINES = 200
_STATES = {
    "joined": "ready",
    "back": "ready",
    "away": "away",
    "sitting-out": "sitting out",
    "dismissed": "dismissed",
    "dropout": "dropped out",
    "refusal": "refused",
}
_WORK = {
    "statistics": "Summing statistics",
    "weights": "Weighing the sites",
    "update": "Training",
    "comparison": "Validating",
    "validation": "Calibrating the model",
    "test": "Testing the model",
    "audit": "Auditing the model",
}


@dataclass
class SiteState:
    state: str = "ready"
    expires: str = ""
    counts: Counter[str] = field(default_factory=Counter)


@dataclass
class RunState:
    events: Events
    study: str = ""
    simulated: bool = False
    most_rounds: int = 0
    best_round: int = 0
    activity: str = ""
    ended: bool = False
    failure: str = ""
    sites: dict[str, SiteState] = field(default_factory=dict)
    rounds: dict[int, dict[str, Any]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    log: deque[Event] = field(default_factory=lambda: deque(maxlen=LOG_LINES))

    def catch_up(self) -> "RunState":
        for event in self.events.unread():
            self._apply(event)
        return self

    def traffic(self, way: str) -> int:
        return sum(record["bytes"][way] for record in self.rounds.values())

    def rounds_of(self, site: str) -> int:
        return sum(site in record["sites"] for record in self.rounds.values())

    def _apply(self, event: Event) -> None:
        kind = event["event"]
        self.counts[kind] += 1
        if kind not in QUIET:
            self.log.appendleft(event)
        if kind in _STATES:
            site = self.sites.setdefault(event["site"], SiteState())
            site.state, site.expires = _STATES[kind], event.get("expires", site.expires)
            site.counts[kind] += 1
        match kind:
            case "started":
                self._start(event)
            case "waiting":
                self.activity = event["text"]
            case "sum":
                self.activity = _WORK[event["purpose"]]
                self._rest()
                for name in self.sites.keys() & event["sites"]:
                    self.sites[name].state = (
                        "training" if event["purpose"] == "update" else "summing"
                    )
            case "round":
                self.rounds[event["round"]], self.best_round = event, event["best_round"]
                self._rest()
            case "model":
                self.activity = "Sending the model to the sites"
                self._rest()
            case "delivered" if event["site"] in self.sites:
                self.sites[event["site"]].state = "has the model" if event["model"] else "left"
            case "finished":
                self.ended, self.failure, self.activity = True, event["failure"], ""

    def _start(self, event: Event) -> None:
        self.study, self.simulated = event["study"], event["simulated"]
        self.most_rounds, self.ended, self.failure = event["rounds"], False, ""
        self.rounds = {n: own for n, own in self.rounds.items() if n <= event["after"]}
        # A round can be saved and not yet reported.
        self.rounds |= {own["round"]: own for own in event["history"]}
        self.best_round = event["best_round"]
        for site in self.sites.values():
            site.state = site.state if site.state in ("dismissed", "has the model") else "away"

    def _rest(self) -> None:
        for site in self.sites.values():
            if site.state in ("training", "summing"):
                site.state = "ready"
