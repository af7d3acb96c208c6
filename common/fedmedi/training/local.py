"""Training as a site of the study would, with or without differential privacy."""

from collections.abc import Mapping

from fedmedi.config.study import Study
from fedmedi.tasks.base import Readout
from fedmedi.training.device import Device
from fedmedi.training.loop import Trainer


def site_trainer(study: Study, readouts: Mapping[str, Readout], patients: float) -> Trainer:
    if not study.privacy:
        return Trainer(study, readouts, Device.best())
    from fedmedi.privacy.training import PrivateTrainer

    # In full precision, so that rounding cannot lift a gradient above its bound.
    return PrivateTrainer(study, readouts, Device(Device.best().kind), patients=patients)
