"""The parts of Flower's `Grid` that do not depend on how messages travel."""

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedmedi.link.flower_internals import Run, become_server


class BaseGrid(Grid):
    def __init__(self) -> None:
        self._run = become_server()

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)
