"""The kinds of input. A new one is a folder here and a line in this table."""

from fedmedi.modalities.base import ItemisedModality, LabellingModality, Modality
from fedmedi.modalities.cgm import Cgm
from fedmedi.modalities.clinical import Clinical
from fedmedi.modalities.fundus import Fundus
from fedmedi.modalities.labs import Labs
from fedmedi.modalities.medications import Medications
from fedmedi.modalities.notes import Notes
from fedmedi.modalities.visits import Visits

MODALITIES: dict[str, Modality] = {
    "clinical": Clinical(),
    "cgm": Cgm(),
    "fundus": Fundus(),
    "medications": Medications(),
    "labs": Labs(),
    "notes": Notes(),
    "visits": Visits(),
}

ITEMISED = {name: own for name, own in MODALITIES.items() if isinstance(own, ItemisedModality)}
LABELLING = {name: own for name, own in MODALITIES.items() if isinstance(own, LabellingModality)}
