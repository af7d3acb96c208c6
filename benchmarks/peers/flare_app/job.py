"""Starts FLARE's POC mode, and runs one job. The sandbox around it ends the services."""

import argparse
import os
from pathlib import Path

from components import AddConstant, TimedFedAvg
from nvflare.app_common.np.np_model_persistor import NPModelPersistor
from nvflare.job_config.api import FedJob
from nvflare.job_config.script_runner import FrameworkType, ScriptRunner
from nvflare.recipe import PocEnv

POLL_SECONDS = 0.02


def default_job(sites, **settings):
    """The controller, persistor and executor that NumpyFedAvgRecipe chooses."""
    job = FedJob("rounds", min_clients=sites)
    job.to_server(TimedFedAvg(num_clients=sites, **settings))
    job.to_server(NPModelPersistor(), id="persistor")
    job.to_clients(ScriptRunner("train.py", framework=FrameworkType.NUMPY))
    return job


def tuned_job(sites, **settings):
    job = FedJob("rounds", min_clients=sites)
    job.to_server(TimedFedAvg(num_clients=sites, **settings))
    job.to_clients(AddConstant(), tasks=["train"])
    job.to_server({"server": {"task_request_interval": POLL_SECONDS}})
    job.to_clients({"default_task_fetch_interval": POLL_SECONDS})
    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sites", "parameters", "num_rounds"):
        parser.add_argument(name, type=int)
    parser.add_argument("report")
    parser.add_argument("--tuned", action="store_true")
    arguments = parser.parse_args()
    os.chdir(Path(__file__).parent)
    job = (tuned_job if arguments.tuned else default_job)(**vars(arguments))
    poc = PocEnv(num_clients=arguments.sites, extra={"login_timeout": 120})
    poc.get_job_result(poc.deploy(job))


if __name__ == "__main__":
    main()
