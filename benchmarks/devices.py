"""Training and prediction on this machine's processor and, if it has one, its GPU."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from fedmedi import statistics
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.models.network import Network
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples, head_outputs
from fedmedi.training.loop import Trainer
from fedmedi_study.demo import STUDY, write_cohort
from harness import show, show_json

# The task that stands for each encoder, and how many patients it gets in each preset.
CASES = [
    ("compact", "table", 4000),
    ("compact", "glucose", 4000),
    ("paper", "table", 1000),
    ("paper", "glucose", 60),
    ("paper", "retinopathy", 1000),
]
SETTINGS = """
[tasks.table]
label = "diagnosed"
[model]
preset = "{preset}"
[training]
local_epochs = 1
"""


def seconds(work, device):
    """The second call, since the first loads kernels."""
    for _ in range(2):
        started = time.perf_counter()
        work()
        if device.kind == "cuda":
            torch.cuda.synchronize()
    return time.perf_counter() - started


def measure(folder, preset, task, patients):
    (folder / "study.toml").write_text(STUDY.format(seed=1, rounds=1) + SETTINGS.format(**vars()))
    whole = Study.read(folder / "study.toml")
    study = whole.model_copy(update={"tasks": {task: whole.tasks[task]}, "drugs": None})
    cohort = read_cohort(study, folder).take(np.arange(patients))
    fitted = statistics.fit(study, statistics.count(study, cohort))
    examples = Examples.prepare(cohort, fitted, study.architecture, training=True)
    rows = len(examples.labelled_cases(examples.groups[0]))
    result = {"preset": preset, "task": task, "rows": rows}
    for device in dict.fromkeys([Device(), Device.best()]):
        network, trainer = (
            Network(study, study.architecture),
            Trainer(study, fitted.readouts, device),
        )
        train = seconds(lambda n=network, t=trainer: t.train(n, examples, 1), device)
        predict = seconds(lambda n=network: head_outputs(n, examples), device)
        result[f"{device.kind} trains"] = round(rows / train)
        result[f"{device.kind} predicts"] = round(rows / predict)
    return result


def main():
    with tempfile.TemporaryDirectory() as scratch:
        write_cohort(Path(scratch), 4000, wearers=300, photographed=360, seed=1)
        results = [measure(Path(scratch), *case) for case in CASES]
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    show(f"Rows a second, {torch.get_num_threads()} threads, GPU: {gpu}", results)
    show_json({"gpu": gpu, "results": results})


if __name__ == "__main__":
    main()
