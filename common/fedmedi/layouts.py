"""The blocks of each kind of sum. Both sides work them out from the study alone."""

from fedmedi import statistics
from fedmedi.assessment import tally_sizes
from fedmedi.attacks import membership
from fedmedi.config.study import Study
from fedmedi.dialogue import Purpose
from fedmedi.models.network import Network
from fedmedi.privacy import census
from fedmedi.privacy import membership as private_membership
from fedmedi.privacy import scores as private_scores
from fedmedi.secure_sum.fixed_point import mean_sizes, weight_sizes
from fedmedi.tasks import task_kinds


def layouts(study: Study, network: Network) -> dict[Purpose, dict[str, int]]:
    parameters = {name: part.stop - part.start for name, part in network.layout.items()}
    training: dict[Purpose, dict[str, int]] = {
        "weights": weight_sizes(parameters),
        "update": mean_sizes(parameters),
    }
    if study.privacy:
        scores = private_scores.sizes(study)
        return training | {
            "statistics": census.sizes(study),
            "validation": scores,
            "test": scores,
            "audit": private_membership.sizes(study),
        }
    cells = {name: kind.evidence_size for name, kind in task_kinds(study).items()}
    return training | {
        "statistics": statistics.count_sizes(study),
        "comparison": dict.fromkeys(cells, 2),
        "validation": cells,
        "test": tally_sizes(study),
        "audit": membership.table_sizes(study),
    }
