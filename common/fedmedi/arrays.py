"""Names for the array types that pass between modules."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Blocks = dict[str, Array]
"""Flat vectors by name. A block is the unit that a site holds or lacks in a secure sum."""
