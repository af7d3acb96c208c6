"""`fedmedi client`: the ClientApp on our own link, until the study ends."""

import logging
import random
import time

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp

from fedmedi import run_model
from fedmedi.dialogue import Finish, Step, body_of
from fedmedi.errors import FedMediError, InputError, printable
from fedmedi.files import locked
from fedmedi.heartbeat import heartbeat
from fedmedi.link.flower_internals import RUN_ID
from fedmedi.link.tls import Address
from fedmedi_client.app import client_app
from fedmedi_client.config import SiteConfig
from fedmedi_client.connection import Connection, LinkDown, TurnedAway, connect
from fedmedi_client.ledger import Ledger
from fedmedi_client.site import Site, check_study, open_site

logger = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 2**34
MAX_PAUSE_SECONDS = 5.0
MAX_TURNED_AWAY = 5
STEADY_SECONDS = 10.0
"""A connection that lasts this long ends the back-off."""


def run_site(config: SiteConfig, server: Address) -> None:
    if run_model.is_final(config.out):
        raise InputError(
            f"{config.out}: holds the model of a finished study, which is kept. For another "
            "study, choose a new folder."
        )
    site = open_site(config)
    with locked(config.out), heartbeat(config.out):
        failure = attend(site, server)
    if failure:
        raise FedMediError(f"The server ended the study: {printable(failure)}")


def attend(site: Site, server: Address) -> str:
    """Returns why the study failed, if it did."""
    study, credentials = site.gate.study, site.gate.credentials
    app, context = client_app(site), Context(RUN_ID, 0, {}, RecordDict(), {})
    heard, failures, turned_away = time.monotonic(), 0, 0
    if warning := credentials.expiry_warning():
        logger.warning("%s", warning)
    while True:
        joined = None
        try:
            with connect(server, credentials, study.federation.silence_seconds) as connection:
                _announce(site, connection, server)
                joined = time.monotonic()
                return _answer_messages(connection, app, context)
        except LinkDown as reason:
            if joined:
                heard = time.monotonic()
                failures = 0 if heard - joined > STEADY_SECONDS else failures
            turned_away = turned_away + 1 if isinstance(reason, TurnedAway) else 0
            if isinstance(reason, TurnedAway) and turned_away == MAX_TURNED_AWAY:
                raise FedMediError(reason.advice(server)) from None
            if time.monotonic() - heard > study.federation.join_seconds:
                raise FedMediError(f"Gave up on the server at {server}: {reason}.") from None
            if joined or failures % 60 == 0:
                logger.warning("Waiting for the server at %s: %s", server, reason)
            # At random, so that sites which lost the server together do not all dial at once.
            pause = min(0.2 * 2 ** min(failures, 10), MAX_PAUSE_SECONDS)
            time.sleep(pause * random.uniform(0.5, 1))
            failures += 1


def _announce(site: Site, connection: Connection, server: Address) -> None:
    digest = site.gate.study.digest()
    Ledger(site.config.out).record("connection", len(digest), peers=[str(server)])
    connection.announce(digest)
    try:
        check_study(site.config, site.gate.study, connection.greeting.study)
    except InputError:
        connection.close()
        raise
    logger.info("Connected to %s as %s", server, site.gate.credentials.identity.name)


def _answer_messages(connection: Connection, app: ClientApp, context: Context) -> str:
    for message in connection.messages(MAX_MESSAGE_BYTES):
        if message.metadata.message_type not in set(Step) or not message.has_content():
            raise FedMediError("The server sent an unknown message. Use the release that it runs.")
        context.node_id = message.metadata.dst_node_id
        reply = app(message, context)
        connection.send(reply)
        if message.metadata.message_type == Step.FINISH:
            connection.close()
            if reply.has_error():
                raise FedMediError("The model could not be saved; the log above says why.")
            return body_of(message.content, Finish).failure
    raise LinkDown("the server closed the connection")
