"""A hospital's side of a study."""

import fedmedi  # noqa: F401  (turns Flower's telemetry off before Flower is imported)
