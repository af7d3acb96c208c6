"""Federated diabetes models. `load` opens a trained one."""

import os
from typing import TYPE_CHECKING

from fedmedi.errors import FedMediError, InputError

if TYPE_CHECKING:
    from fedmedi.model import Model

# Flower reads these when it is imported, and every package here imports this one first.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

__all__ = ["FedMediError", "InputError", "load"]


def load(folder: str | os.PathLike[str]) -> "Model":
    """Open a saved model, or the run folder that holds one."""
    from pathlib import Path

    from fedmedi.model import Model

    return Model.load(Path(folder))
