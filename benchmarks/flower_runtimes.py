"""The apps of pyproject.toml on Flower's own runtimes. Ray needs the `ray` extra."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from fedmedi import saved_model
from fedmedi_client.config import SiteConfig
from fedmedi_client.ledger import Ledger
from harness import show, show_json, simulated_parties
from peers.flower import superlink

PROJECT, OWN_PROGRAMS = Path(__file__).parents[1], Path(sys.executable).parent
# These runtimes start a process, or load a site's data, for a single message.
PATIENT = "reply_seconds = 1800\n"


def on_ray(folder):
    parties = simulated_parties(folder, 20_000, 100, PATIENT + "rounds = 2")
    with superlink(OWN_PROGRAMS, None, folder / "flower") as run:
        settings = "num-supernodes=100 client-resources-num-cpus=1"
        run(PROJECT, {"parties": parties.path}, "--federation-config", settings)
    return parties


def on_superlink(folder):
    parties = simulated_parties(folder, 1500, 3, PATIENT + "rounds = 1")
    nodes = [SiteConfig(s.study, s.data, s.certs, s.run).node_config() for s in parties.sites]
    own = parties.server
    config = {"study": own.study, "certs": own.certs, "out": own.run, "sites": len(nodes)}
    config |= {part: own.data / part for part in ("validation", "test")}
    with superlink(OWN_PROGRAMS, nodes, folder / "flower") as run:
        run(PROJECT, config)
    return parties


def main():
    runtimes, rows = {"ray": on_ray, "superlink": on_superlink}, []
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=runtimes, default=list(runtimes))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            began, parties = time.monotonic(), runtimes[name](Path(scratch))
            run, sites = parties.server.run, parties.sites
            rounds = json.loads((run / "metrics.json").read_text())["rounds"]
            model = saved_model.read_files(run)
            kinds = [entry.kind for site in sites for entry in Ledger(site.run).verified()]
            rows.append(
                {
                    "runtime": name,
                    "sites": len(sites),
                    "rounds": len(rounds),
                    "masked_updates": kinds.count("masked update"),
                    "last_round_seconds": rounds[-1]["seconds"],
                    "seconds": round(time.monotonic() - began),
                    "sites_with_model": sum(saved_model.read_files(s.run) == model for s in sites),
                }
            )
    show("Simulated patients", rows)
    show_json({row.pop("runtime"): row for row in rows})


if __name__ == "__main__":
    main()
