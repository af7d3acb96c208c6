"""Checks what a peer's server reports, so that a failed round cannot pass as a fast one.

The model starts at zero, and site k adds k² to it. With a constant of its own, a site that is left
out changes the average.
"""

import json
import math
from itertools import pairwise
from statistics import mean


def time_limit(sites, rounds):
    """Far more seconds than a working peer needs, even on a busy machine."""
    return 300 + 30 * sites * (rounds + 1)


def checked_seconds(path, sites, parameters, rounds):
    """The length of each of the `rounds` rounds that follow the warm-up round."""
    if not path.exists():
        raise RuntimeError("The server did not finish its rounds.")
    report = json.loads(path.read_text())
    ends = report["round_ends"]
    value = (rounds + 1) * mean(site**2 for site in range(1, sites + 1))
    if (len(ends), report["size"], report["dtype"]) != (rounds + 1, parameters, "float32"):
        raise RuntimeError(f"Expected {rounds + 1} rounds of {parameters} float32, got {report}.")
    if not all(math.isclose(report[key], value, rel_tol=1e-5) for key in ("min", "max")):
        raise RuntimeError(f"Expected every parameter to be {value}, got {report}.")
    return [end - start for start, end in pairwise(ends)]
