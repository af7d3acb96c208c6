"""The kinds of input. A new one is a folder here and a line in this table."""

from fedmedi.modalities.base import Modality
from fedmedi.modalities.clinical import Clinical

MODALITIES: dict[str, Modality] = {"clinical": Clinical()}
