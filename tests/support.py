"""Studies, folders and federations that several test files use."""

import json
import os
import re
import signal
import string
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from fedmedi import statistics
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.data.output import write_table
from fedmedi.data.split import plan_split, write_split
from fedmedi.model import Model
from fedmedi.models.network import Network
from fedmedi.saved_model import Description
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer
from fedmedi_cli.main import main
from fedmedi_client.app import app
from fedmedi_client.config import SiteConfig
from fedmedi_server.config import ServerConfig
from fedmedi_server.coordinator import coordinate
from fedmedi_study.in_process import InProcessGrid
from fedmedi_study.simulated import simulated_patients

ROOT = Path(__file__).parents[1]
PUBLIC_DATA = ROOT.parent / "shared" / "data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="no public datasets here")

TABLE_STUDY = """\
name = "demo"
seed = {seed}
simulated = true

[features]
age = {{ kind = "number", unit = "years", range = [0, 120], fixed = true }}
sex = {{ kind = "category", values = ["female", "male"], fixed = true }}
bmi = {{ kind = "number", unit = "kg/m2", range = [10, 100] }}
systolic = {{ kind = "number", unit = "mmHg", range = [50, 300] }}
hdl = {{ kind = "number", unit = "mg/dL", range = [1, 300] }}
hba1c = {{ kind = "number", unit = "%", range = [2, 20] }}
smoking = {{ kind = "category", values = ["never", "former", "current"] }}
family_diabetes = {{ kind = "category", values = ["no", "yes"], fixed = true }}

[tasks.diabetes]
kind = "binary"
label = "diagnosed"
exclude = ["hba1c"]

[federation]
rounds = {rounds}
"""
SMALL_STUDY = """
[features]
age = { kind = "number", unit = "years", range = [0, 120] }
sex = { kind = "category", values = ["female", "male"] }
glucose = { kind = "number", unit = "mg/dL", range = [20, 2000] }

[tasks.diabetes]
label = "diagnosed"
"""
SMALL_TABLE = """\
patient_id,age,sex,glucose,diagnosed
007,61,female,98.5,0
p2,47,male,1204,1
p3,,male,110.25,
"""


def site_folder(folder, table=SMALL_TABLE, study=SMALL_STUDY, site=None, name="patients.csv"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(table if isinstance(table, bytes) else table.encode())
    (folder / "study.toml").write_text(study, encoding="utf-8")
    if site:
        (folder / "site.toml").write_text(site, encoding="utf-8")
    return folder


def read_folder(folder, **options):
    return read_cohort(Study.read(folder / "study.toml"), folder, **options)


def demo_folder(folder, patients, rounds, extra=""):
    """`extra` continues the study's [federation] table."""
    write_table(simulated_patients(patients, seed=1), folder / "patients.csv")
    (folder / "study.toml").write_text(TABLE_STUDY.format(seed=1, rounds=rounds) + extra)
    return folder


def tiny_backbone(folder, seed=0):
    """Random weights in the format and width of the default backbone, so no test needs the hub."""
    import transformers

    transformers.set_seed(seed)
    config = transformers.Dinov2Config(
        hidden_size=384, num_hidden_layers=1, mlp_ratio=1, patch_size=32, image_size=224
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return folder


def tiny_text_encoder(folder, seed=0):
    """Random weights in the width of the default text encoder. Its words are single letters."""
    import transformers

    letters = [*string.ascii_lowercase, *string.digits, "."]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{n}" for n in letters)]
    transformers.set_seed(seed)
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=384, num_hidden_layers=1, intermediate_size=32
    )
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer({own: n for n, own in enumerate(words)}).save_pretrained(folder)
    return folder


def split_folder(data, out, sites, alpha=5.0):
    study = Study.read(data / "study.toml")
    write_split(plan_split(study, read_cohort(study, data), sites, alpha), out)
    return out


@dataclass
class Trained:
    data: Path
    split: Path
    run: Path
    sites: Path

    @property
    def metrics(self):
        return json.loads((self.run / "metrics.json").read_text())

    def events(self, kind):
        lines = map(json.loads, (self.run / "events.jsonl").read_text().splitlines())
        return [line for line in lines if line["event"] == kind]


def train_in_process(
    data, folder, certs, sites=4, central=True, alpha=5.0, prepare=None, site_audit=False
):
    """The real apps with no sockets. `prepare(grid, trained)` may break things first."""
    trained = Trained(data, folder / "split", folder / "run", folder / "sites")
    if not trained.split.exists():
        split_folder(data, trained.split, sites, alpha)
    grid = InProcessGrid(dict.fromkeys(range(1, sites + 1), app))
    for node, context in grid.contexts.items():
        name = f"hospital-{node:02}"
        own = (trained.split / "sites" / name, certs / name, trained.sites / name)
        context.node_config = SiteConfig(data / "study.toml", *own, f"{node:02}").node_config()
    if prepare:
        prepare(grid, trained)
    held = [trained.split / part if central else None for part in ("validation", "test")]
    own = (data / "study.toml", certs / "server", trained.run, *held, sites)
    coordinate(ServerConfig(*own, site_audit=site_audit), grid)
    return trained


def pooled_model(folder, epochs):
    """Trained in one place on the whole folder, which is quicker than a federation."""
    study = Study.read(folder / "study.toml")
    cohort = read_cohort(study, folder)
    fitted = statistics.fit(study, statistics.count(study, cohort))
    network = Network(study, study.architecture)
    examples = Examples.prepare(cohort, fitted, study.architecture, training=True)
    for epoch in range(epochs):
        Trainer(study, fitted.readouts, Device()).train(network, examples, epoch)
    known = {"study": study, "architecture": study.architecture, "round": epochs}
    return Model(Description(**known, **dict(fitted)), network)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def fedmedi_here(capsys, *arguments):
    """The command, in this process."""
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["fedmedi", *map(str, arguments)])
        patch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as exit_:
            main()
    return Outcome(exit_.value.code, *capsys.readouterr())


class Command:
    """The command as a real process, with its output in a file."""

    PROGRAM = ("-m", "fedmedi_cli")

    def __init__(self, log, *arguments, env=None, program=PROGRAM):
        self.log_path = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [sys.executable, *program, *map(str, arguments)],
                stdout=file,
                stderr=subprocess.STDOUT,
                stdin=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | (env or {}),
                start_new_session=True,
                # A shell makes its background jobs, and so their children, ignore Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for(self, pattern, seconds=120):
        deadline = time.monotonic() + seconds
        while True:
            ended = self.process.poll() is not None
            if found := re.search(pattern, self.log):
                return found
            assert not ended, f"ended without {pattern!r}:\n{self.log}"
            assert time.monotonic() < deadline, f"no {pattern!r} in:\n{self.log}"
            time.sleep(0.02)

    def status(self, seconds=180):
        return self.process.wait(seconds)

    def stop(self):
        self.process.kill()
        self.process.wait()
