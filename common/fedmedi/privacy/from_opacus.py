"""What we use of Opacus. Importing it would otherwise set up the root logger."""

import logging

logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    from opacus.accountants import RDPAccountant
    from opacus.optimizers import DPOptimizer
finally:
    logging.root.removeHandler(_placeholder)

__all__ = ["DPOptimizer", "RDPAccountant"]
