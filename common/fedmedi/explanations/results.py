"""What `explain` returns, and `explanation.json` holds."""

from typing import Literal

from pydantic import BaseModel

from fedmedi.evaluation import Estimate

Cell = str | float | None
"""A feature's value in the hospital's own unit. None is a missing value."""


class Described(BaseModel):
    modality: str
    title: str
    value: str


class Reason(BaseModel):
    """A feature, a span or a region; or, beside other inputs, a whole CGM profile or retina."""

    name: str
    title: str
    value: str
    note: str = ""
    shap: float
    integrated_gradients: float
    attention: float
    """Its share of all attention, by way of the fusion."""
    is_unexpected: bool = False
    """Whether an unhealthy value lowers a risk, or a healthy one raises it."""


class Counterfactual(BaseModel):
    changes: dict[str, Cell]
    probability: float


class Picture(BaseModel):
    """Maps have a cell for each square of pixels in the prepared photograph, row by row."""

    integrated_gradients: list[list[float]]
    attention: list[list[float]]
    gap: float


class Visit(BaseModel):
    month: str
    contributions: dict[str, float]
    """Of the codes that it has."""


class Timeline(BaseModel):
    """`base`, `rest` and all contributions add up to the prediction, but for sampling error."""

    base: float
    visits: list[Visit]
    """The earliest first."""
    rest: float
    """What comes of codes that a visit lacks, and of the number of visits."""
    absent: dict[str, float]
    """The strongest of those codes."""
    titles: dict[str, str]


class About(BaseModel):
    format: Literal[1] = 1
    simulated: bool
    task: str
    outcome: str
    unit: str
    """Of `base`, `prediction` and every contribution."""
    background: dict[str, int]
    """By modality, how many cases it holds. With none, the training patients' centre stands in."""


class Explanation(About):
    patient_id: str
    record_id: str | None = None
    item: str | None = None
    """The photograph's name, or the time that a forecast starts from."""
    prediction: float
    probability: float | None
    threshold: float | None
    base: float
    record_base: float | None
    shap: dict[str, float]
    integrated_gradients_base: float
    integrated_gradients: dict[str, float]
    attention: dict[str, float]
    """Where the model looks, which is not what moves it. Each modality's add up to one."""
    modality_attention: dict[str, dict[str, float]]
    parts: dict[str, Described]
    reasons: list[Reason]
    """The strongest first."""
    counterfactuals: list[Counterfactual]
    values: dict[str, Cell]
    missing: list[str]
    """Features and modalities that the task can use, and this case lacks."""
    cautions: dict[str, str]
    """A sentence for each feature or modality that the model knows too little about."""
    pictures: dict[str, Picture]
    timelines: dict[str, Timeline] = {}
    """By method, for a case with visits."""

    @property
    def is_flagged(self) -> bool:
        return self.threshold is not None and (self.probability or 0) >= self.threshold


class Importance(BaseModel):
    """Means of absolute contributions over the cases, with zero where a case lacks the part."""

    title: str
    cases: int
    shap: Estimate
    integrated_gradients: Estimate
    attention: float
    by_visit: dict[str, Estimate] = {}
    """For a code, by each method of the timelines."""
    when_right: float | None
    when_wrong: float | None
    """Integrated Gradients, where the prediction agrees with the label and where it does not."""
    points: list[tuple[float | None, float]]
    """For each case, the rank of its value from 0 to 1, and its SHAP value."""


class Overview(About):
    cases: int
    right: int
    wrong: int
    importance: dict[str, Importance]
    """The strongest first."""
    quality_cases: int
    quality: dict[str, dict[str, Estimate]]
    """By method, then by metric."""
