"""Which sites train in a round."""

import hashlib
import math
from collections import Counter
from collections.abc import Collection, Mapping

from fedmedi.config.study import Federation
from fedmedi.secure_sum.messages import MAX_PARTICIPANTS, MIN_CONTRIBUTORS


def sample(
    demands: Mapping[str, int],
    holdings: Mapping[str, Collection[str]],
    federation: Federation,
    draw: tuple[int, ...],
) -> list[str]:
    """A share by lot, and further holders of any block that would else be withheld.

    `demands` has each site's minimum of participants. The same `draw` gives the same sites,
    whatever the order in which they joined.
    """
    # Rounded first, or 0.7 * 10 would count as more than 7.
    share, sites = math.ceil(round(federation.fraction * len(demands), 9)), list(demands)
    wanted = max(federation.min_sites, share, *demands.values())
    by_lot = sorted(sites, key=lambda name: hashlib.sha256(f"{draw} {name}".encode()).digest())
    holders = Counter(block for name in sites for block in holdings.get(name, ()))
    needed, drawn = [], Counter[str]()
    for name in by_lot:
        blocks = [block for block in holdings.get(name, ()) if holders[block] >= MIN_CONTRIBUTORS]
        if any(drawn[block] < MIN_CONTRIBUTORS for block in blocks):
            needed.append(name)
        drawn.update(blocks)
    return sorted(list(dict.fromkeys(needed + by_lot[:wanted]))[:MAX_PARTICIPANTS])
