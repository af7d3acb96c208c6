"""The blocks of each kind of sum. Both sides work them out from the study alone."""

from fedmedi import statistics
from fedmedi.assessment import tally_sizes
from fedmedi.config.study import Study
from fedmedi.dialogue import Purpose
from fedmedi.models.network import Network
from fedmedi.secure_sum.fixed_point import mean_sizes, weight_sizes
from fedmedi.tasks import task_kinds


def layouts(study: Study, network: Network) -> dict[Purpose, dict[str, int]]:
    parameters = {name: part.stop - part.start for name, part in network.layout.items()}
    cells = {name: kind.evidence_size for name, kind in task_kinds(study).items()}
    return {
        "statistics": statistics.count_sizes(study),
        "weights": weight_sizes(parameters),
        "update": mean_sizes(parameters),
        "comparison": dict.fromkeys(cells, 2),
        "validation": cells,
        "test": tally_sizes(study),
    }
