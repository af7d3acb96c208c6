"""Seconds a round with no training: ours with the secure sum, beside peers without one."""

import argparse
from functools import partial
from statistics import median

import empty_rounds
from harness import show, show_json
from peers import flare, flower

SIZES = {"tiny": 1000, "5m": 5_000_000}
PEERS = {
    "flare": (10, 8, flare.round_seconds),
    "tuned_flare": (10, 8, partial(flare.round_seconds, tuned=True)),
    "flower": (3, 2, flower.round_seconds),
}
"""Sites, timed rounds, and what runs them."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS))
    options, rows, ours = parser.parse_args(), [], {}
    for size, parameters in SIZES.items():
        for name in options.only:
            sites, rounds, run = PEERS[name]
            if (sites, size) not in ours:
                ours[sites, size] = median(empty_rounds.measure(sites, parameters, 20)[0])
            theirs, own = median(run(sites, parameters, rounds)), ours[sites, size]
            row = {"peer": name, "sites": sites, "model": size, "theirs": theirs, "ours": own}
            rows.append(row | {"ratio": theirs / own})
    show("Median seconds a round", rows)
    show_json({f"{row['peer']}_{row['model']}_ratio": round(row["ratio"], 2) for row in rows})


if __name__ == "__main__":
    main()
