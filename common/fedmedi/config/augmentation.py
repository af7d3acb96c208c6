"""`[augmentation]`: synthetic rows for the rarer classes, made and kept at each site."""

from pydantic import Field

from fedmedi.config.settings import Settings

TABLE = "augmentation"


class Augmentation(Settings):
    enabled: bool = True
    epochs: int = Field(500, ge=1, le=100_000)
    patience: int = Field(20, ge=1)
    learning_rate: float = Field(2e-3, gt=0, le=0.1)
    batch_size: int = Field(256, ge=1)
    steps: int = Field(50, ge=10, le=4000)
    class_rows: int = Field(10_000, ge=500)
