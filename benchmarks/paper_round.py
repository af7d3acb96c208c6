"""One secure round of the paper preset, with its whole ViT-B, across three site processes."""

import json
import tempfile
from pathlib import Path

import fedmedi
from fedmedi.training.device import Device
from fedmedi_study.demo import STUDY, write_cohort
from harness import fedmedi_command, show, show_json

# Small batches and one epoch, so that three sites fit the memory and the patience of a CPU.
SETTINGS = """min_sites = 3
pretraining_rounds = 0
[model]
preset = "paper"
[training]
local_epochs = 1
batch_size = 8
"""


def main():
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        write_cohort(data, 100, wearers=30, photographed=60, seed=1)
        (data / "study.toml").write_text(STUDY.format(seed=1, rounds=1) + SETTINGS)
        options = ("--sites", 3, "--alpha", 100, "--out", run)
        seconds = fedmedi_command("simulate", data / "study.toml", data, *options)
        [record] = json.loads((run / "metrics.json").read_text())["rounds"]
        parameters = len(fedmedi.load(run / "sites" / "hospital-03").network.flat())
    result = {
        "device": Device.best().kind,
        "parameters": parameters,
        "upload_mb": round(4 * parameters / 1e6),
        "sites": len(record["sites"]),
        "round_seconds": record["seconds"],
        "seconds": round(seconds),
    }
    show("The paper preset on simulated patients", [result])
    show_json(result | {"withheld": record["withheld"]})


if __name__ == "__main__":
    main()
