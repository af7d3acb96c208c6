"""A study of five site processes through each of many seeded faults."""

import argparse
import sys
import tempfile
from pathlib import Path

from fault_lab.faults import seeded
from fault_lab.trial import Trial, prepared
from harness import show, show_json


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, nargs="+", help="the faults' numbers")
    parser.add_argument("--keep", type=Path, help="a new folder that keeps every run and log")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        parties = prepared(folder)
        undisturbed = Trial(parties, folder / "undisturbed").run()
        for number, fault in enumerate(seeded(options.seed), 1):
            if options.only and number not in options.only:
                continue
            trial = Trial(parties, folder / str(number), fault).run()
            problems = trial.problems(undisturbed)
            rows.append(
                {
                    "number": number,
                    "fault": str(fault),
                    "seconds": round(trial.seconds),
                    "sums": len(trial.sums),
                    "error": f"{trial.largest_error():.0e}",
                    "same_model": not trial.hung and trial.model() == undisturbed.model(),
                    "problems": "; ".join(problems),
                }
            )
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    show(f"Seed {options.seed}", rows)
    failed = [row["number"] for row in rows if row["problems"]]
    show_json(
        {
            "faults": len(rows),
            "failed": failed,
            "sums": sum(row["sums"] for row in rows),
            "largest_error": max(float(row["error"]) for row in rows),
            "same_model": sum(row["same_model"] for row in rows),
            "longest_seconds": max(row["seconds"] for row in rows),
        }
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
