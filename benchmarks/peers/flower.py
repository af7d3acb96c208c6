"""Flower's stock runtime: a SuperLink and a SuperNode for each site, over Flower's own TLS."""

import json
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import tomlkit

from .install import installed
from .report import checked_seconds, time_limit
from .sandbox import Sandbox

VERSION = "1.42.0"
APP = Path(__file__).absolute().parent / "flower_app"
LINK_PORT, FIRST_NODE_PORT = 8000, 9094
ADDRESS = f"127.0.0.1:{LINK_PORT}"
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
# Otherwise the first clients to come would fail, or back off for long.
WAIT_FOR_LINK = f"""
import socket, time
while socket.socket().connect_ex(("127.0.0.1", {LINK_PORT})):
    time.sleep(0.2)
"""


def round_seconds(sites, parameters, rounds):
    """The seconds of each of `rounds` rounds, after one more that is not timed."""
    bin_folder = installed("flwr", VERSION)
    nodes = [{"site": site} for site in range(1, sites + 1)]
    with tempfile.TemporaryDirectory() as scratch, superlink(bin_folder, nodes, scratch) as run:
        report = Path(scratch) / "report.json"
        config = {"sites": sites, "parameters": parameters, "rounds": rounds + 1, "report": report}
        run(APP, config, timeout=time_limit(sites, rounds))
        return checked_seconds(report, sites, parameters, rounds)


@contextmanager
def superlink(bin_folder, node_configs, scratch):
    """Yields `run(app_folder, run_config, *options)`, which returns the log of a finished run.

    With None for the nodes, it is Flower's simulation engine. A run that fails raises. The nodes
    may still be connecting when a run starts, so the app has to wait for them.
    """
    scratch = Path(scratch).absolute()
    home, certificate, key = scratch / "flwr", scratch / "link.pem", scratch / "link.key"
    home.mkdir(parents=True, exist_ok=True)
    link = {"address": ADDRESS, "root-certificates": str(certificate)}
    connections = {"superlink": {"default": "stock", "stock": link}}
    (home / "config.toml").write_text(tomlkit.dumps(connections))

    with Sandbox(bin_folder, scratch, OFFLINE | {"FLWR_HOME": str(home)}) as sandbox:
        sandbox.run(
            "certificate",
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=superlink"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key),
        )
        sandbox.start(
            "superlink",
            *("flower-superlink", "--port", LINK_PORT, "--ssl-ca-certfile", certificate),
            *("--ssl-certfile", certificate, "--ssl-keyfile", key),
            *(["--simulation"] if node_configs is None else []),
        )
        sandbox.run("wait", "python", "-c", WAIT_FOR_LINK)
        for index, config in enumerate(node_configs or []):
            name = f"supernode-{index}"
            sandbox.start(
                name,
                # Nodes that share a home would install the app into one folder at the same time.
                *("env", f"FLWR_HOME={scratch / name}", "flower-supernode"),
                *("--superlink", ADDRESS, "--root-certificates", certificate),
                *("--port", FIRST_NODE_PORT + index),
                *("--node-config", _write_config(scratch / f"{name}.toml", config)),
            )
        yield partial(_run_app, sandbox)


def _run_app(sandbox, app_folder, run_config, *options, timeout=3600):
    config = _write_config(sandbox.scratch / "run.toml", run_config)
    command = ["flwr", "run", Path(app_folder).absolute(), "--run-config", config, "--stream"]
    log = sandbox.run("run", *command, *options, timeout=timeout)
    # `flwr run` exits with 0 even if the app has failed.
    listing = sandbox.run("status", "flwr", "ls", "--limit", 1, "--format", "json")
    (latest,) = json.loads(listing)["runs"]
    if latest["status"] != "finished:completed":
        raise RuntimeError(f"The run ended as {latest['status']}: {latest['status-details']}")
    return log


def _write_config(path, config):
    # A file spares us the quoting rules of Flower's command line.
    plain = {key: str(value) if isinstance(value, Path) else value for key, value in config.items()}
    path.write_text(tomlkit.dumps(plain))
    return path
