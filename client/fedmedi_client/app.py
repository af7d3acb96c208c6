"""The Flower ClientApp."""

import logging
from collections.abc import Callable

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from fedmedi.dialogue import Step
from fedmedi.secure_sum.messages import Refused
from fedmedi_client.site import SiteConfig, open_site

logger = logging.getLogger(__name__)

REFUSED, FAILED = 100, 101

Answer = Callable[[Step, RecordDict, Context], RecordDict]


def client_app(answer: Answer) -> ClientApp:
    def reply(message: Message, context: Context) -> Message:
        step = Step(message.metadata.message_type)
        try:
            return Message(answer(step, message.content, context), reply_to=message)
        except Refused as reason:
            logger.warning("Refused %s: %s", step, reason)
            return Message(Error(REFUSED, str(reason)), reply_to=message)
        except Exception:
            # An exception's text can hold patient data, so it stays here.
            logger.exception("Failed at %s", step)
            return Message(Error(FAILED, "the site failed; its own log says why"), reply_to=message)

    flower_app = ClientApp()
    for known in Step:
        category, action = known.split(".")
        getattr(flower_app, category)(action)(reply)
    return flower_app


def _answer(step: Step, content: RecordDict, context: Context) -> RecordDict:
    return open_site(SiteConfig.from_node_config(context.node_config)).answer(
        step, content, context
    )


app = client_app(_answer)
