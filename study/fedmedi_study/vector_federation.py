"""The real server and site code around given vectors, for measuring and probing the sum."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr.clientapp import ClientApp

from fedmedi.arrays import Blocks
from fedmedi.certificates import folders
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.dialogue import Payload, Purpose, Question
from fedmedi.models.network import block_slices
from fedmedi.secure_sum.fixed_point import (
    Terms,
    encode_mean,
    encode_totals,
    encode_weights,
    mean_sizes,
    weight_sizes,
)
from fedmedi.statistics import Statistics
from fedmedi_client.app import client_app
from fedmedi_client.gate import Gate
from fedmedi_client.memory import Memory
from fedmedi_client.site import Site, SiteConfig
from fedmedi_server.consortium import Consortium
from fedmedi_server.events import Events
from fedmedi_server.members import Members
from fedmedi_server.strategy import SecureFedAvg
from fedmedi_study.in_process import InProcessGrid

FIRST_NODE = 100


@dataclass(frozen=True)
class Vectors:
    """One site's input to every sum: the blocks that it holds, and their weight."""

    blocks: Blocks
    weight: int = 1


@dataclass(frozen=True)
class _Contributor:
    own: Vectors
    layouts: Mapping[Purpose, dict[str, int]]

    def layout(self, question: Question) -> dict[str, int]:
        return self.layouts[question.purpose]

    def holds(self, question: Question, statistics: bytes) -> Collection[str]:
        return self.own.blocks.keys()

    def terms(self, question: Question, statistics: bytes, payload: Payload, seed: int) -> Terms:
        weights = dict.fromkeys(self.own.blocks, self.own.weight)
        if question.purpose == "update":
            return encode_mean(self.own.blocks, weights, question.total_weights)
        if question.purpose == "weights":
            return encode_weights(weights)
        return encode_totals(self.own.blocks)


@dataclass(frozen=True)
class VectorFederation:
    grid: InProcessGrid
    consortium: Consortium
    gates: dict[str, Gate]

    def node(self, site: str) -> int:
        return FIRST_NODE + list(self.gates).index(site)

    def strategy(self) -> SecureFedAvg:
        layout = block_slices(self.consortium.layouts["statistics"])
        return SecureFedAvg(
            self.consortium, Statistics(preprocessing={}, inputs={}, readouts={}), layout
        )


def vector_federation(
    folder: Path, sites: Sequence[Vectors], certs: Path | None = None, **federation: object
) -> VectorFederation:
    """Every site takes part in every sum. The same folder again is a restart of all parties."""
    study = Study.model_validate(
        {
            "features": {"unused": {}},
            "tasks": {"unused": {"label": "label"}},
            "federation": {"fraction": 1.0, "server_momentum": 0.0} | federation,
        }
    )
    sizes = {name: len(block) for site in sites for name, block in site.blocks.items()}
    layouts: dict[Purpose, dict[str, int]] = {
        "statistics": sizes,
        "validation": sizes,
        "weights": weight_sizes(sizes),
        "update": mean_sizes(sizes),
    }
    certs = certs or folder / "certs"
    if not (certs / "authority").exists():
        folders.init(certs, ["localhost"])
    gates = {}
    for number, own in enumerate(sites, 1):
        name = f"site-{number:03}"
        if not (certs / name).exists():
            folders.issue(certs, name)
        credentials, memory = Credentials.read(certs / name, "site"), Memory(folder / f"{name}.db")
        gates[name] = Gate(study, credentials, memory, memory.secret(), _Contributor(own, layouts))
    grid = InProcessGrid(dict(enumerate((_app(g, folder) for g in gates.values()), FIRST_NODE)))
    events = Events(folder / "events.jsonl")
    members = Members(grid, study, Credentials.read(certs / "server", "server"), events)
    members.available()
    return VectorFederation(grid, Consortium(members, layouts, held_out=()), gates)


def _app(gate: Gate, folder: Path) -> ClientApp:
    return client_app(
        Site(SiteConfig(folder, folder, gate.credentials.folder, folder), gate).answer
    )
