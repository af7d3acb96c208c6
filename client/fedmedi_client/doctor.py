"""`fedmedi doctor`: whether a site is ready to take part and, if not, the fix."""

import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch

from fedmedi import run_model
from fedmedi.certificates.credentials import Credentials
from fedmedi.config.study import Study
from fedmedi.dialogue import Greeting
from fedmedi.errors import FedMediError, listing
from fedmedi.link.tls import HANDSHAKE_SECONDS, Address, explain
from fedmedi.models.network import Network
from fedmedi.training.device import Device
from fedmedi_client.config import SiteConfig
from fedmedi_client.connection import LinkDown, TurnedAway, connect
from fedmedi_client.ledger import Ledger
from fedmedi_client.site import check_study, read_patients

MAX_SKEW_SECONDS = 120
MIN_FREE_BYTES = 2**30

Status = Literal["ok", "warning", "problem", "skipped"]
Verdict = tuple[Status, str]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    text: str


class _Lacking(Exception):
    """A check rests on one that did not pass."""


@dataclass
class Doctor:
    """It shows the server the site's certificate and nothing else, and writes no run."""

    config: SiteConfig
    server: Address
    _study: Study | None = None
    _credentials: Credentials | None = None
    _greeting: tuple[Greeting, float] | None = None

    def findings(self) -> Iterator[Finding]:
        checks: dict[str, Callable[[], Verdict]] = {
            "study": self._read_study,
            "data": self._read_data,
            "certificate": self._read_certificate,
            "server": self._reach,
            "same study": self._compare_study,
            "clock": self._compare_clock,
            "device": self._try_device,
            "disk": self._look_at_disk,
        }
        for name, check in checks.items():
            try:
                yield Finding(name, *check())
            except FedMediError as problem:
                yield Finding(name, "problem", str(problem))
            except OSError as error:
                yield Finding(name, "problem", f"{error.filename}: {error.strerror}.")
            except _Lacking as needed:
                yield Finding(name, "skipped", f"Mend the {needed} first.")

    @property
    def _approved(self) -> Study:
        if self._study is None:
            raise _Lacking("study")
        return self._study

    def _read_study(self) -> Verdict:
        self._study = Study.read(self.config.study)
        privacy = self._study.privacy or "no differential privacy"
        return "ok", f"{self._study.name!r}, with tasks {listing(self._study.tasks)}; {privacy}."

    def _read_data(self) -> Verdict:
        cohort, policy = read_patients(self._approved, self.config)
        # One record of each modality shows whether its backbone is there and fits.
        for task, own in self._approved.tasks.items():
            for name in own.inputs:
                cohort.take(cohort.owners(task)[cohort.has_input(task, name)][:1]).warm()
        allowed = [name for name in self._approved.modalities if name in policy.modalities]
        text = (
            f"{cohort.patients_in(cohort.has_label()):,} labelled patients. The policy allows "
            f"{listing(allowed)}, in sums of {policy.min_participants} sites or more."
        )
        if cohort.report.skipped or cohort.report.dropped:
            return "warning", text + " Some input is left out: see `fedmedi data check`."
        return "ok", text

    def _read_certificate(self) -> Verdict:
        self._credentials = credentials = Credentials.read(self.config.certs, "site")
        if warning := credentials.expiry_warning():
            return "warning", warning + "."
        end = credentials.identity.certificate.not_valid_after_utc
        return "ok", f"{credentials.identity.name}, valid until {end:%Y-%m-%d}."

    def _reach(self) -> Verdict:
        try:
            if self._credentials is None:
                socket.create_connection(
                    (self.server.host, self.server.port), HANDSHAKE_SECONDS
                ).close()
                return "skipped", f"{self.server} is open. Mend the certificate to check the rest."
            with connect(self.server, self._credentials, HANDSHAKE_SECONDS) as connection:
                self._greeting = connection.greeting, time.time()
        except TurnedAway as reason:
            return "problem", reason.advice(self.server)
        except (LinkDown, OSError) as reason:
            return "problem", (
                f"{self.server} is out of reach: "
                f"{explain(reason) if isinstance(reason, OSError) else reason}. Check the "
                f"address, that the server runs, and that your firewall lets TCP port "
                f"{self.server.port} out with no proxy in between."
            )
        return "ok", f"{self.server} accepts this site over mutual TLS 1.3."

    def _heard(self) -> tuple[Greeting, float]:
        if self._greeting is None:
            raise _Lacking("connection")
        return self._greeting

    def _compare_study(self) -> Verdict:
        check_study(self.config, self._approved, self._heard()[0].study)
        return "ok", "The server runs the study that this site approved."

    def _compare_clock(self) -> Verdict:
        greeting, here = self._heard()
        if abs(skew := here - greeting.time) > MAX_SKEW_SECONDS:
            return "warning", (
                f"This clock is {abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'} the "
                "server's, so the ledger's times will mislead. Set both by NTP."
            )
        return "ok", f"Within {MAX_SKEW_SECONDS} s of the server's."

    def _try_device(self) -> Verdict:
        study, device = self._approved, Device.best()
        try:
            Network(study, study.architecture).to(device.kind)
            torch.ones(8, 8, device=device.kind).square().sum().item()
        except RuntimeError as error:
            return "problem", f"{error}. Update the driver, or set CUDA_VISIBLE_DEVICES=''."
        if device.kind == "cuda":
            return "ok", f"{torch.cuda.get_device_name()}, with mixed precision."
        if shutil.which("nvidia-smi"):
            return "warning", (
                "There is an NVIDIA driver, but PyTorch sees no GPU. Install PyTorch's CUDA "
                "build, and give a container --gpus all."
            )
        if study.model.preset == "paper":
            return "warning", "The paper preset is very slow without a GPU. Use a machine with one."
        return "ok", f"CPU, {torch.get_num_threads()} threads."

    def _look_at_disk(self) -> Verdict:
        out = self.config.out.absolute()
        if run_model.is_final(out):
            return "problem", f"{out} holds a finished study. Choose a new --out."
        place = next(folder for folder in (out, *out.parents) if folder.exists())
        if not (place.is_dir() and os.access(place, os.W_OK)):
            return "problem", f"{place} is no folder that you may write to. Choose another --out."
        if Ledger(out).path.exists():
            for _ in Ledger(out).verified():
                pass
        free = shutil.disk_usage(place).free
        text = f"{free / 2**30:,.1f} GiB are free in {place}."
        return ("ok", text) if free > MIN_FREE_BYTES else ("warning", text + " Make room for 1.")
