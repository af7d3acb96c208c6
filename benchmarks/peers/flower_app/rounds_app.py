"""Flower's own FedAvg, with sites that only add a constant."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid, context):
    config, times = context.run_config, []
    sites = config["sites"]
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=sites, min_available_nodes=sites)
    result = strategy.start(
        grid,
        ArrayRecord([np.zeros(config["parameters"], np.float32)]),
        num_rounds=config["rounds"],
        # Flower calls this before the first round and after every round.
        evaluate_fn=lambda _round, _arrays: times.append(time.monotonic()),
    )
    (weights,) = result.arrays.to_numpy_ndarrays()
    report = {"round_ends": times[1:], "size": weights.size, "dtype": str(weights.dtype)}
    report |= {"min": float(weights.min()), "max": float(weights.max())}
    Path(config["report"]).write_text(json.dumps(report))


@client.train()
def train(message, context):
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    arrays = ArrayRecord([weights + context.node_config["site"] ** 2])
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)
