"""`fedmedi study`: the federation against baselines and ablations, with statistics."""
