"""Federated diabetes models. `load` opens a trained one."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from fedmedi.errors import FedMediError, InputError

if TYPE_CHECKING:
    import pandas as pd

    from fedmedi.model import Model

# Flower reads these when it is imported, and every package here imports this one first.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

__all__ = ["FedMediError", "InputError", "glucose_summary", "load"]


def load(folder: str | os.PathLike[str]) -> "Model":
    """Open a saved model, or the run folder that holds one."""
    from fedmedi.model import Model

    return Model.load(Path(folder))


def glucose_summary(folder: str | os.PathLike[str]) -> "pd.DataFrame":
    """Time in range, GMI and variability for each patient under a site folder's `cgm/`."""
    from fedmedi.modalities.cgm.reader import summaries

    return summaries(Path(folder))
