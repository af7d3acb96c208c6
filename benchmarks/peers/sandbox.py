"""Runs a peer in namespaces of its own.

The network namespace has only loopback, so a server that binds every interface is out of reach,
and default ports are always free. The process namespace lives as long as a pipe from us: when we
close it, or are killed, the kernel ends every process inside, daemons too.
"""

import os
import subprocess
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]
FIRST_PROCESS = ["sh", "-c", "ip link set lo up && echo ready && read -r _"]
LOG_TAIL = 4000


class Sandbox:
    def __init__(self, bin_folder, scratch, variables):
        self.scratch = Path(scratch).absolute()
        self.scratch.mkdir(parents=True, exist_ok=True)
        # Both peers start their own programs by name.
        path = f"{Path(bin_folder).absolute()}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | variables | {"PATH": path, "no_proxy": "*", "NO_PROXY": "*"}
        self.processes = {}

    def __enter__(self):
        is_root = os.geteuid() == 0
        command = UNSHARE + ([] if is_root else ["--map-root-user"]) + FIRST_PROCESS
        self.keeper = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True)
        if not self.keeper.stdout.readline():
            self.keeper.communicate()
            raise RuntimeError("Could not make the namespaces that the peers run in.")
        pid = self.keeper.pid
        self.nsenter = ["nsenter", f"--target={pid}", "--net", "--mount", f"--wd={self.scratch}"]
        self.nsenter += [f"--pid=/proc/{pid}/ns/pid_for_children"]
        self.nsenter += [] if is_root else ["--user", "--preserve-credentials"]
        return self

    def __exit__(self, _type, error, _traceback):
        self.keeper.communicate()
        for name, process in self.processes.items():
            process.wait()
            if isinstance(error, Exception):
                error.add_note(f"\nEnd of {name}.log:\n{self.log(name)[-LOG_TAIL:]}")

    def start(self, name, *command):
        with (self.scratch / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [*self.nsenter, *map(str, command)],
                env=self.variables,
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
            )

    def run(self, name, *command, timeout=120):
        """Waits for the command, and returns what it printed."""
        self.start(name, *command)
        if code := self.processes[name].wait(timeout):
            raise RuntimeError(f"{name} exited with code {code}.")
        return self.log(name)

    def log(self, name):
        return (self.scratch / f"{name}.log").read_text(errors="replace")
