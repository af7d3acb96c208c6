"""Runs a study through one fault, restarts what died as its operator would, and judges it."""

import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fault_lab import party
from fault_lab.faults import ROUNDS, SITES
from fault_lab.wire import Wire
from fedmedi import run_model, saved_model
from fedmedi.link.tls import Address
from fedmedi.parties import Parties
from fedmedi.secure_sum.fixed_point import PRECISION
from fedmedi_client.config import SiteConfig
from fedmedi_client.ledger import Ledger
from fedmedi_server.config import ServerConfig
from fedmedi_server.events import Events
from harness import free_port, simulated_parties

SILENCE_SECONDS = 3
OUTAGE_SECONDS = 5
HANG_SECONDS = 180
PRELOADED = ["fedmedi_client.run", "fedmedi_study.preparation", "torch._dynamo"]


def prepared(folder):
    settings = f"rounds = {ROUNDS}\nsilence_seconds = {SILENCE_SECONDS}\nrejoin_seconds = 60"
    return simulated_parties(folder, 1500, SITES, settings)


@dataclass
class Trial:
    """The sites validate and test, so that every kind of sum occurs."""

    parties: Parties
    folder: Path
    fault: object = None
    victim: str = ""
    restarts: Counter = field(default_factory=Counter)
    inputs: dict = field(default_factory=dict)
    sums: list = field(default_factory=list)
    hung: bool = False

    def run(self):
        self.folder.mkdir(parents=True)
        multiprocessing.set_forkserver_preload(PRELOADED)
        self._port = free_port()
        self._wires = {site.path.name: Wire(self._port) for site in self.parties.sites}
        self._running, self._thaw, started = {}, None, time.monotonic()
        try:
            for name in ("server", *self._wires):
                self._start(name)
            while self._running and not self.hung:
                self._attend()
                self.hung = time.monotonic() - started > HANG_SECONDS
        finally:
            for process, _ in self._running.values():
                process.kill()
            for wire in self._wires.values():
                wire.close()
        self.seconds = time.monotonic() - started
        return self

    def _start(self, name):
        own, out = self.parties.path / name, self.folder / name
        if name == "server":
            config, port = (
                ServerConfig(own / "study.toml", own / "certs", out, sites=SITES),
                self._port,
            )
        else:
            config = SiteConfig(own / "study.toml", own / "data", own / "certs", out, name[-2:])
            port = self._wires[name].port
        aimed = self.fault and (self.fault.victim == "server") == (name == "server")
        context = multiprocessing.get_context("forkserver")
        near, far = context.Pipe()
        arguments = (
            name,
            config,
            Address("127.0.0.1", port),
            aimed and self.fault,
            far,
            self.folder,
        )
        (process := context.Process(target=party.main, args=arguments, daemon=True)).start()
        far.close()
        self._running[name] = process, near

    def _attend(self):
        names = {pipe: name for name, (_, pipe) in self._running.items()}
        for pipe in multiprocessing.connection.wait(names, timeout=0.1):
            try:
                self._hear(names[pipe], *pipe.recv())
            except (EOFError, OSError):
                self._bury(names[pipe])
        if self._thaw and time.monotonic() > self._thaw:
            os.kill(self._running[self.victim][0].pid, signal.SIGCONT)
            self._thaw = None

    def _hear(self, name, kind, *facts):
        if kind == "input":
            self.inputs[facts[:2]] = facts[2]
        elif kind == "sum":
            self.sums.append(facts)
        else:
            self.victim, action = name, self.fault.action
            self._thaw = time.monotonic() + OUTAGE_SECONDS if action == "freeze" else None
            for site, wire in self._wires.items():
                if action in ("cut", "silence") and name in (site, "server"):
                    wire.fail(OUTAGE_SECONDS, silently=action == "silence")
            self._running[name][1].send("go on")

    def _bury(self, name):
        process, pipe = self._running.pop(name)
        process.join()
        pipe.close()
        if process.exitcode and (name != self.victim or self.fault.returns):
            self.restarts[name] += 1
            if name == "server" or not run_model.is_final(self.folder / name):
                self._start(name)
        elif name == "server":
            self._end_latecomers()

    def _end_latecomers(self):
        """A site that was out for the whole end of the study would wait for an hour."""
        for name in list(self._running):
            if name == self.victim and not run_model.is_final(self.folder / name):
                self._running.pop(name)[0].kill()
                self._thaw = None

    @property
    def metrics(self):
        return json.loads((self.folder / "server" / "metrics.json").read_text())

    def model(self, name="server"):
        return saved_model.read_files(self.folder / name)

    def largest_error(self):
        """Of every sum that the server accepted, against the plain inputs of its survivors."""
        errors = []
        for nonce, survivors, is_mean, result in self.sums:
            for block, found in result.items():
                held = [own[block] for s in survivors if block in (own := self.inputs[nonce, s])]
                plain = np.array(held, dtype=np.float64)
                mean = np.average(plain[:, 1:], 0, plain[:, 0]) if is_mean else None
                errors.append(np.abs(found - (mean if is_mean else plain.sum(axis=0))).max())
        return float(np.max(errors))

    def problems(self, undisturbed):
        if self.hung:
            return ["it hung"]
        rounds, fault = self.metrics["rounds"], self.fault
        events = list(Events(self.folder / "server").unread())
        reported = [(own["round"], own["gain"]) for own in events if own["event"] == "round"]
        final = [(own["round"], own["gain"]) for own in rounds]
        alive = [site for site in self._wires if site != self.victim or fault.returns]
        for site in self._wires:
            list(Ledger(self.folder / site).verified())
        must_repeat = fault.victim == "server" and fault.action in ("kill", "full disk")
        checks = {
            "the fault never happened": self.victim,
            "the study did not finish": len(rounds) == ROUNDS and not self.metrics["failure"],
            "there is no report": (self.folder / "server" / "report.html").exists(),
            "a finished round was lost": len(set(reported)) == len(reported)
            and set(reported) <= set(final),
            "a sum was wrong": self.largest_error() <= PRECISION,
            "another party needed a restart": self.restarts <= Counter([self.victim]),
            "a site lacks the model": all(
                run_model.is_final(self.folder / site) and self.model(site) == self.model()
                for site in alive
            ),
            "the model differs from an undisturbed run's": not must_repeat
            or self.model() == undisturbed.model(),
            "the NaN was not refused": fault.action != "nan"
            or self.victim not in rounds[fault.round - 1]["sites"],
        }
        return [problem for problem, holds in checks.items() if not holds]
