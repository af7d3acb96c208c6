"""`[privacy]`: differential privacy for each patient of a site."""

from typing import Any

from pydantic import Field

from fedmedi.config.settings import Settings

DEFAULTS: dict[str, dict[str, Any]] = {
    # The noise is set for all rounds, so a round that a site sits out is budget wasted.
    "federation": {"rounds": 10, "fraction": 1.0},
}


class Privacy(Settings):
    epsilon: float = Field(ge=0.1, le=50, strict=True)
    delta: float = Field(1e-6, ge=1e-12, le=1e-3)
    clip: float = Field(4.0, gt=0, le=1000)
    sample_rate: float = Field(0.125, ge=0.001, le=1)

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:.15g} and delta {self.delta:.15g}"
