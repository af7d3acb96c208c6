"""`fedmedi client`: the ClientApp on our own link, until the study ends."""

import logging
import time

from flwr.app import Context, RecordDict

from fedmedi.dialogue import Finish, Step, body_of
from fedmedi.errors import FedMediError, InputError
from fedmedi.files import locked, require_unused
from fedmedi.link.flower_internals import RUN_ID
from fedmedi.link.tls import Address
from fedmedi_client.app import app
from fedmedi_client.connection import Connection, LinkDown, TurnedAway, connect
from fedmedi_client.site import Site, SiteConfig, open_site

logger = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 2**34
MAX_PAUSE_SECONDS = 5.0
MAX_TURNED_AWAY = 3


def run_site(config: SiteConfig, server: Address) -> None:
    require_unused(config.out / "model")
    site = open_site(config)
    with locked(config.out):
        failure = _attend(site, server)
    if failure:
        raise FedMediError(f"The server ended the study: {failure}")


def _attend(site: Site, server: Address) -> str:
    federation, credentials = site.gate.study.federation, site.gate.credentials
    context = Context(RUN_ID, 0, site.config.node_config(), RecordDict(), {})
    deadline, failures, turned_away = time.monotonic() + federation.join_seconds, 0, 0
    while True:
        joined = False
        try:
            with connect(server, credentials, federation.silence_seconds) as connection:
                connection.announce(site.gate.study.digest())
                try:
                    site.check_study(connection.study)
                except InputError:
                    connection.close()
                    raise
                logger.info("Connected to %s as %s", server, credentials.identity.name)
                joined = True
                return _answer_messages(connection, context)
        except LinkDown as reason:
            if joined:
                deadline, failures = time.monotonic() + federation.rejoin_seconds, 0
            turned_away = turned_away + 1 if isinstance(reason, TurnedAway) else 0
            if turned_away == MAX_TURNED_AWAY:
                raise FedMediError(
                    f"The server at {server} refuses this site's certificate ({reason}). It may "
                    "be revoked, or a clock may be wrong; the server's log has the reason."
                ) from None
            if time.monotonic() > deadline:
                raise FedMediError(f"Gave up on the server at {server}: {reason}.") from None
            if failures % 60 == 0:
                logger.warning("Waiting for the server at %s: %s", server, reason)
            time.sleep(min(0.2 * 2 ** min(failures, 10), MAX_PAUSE_SECONDS))
            failures += 1


def _answer_messages(connection: Connection, context: Context) -> str:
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
