"""The real server and site code around given vectors, for measuring and probing the sum."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid

from fedmedi.arrays import Blocks
from fedmedi.certificates import folders
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.site import Policy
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
from fedmedi_client.config import SiteConfig
from fedmedi_client.gate import Gate
from fedmedi_client.memory import Memory
from fedmedi_client.site import Site
from fedmedi_server.consortium import Consortium
from fedmedi_server.events import Events
from fedmedi_server.members import Members
from fedmedi_server.progress import Facts, Progress
from fedmedi_server.strategy import SecureFedAvg
from fedmedi_study.in_process import InProcessGrid

FIRST_NODE = 100


@dataclass(frozen=True)
class Vectors:
    """One site's input to every sum: the blocks that it holds, and their weight."""

    blocks: Blocks
    weight: int = 1
    least: int = 3
    """Its policy's minimum of participants."""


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
class VectorStudy:
    """A study whose model is only blocks of these sizes. Every site takes part in every sum."""

    sizes: dict[str, int]
    federation: Mapping[str, object]

    @property
    def study(self) -> Study:
        return Study.model_validate(
            {
                "features": {"unused": {}},
                "tasks": {"unused": {"label": "label"}},
                "federation": {"fraction": 1.0, "server_momentum": 0.0, **self.federation},
            }
        )

    @property
    def layouts(self) -> dict[Purpose, dict[str, int]]:
        return {
            "statistics": self.sizes,
            "validation": self.sizes,
            "weights": weight_sizes(self.sizes),
            "update": mean_sizes(self.sizes),
        }

    def site(self, own: Vectors, certs: Path, out: Path) -> Site:
        credentials, memory = Credentials.read(certs, "site"), Memory(out / "memory.sqlite")
        contributor, policy = _Contributor(own, self.layouts), Policy(min_participants=own.least)
        gate = Gate(self.study, credentials, memory, memory.secret(), contributor, policy)
        return Site(SiteConfig(out, out, certs, out), gate)

    def consortium(self, grid: Grid, certs: Path, out: Path) -> Consortium:
        members = Members(grid, self.study, Credentials.read(certs, "server"), Events(out))
        return Consortium(members, self.layouts, held_out=())

    def progress(self) -> Progress:
        statistics = Statistics(preprocessing={}, inputs={}, readouts={})
        facts = Facts(study=self.study, held_out=(), statistics=statistics, sites=[])
        return Progress.at_start(facts, np.zeros(sum(self.sizes.values()), np.float32))


@dataclass(frozen=True)
class VectorFederation:
    study: VectorStudy
    grid: InProcessGrid
    consortium: Consortium
    gates: dict[str, Gate]

    def node(self, site: str) -> int:
        return FIRST_NODE + list(self.gates).index(site)

    def strategy(self) -> SecureFedAvg:
        return SecureFedAvg(self.consortium, self.study.progress(), block_slices(self.study.sizes))


def vector_federation(
    folder: Path, sites: Sequence[Vectors], certs: Path | None = None, **federation: object
) -> VectorFederation:
    """All in this process. The same folder again is a restart of all parties."""
    sizes = {name: len(block) for site in sites for name, block in site.blocks.items()}
    study, certs = VectorStudy(sizes, federation), certs or folder / "certs"
    if not (certs / "authority").exists():
        folders.init(certs, ["localhost"])
    opened = {}
    for number, own in enumerate(sites, 1):
        name = f"site-{number:03}"
        if not (certs / name).exists():
            folders.issue(certs, name)
        opened[name] = study.site(own, certs / name, folder / "sites" / name)
    grid = InProcessGrid(dict(enumerate(map(client_app, opened.values()), FIRST_NODE)))
    consortium = study.consortium(grid, certs / "server", folder)
    consortium.members.available()
    return VectorFederation(study, grid, consortium, {n: site.gate for n, site in opened.items()})
