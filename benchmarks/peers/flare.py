"""NVIDIA FLARE in POC mode: a server and a process for each site, over mutual TLS."""

import tempfile
from pathlib import Path

from .install import installed
from .report import checked_seconds, time_limit
from .sandbox import Sandbox

VERSION = "2.9.0"
JOB = Path(__file__).absolute().parent / "flare_app" / "job.py"


def round_seconds(sites, parameters, rounds, tuned=False):
    """The seconds of each of `rounds` rounds, after one more that is not timed."""
    bin_folder = installed("nvflare", VERSION)
    with tempfile.TemporaryDirectory() as scratch:
        # FLARE keeps its settings in the home folder, and leaves job folders in the temporary one.
        variables = {"HOME": scratch, "TMPDIR": scratch, "NVFLARE_POC_WORKSPACE": f"{scratch}/poc"}
        report = Path(scratch) / "report.json"
        arguments = [sites, parameters, rounds + 1, report, *(["--tuned"] if tuned else [])]
        with Sandbox(bin_folder, scratch, variables) as sandbox:
            sandbox.run("flare", "python", JOB, *arguments, timeout=time_limit(sites, rounds))
            return checked_seconds(report, sites, parameters, rounds)
