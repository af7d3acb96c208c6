"""One secure round of 10 sites, ours beside Flower's SecAgg+, with no training and no network.

Both run their real server and client code over one in-process Grid. Our figures include
signatures, the hash of the model and the site's durable memory.
"""

import argparse
import json
import logging
import statistics
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import fedmedi  # noqa: F401  (turns Flower's telemetry off)

# isort: split
import numpy as np
from flwr.app import ConfigRecord, Context, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.compat.common import recorddict_compat
from flwr.server import LegacyContext, SimpleClientManager
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow import constant as workflow

from fedmedi.dialogue import Step
from fedmedi.secure_sum.fixed_point import coarsen
from fedmedi_server.strategy import as_record, from_record
from fedmedi_study.in_process import InProcessGrid
from fedmedi_study.vector_federation import Vectors, vector_federation

SITES, THRESHOLD = 10, 7
ROWS = [96, 128, 192, 256, 384] * 2


@dataclass
class Cost:
    site_cpu: float
    server_cpu: float
    upload: float
    error: float


def measure(grid, run_round, expected, lost):
    """The second round, as the first also pays for what a study does once."""
    run_round(1)
    grid.site_seconds.clear()
    grid.uploaded_bytes.clear()
    started, delivering = time.process_time(), grid.seconds
    result = run_round(2)
    server_cpu = time.process_time() - started - (grid.seconds - delivering)
    stayed = [node for node in grid.apps if node not in lost]
    return Cost(
        statistics.mean(grid.site_seconds[node] for node in stayed),
        server_cpu,
        statistics.mean(grid.uploaded_bytes[node] for node in stayed),
        float(np.abs(result() - expected).max()),
    )


def ours(updates, dropouts, expected, folder):
    sites = [Vectors({"model": u}, coarsen(rows)) for u, rows in zip(updates, ROWS, strict=True)]
    federation = vector_federation(folder, sites)
    grid, strategy = federation.grid, federation.strategy()
    lost = list(grid.apps)[:dropouts]
    grid.is_lost = lambda m: (
        m.metadata.dst_node_id in lost and m.metadata.message_type == Step.UPLOAD_UPDATE
    )
    start = as_record(np.zeros_like(updates[0]))

    def run_round(number):
        replies = grid.send_and_receive(
            strategy.configure_train(number, start, ConfigRecord(), grid)
        )
        arrays, _ = strategy.aggregate_train(number, replies)
        return lambda: from_record(arrays)

    return measure(grid, run_round, expected, lost)


class FixedClient(NumPyClient):
    def __init__(self, update, rows):
        self.update, self.rows = update, rows

    def fit(self, parameters, config):
        return [self.update], self.rows, {}


def flower(updates, dropouts, expected):
    def app(update, rows):
        return ClientApp(lambda context: FixedClient(update, rows).to_client(), [secaggplus_mod])

    grid = InProcessGrid(dict(enumerate(map(app, updates, ROWS), start=100)))
    lost = list(grid.apps)[:dropouts]
    grid.is_lost = lambda m: (
        m.metadata.dst_node_id in lost
        and m.content[RECORD_KEY_CONFIGS][Key.STAGE] == Stage.COLLECT_MASKED_VECTORS
    )
    manager = SimpleClientManager()
    for node in grid.apps:
        manager.register(GridClientProxy(node, grid, grid.run.run_id))
    context = LegacyContext(
        Context(grid.run.run_id, 1, {}, RecordDict(), {}), strategy=FedAvg(), client_manager=manager
    )
    start = ndarrays_to_parameters([np.zeros_like(updates[0])])
    state = context.state
    state[workflow.MAIN_PARAMS_RECORD] = recorddict_compat.parameters_to_arrayrecord(start, True)

    def result():
        record = state[workflow.MAIN_PARAMS_RECORD]
        return parameters_to_ndarrays(recorddict_compat.arrayrecord_to_parameters(record, True))[0]

    def run_round(number):
        state[workflow.MAIN_CONFIGS_RECORD] = ConfigRecord({workflow.Key.CURRENT_ROUND: number})
        SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=THRESHOLD)(grid, context)
        return result

    return measure(grid, run_round, expected, lost)


def compare(parameters, dropouts, repeats):
    random = np.random.default_rng(0)
    updates = [0.1 * random.standard_normal(parameters, dtype=np.float32) for _ in range(SITES)]
    expected = np.average(updates[dropouts:], axis=0, weights=np.array(ROWS[dropouts:], float))
    runs = {"flower": [], "ours": []}
    for _ in range(repeats):
        runs["flower"].append(astuple(flower(updates, dropouts, expected)))
        with tempfile.TemporaryDirectory() as folder:
            runs["ours"].append(astuple(ours(updates, dropouts, expected, Path(folder))))
    return {name: Cost(*np.median(costs, axis=0).tolist()) for name, costs in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many is shown")
    repeats = parser.parse_args().repeats
    logging.disable(logging.WARNING)
    print(f"{'parameters':>10} {'lost':>4} {'':7} site CPU s  server CPU s  upload MB  max error")
    cases = []
    for parameters in (1_000_000, 5_000_000):
        for dropouts in (0, 2):
            costs = compare(parameters, dropouts, repeats)
            label = f"{parameters:>10,} {dropouts:>4}"
            for name, cost in costs.items():
                print(
                    f"{label} {name:7} {cost.site_cpu:10.3f} {cost.server_cpu:13.3f} "
                    f"{cost.upload / 1e6:10.2f} {cost.error:10.1e}"
                )
            ratios = {
                f"{name}_ratio": round(
                    getattr(costs["flower"], name) / getattr(costs["ours"], name), 2
                )
                for name in ("site_cpu", "server_cpu", "upload")
            }
            print(
                "{} ratio   {:10.1f} {:13.1f} {:10.2f}".format(label, *ratios.values()), flush=True
            )
            details = {name: vars(cost) for name, cost in costs.items()}
            cases.append({"parameters": parameters, "dropouts": dropouts, **ratios, **details})
    # The headline is the worse of the two cases at 5M.
    worst = {name: min(case[name] for case in cases[2:]) for name in ratios}
    print(json.dumps(worst | {"cases": cases}))


if __name__ == "__main__":
    main()
