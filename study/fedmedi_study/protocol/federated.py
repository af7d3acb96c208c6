"""The product's own federation: both apps and the secure sum, in one process."""

import json
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from fedmedi.files import write_atomically
from fedmedi.model import Model
from fedmedi_client.app import client_app
from fedmedi_client.site import open_site
from fedmedi_server.coordinator import coordinate
from fedmedi_server.run_folder import METRICS_FILE, is_finished
from fedmedi_study.in_process import InProcessGrid
from fedmedi_study.protocol.arm import Arm, Facts, Outcome, Setting
from fedmedi_study.protocol.material import Material
from fedmedi_study.simulation import MARK_FILE, augmentation_at_sites, parties


@dataclass(frozen=True)
class Federated(Arm):
    def fit(self, material: Material, seed: int, setting: Setting) -> Outcome:
        run = material.source.out / "runs" / f"{self.name}-{seed}"
        if not is_finished(run):
            self._federate(run, material.sites_with(self.tasks), seed)
        model, metrics = Model.load(run), json.loads((run / METRICS_FILE).read_bytes())
        rounds = metrics["rounds"]
        facts = Facts(
            course=[own["validation"] for own in rounds],
            traffic={way: sum(own["bytes"][way] for own in rounds) for way in rounds[0]["bytes"]},
            augmentation=augmentation_at_sites(run),
            caveats=metrics["caveats"],
        )
        return Outcome(material.outputs(model.network, model.description, self.tasks), facts)

    def _federate(self, run: Path, sites: list[str], seed: int) -> None:
        """It is laid out as a simulation, so that every command that takes a run takes it."""
        study = self.study.changed(seed=seed)
        text = tomlkit.dumps(study.model_dump(mode="json", exclude_none=True))
        write_atomically(run / "study.toml", text.encode(), mode=0o644)
        write_atomically(run / MARK_FILE, b'{"format": 1}', mode=0o644)
        if not (run / "split").is_symlink():
            (run / "split").symlink_to("../../split")
        with parties(study, run, sites) as (server, configs):
            apps = {node: client_app(open_site(own)) for node, own in enumerate(configs, 1)}
            open_site.cache_clear()
            coordinate(server, InProcessGrid(apps))
