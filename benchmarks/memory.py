"""Whether memory stays flat over 300 rounds, and the server's as sites are added."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

import empty_rounds
from fedmedi_server.events import Events
from harness import client_line, free_port, server_line, show, show_json, simulated_parties, started

ROUNDS, WINDOW = 300, 50
PARAMETERS = 20_000_000


def over_rounds(folder):
    """The real commands, with the sites validating. MB resident, early and late."""
    parties = simulated_parties(folder, 3000, 3, f"rounds = {ROUNDS}\npatience = {ROUNDS}")
    address, events, done = f"127.0.0.1:{free_port()}", Events(parties.server.run), 0
    lines = {"server": server_line(parties, address)}
    lines |= {site.path.name: client_line(site, address) for site in parties.sites}
    samples = {name: [] for name in lines}
    with ExitStack() as stack:
        running = {n: stack.enter_context(started(folder / n, *line)) for n, line in lines.items()}
        while done < ROUNDS - 1:
            if running["server"].poll() is not None:
                raise SystemExit((folder / "server").read_text())
            time.sleep(0.05)
            done += sum(event["event"] == "round" for event in events.unread())
            for name, process in running.items():
                samples[name].append((done, psutil.Process(process.pid).memory_info().rss / 1e6))
    for name, own in samples.items():
        early = median(size for number, size in own if WINDOW <= number < 2 * WINDOW)
        late = median(size for number, size in own if number >= ROUNDS - WINDOW)
        yield {"party": name, "early_mb": early, "late_mb": late, "growth": late / early}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        flat = list(over_rounds(Path(scratch)))
    show(f"Rounds {WINDOW} to {2 * WINDOW}, and the last {WINDOW} of {ROUNDS}", flat)
    peaks = {sites: empty_rounds.measure(sites, PARAMETERS, 4)[1] / 1e6 for sites in (3, 10)}
    rows = [{"sites": sites, "peak_mb": peak} for sites, peak in peaks.items()]
    show(f"The server with {PARAMETERS:,} parameters", rows)
    show_json({"growth": max(row["growth"] for row in flat), "peak_ratio": peaks[10] / peaks[3]})


if __name__ == "__main__":
    main()
