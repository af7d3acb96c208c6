"""Public datasets and federated models of them, made once for all parts of a benchmark."""

import logging
import tempfile
from functools import cache
from pathlib import Path

import tomlkit

import fedmedi
from harness import fedmedi_command, parse_arguments, show, show_json

SOURCES = {"colas": "colas2019", "hall": "hall2018", "aptos": "aptos2019", "brfss": "brfss2015"}
SOURCES |= {"eicu": "eicu-demo", "mimic3": "mimic-iii-demo", "mimic4": "mimic-iv-demo"}


class Bench:
    def __init__(self, options, scratch):
        self.data, self.scratch, self.final = options.data, scratch, options.final
        self.part = "test" if options.final else "validation"
        self.imported, self.trained = cache(self._import), cache(self._train)

    def _import(self, *names):
        folder = self.scratch / "+".join(names)
        for name in names:
            fedmedi_command("data", "import", name, self.data / SOURCES.get(name, name), folder)
        return folder

    def study(self, folder, tasks, **changes):
        """The folder's study with only these tasks."""
        study = tomlkit.loads((folder / "study.toml").read_text()).unwrap()
        study["tasks"] = {name: study["tasks"][name] | changes for name in tasks}
        path = Path(tempfile.mkdtemp(dir=self.scratch), "study.toml")
        path.write_text(tomlkit.dumps(study))
        return path

    def _train(self, folder, *tasks):
        study = self.study(folder, tasks)
        seconds = fedmedi_command("simulate", study, folder, "--out", run := study.with_name("run"))
        return fedmedi.load(run), run / "split", round(seconds)


def run_parts(description, functions):
    """Each function takes the bench, and yields the rows of a table."""
    parts = {own.__name__: own for own in functions}
    options, results = parse_arguments(description, list(parts)), {}
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for name in options.only:
            results[name] = list(parts[name](bench))
            show(f"{name}, {bench.part} patients", results[name])
    show_json({"scored": bench.part} | results)
