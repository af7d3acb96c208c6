"""The end of a study: every site is told, sampled or not, and gets the model if there is one."""

import time

from fedmedi.certificates.trust import Trust
from fedmedi.dialogue import Farewell, Finish, Payload, Step, pack
from fedmedi.errors import listing
from fedmedi_server.events import Events
from fedmedi_server.members import POLL_SECONDS, Members

DELIVERY_SECONDS = 20.0


def deliver(members: Members, model: Payload, failure: str) -> None:
    events, content = members.events, pack(Finish(failure=failure), model)
    deadline = time.monotonic() + (0 if failure else DELIVERY_SECONDS)
    owed, told = owed_sites(events, members.credentials.trust()), set[str]()
    while True:
        sites = [name for name in members.connected() if name not in told]
        for name, farewell in members.ask(
            Step.FINISH, dict.fromkeys(sites, content), Farewell
        ).items():
            told.add(name)
            members.forget(name)
            facts = {"site": name, "ledger": farewell.ledger, "model": bool(model)}
            events.emit(
                "delivered", f"{name} was told of the end", None, **facts, final=not failure
            )
        waiting = sorted((owed | set(members.enrolled)) - told)
        if not waiting or time.monotonic() > deadline:
            break
        time.sleep(POLL_SECONDS)
    if waiting and model:
        text = f"{listing(waiting)} did not get the model; send them the model folder"
        events.emit("warning", text, sites=waiting)
    events.emit("finished", "The study has ended", failure=failure, told=sorted(told))


def owed_sites(events: Events, trust: Trust) -> set[str]:
    """The members that lack the final model, also those that joined before a restart."""
    owed = set()
    for event in Events(events.run).unread():
        if event["event"] == "joined" and not trust.has_revoked(int(event["serial"], 16)):
            owed.add(event["site"])
        elif event["event"] == "dismissed" or event.get("final"):
            owed.discard(event["site"])
    return owed
