"""The Flower ClientApp."""

import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedmedi.dialogue import Step, Trouble, size_of
from fedmedi.secure_sum.messages import Refused
from fedmedi_client.config import SiteConfig
from fedmedi_client.gate import current_sum
from fedmedi_client.ledger import Ledger
from fedmedi_client.memory import AlreadySummed
from fedmedi_client.site import Site, open_site

logger = logging.getLogger(__name__)

_LEDGER_KINDS = {
    Step.ENROL: "enrolment",
    Step.ADVERTISE: "public keys",
    Step.SHARE: "sealed shares",
    Step.UPLOAD_COUNTS: "masked counts",
    Step.UPLOAD_UPDATE: "masked update",
    Step.UPLOAD_SCORES: "masked scores",
    Step.CONFIRM: "confirmation",
    Step.RELEASE: "released shares",
    Step.FINISH: "farewell",
}


def client_app(only: Site | None = None) -> ClientApp:
    """For one site, or else for whichever site a message's context names."""

    def reply(message: Message, context: Context) -> Message:
        step = Step(message.metadata.message_type)
        config = only.config if only else SiteConfig.from_context(context)
        answer = _guarded(lambda: only or open_site(config), message, context)
        kind = _LEDGER_KINDS[step]
        if answer.has_error():
            kind = "failure" if answer.error.code == Trouble.FAILED else "refusal"
        about = () if step in (Step.ENROL, Step.FINISH) else current_sum(context.state)
        Ledger(config.out).record(kind, size_of(answer), *about)
        return answer

    flower_app = ClientApp()
    for known in Step:
        category, action = known.split(".")
        getattr(flower_app, category)(action)(reply)
    return flower_app


def _guarded(site: Callable[[], Site], message: Message, context: Context) -> Message:
    step = Step(message.metadata.message_type)
    try:
        return Message(site().answer(step, message.content, context), reply_to=message)
    except Refused as reason:
        logger.warning("Refused %s: %s", step, reason)
        code = Trouble.ALREADY_SUMMED if isinstance(reason, AlreadySummed) else Trouble.REFUSED
        error = Error(int(code), str(reason))
    except Exception:
        # An exception's text can hold patient data, so it stays here.
        logger.exception("Failed at %s", step)
        error = Error(int(Trouble.FAILED), "the site failed; its own log says why")
    return Message(error, reply_to=message)


app = client_app()
