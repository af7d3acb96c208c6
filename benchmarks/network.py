"""A study across network namespaces, with 100 ms of delay and 1% loss each way. Needs root.

The server and three sites each get a namespace with one TUN device, and this process carries the
IP packets between them. It stands in for netem, which many kernels lack.
"""

import fcntl
import ipaddress
import json
import os
import random
import select
import struct
import subprocess
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

from fedmedi import saved_model
from harness import client_line, server_line, show, show_json, simulated_parties, started

DELAY_SECONDS, LOSS = 0.1, 0.01
ROUNDS, LIMIT_SECONDS = 5, 3600
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def host(number):
    return f"10.77.0.{number + 1}"


@contextmanager
def namespace(number):
    """Yields its name, and the end of its device at which packets come out."""
    name = f"fm{os.getpid()}-{number}"

    def ip(*words):
        subprocess.run(["ip", *words], check=True)

    ip("netns", "add", name)
    device = os.open("/dev/net/tun", os.O_RDWR)
    try:
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
        ip("link", "set", name, "netns", name)
        ip("-n", name, "address", "add", f"{host(number)}/24", "dev", name)
        for link in (name, "lo"):
            ip("-n", name, "link", "set", link, "up")
        yield name, device
    finally:
        os.close(device)
        ip("netns", "delete", name)


def carry(devices, processes):
    """Until every process has ended."""
    by_address = {ipaddress.ip_address(host(n)).packed: own for n, own in enumerate(devices)}
    on_the_way, counts, draw = deque(), Counter(), random.Random(1)
    deadline = time.monotonic() + LIMIT_SECONDS
    while any(own.poll() is None for own in processes) and time.monotonic() < deadline:
        pause = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else 0.2
        for device in select.select(devices, [], [], pause)[0]:
            packet = os.read(device, 2**16)
            if packet[0] >> 4 == 4 and (target := by_address.get(packet[16:20])):
                counts["lost" if (lost := draw.random() < LOSS) else "carried"] += 1
                if not lost:
                    on_the_way.append((time.monotonic() + DELAY_SECONDS, target, packet))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            with suppress(OSError):
                os.write(*on_the_way.popleft()[1:])
    return counts


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        parties = simulated_parties(folder, 3000, 3, f"rounds = {ROUNDS}", host(0))
        address, began = f"{host(0)}:9443", time.monotonic()
        lines = [server_line(parties, address), *(client_line(s, address) for s in parties.sites)]
        names, devices = zip(*(stack.enter_context(namespace(n)) for n in range(4)), strict=True)
        processes = [
            stack.enter_context(started(folder / name, *line, under=("ip", "netns", "exec", name)))
            for name, line in zip(names, lines, strict=True)
        ]
        packets = carry(devices, processes)
        if any(process.poll() != 0 for process in processes):
            raise SystemExit("\n".join((folder / name).read_text() for name in names))
        run = parties.server.run
        rounds = json.loads((run / "metrics.json").read_text())["rounds"]
        model = saved_model.read_files(run)
        result = {
            "rounds": len(rounds),
            "round_seconds": median(own["seconds"] for own in rounds),
            "seconds": round(time.monotonic() - began),
            "packets": packets.total(),
            "lost": packets["lost"],
            "dropouts": (run / "events.jsonl").read_text().count('"event": "dropout"'),
            "sites_with_model": sum(saved_model.read_files(s.run) == model for s in parties.sites),
        }
    show("The sites validate and test", [result])
    show_json(result)


if __name__ == "__main__":
    main()
