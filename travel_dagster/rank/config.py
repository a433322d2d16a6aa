"""The training settings of a strategy's reranker."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from travel_dagster.core.settings import Settings
from travel_dagster.errors import format_suggestion

DEFAULT_RIDGE = 50.0
DEFAULT_LEARNER = "xgboost"
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "lambdamart": {"objective": "lambdamart", "smooth_start": False},
    "meituan": {
        "objective": "binary",
        "smooth_start": False,
        "up_to_last_click": True,
        "negatives": 10,
        "utility": {"clicked": 0, "inquired": 0},
    },
    "airbnb": {
        "objective": "lambdamart",
        "smooth_start": False,
        "utility": {"inquired": 0.25, "clicked": 0.01, "rejected": -0.4},
    },
    "short": {"window_days": [30]},
    "long": {"window_days": [90]},
    "short_and_long": {"window_days": [30, 90]},
}


class Utility(Settings):
    """The label of each outcome. An item that was only shown has the label 0."""

    booked: float = 1
    """The target event."""
    inquired: float = 0.25
    """The user contacted the host."""
    clicked: float = 0.2
    """The user opened it."""
    rejected: float = 0
    """The host turned the user down. Only LambdaMART can use a value below 0."""


class RankerConfig(Settings):
    preset: str = "default"
    """The base settings: default, lambdamart, meituan, airbnb, short, long or short_and_long."""
    learner: str = DEFAULT_LEARNER
    """The model: XGBoost trees on top of the blend, or the name of a `@learner` plugin."""
    objective: Literal["softmax", "lambdamart", "binary"] = "softmax"
    """The loss: listwise, pairwise with NDCG weights, or pointwise."""
    smooth_start: bool = True
    """Fit a small linear blend first, and let the trees learn only what it misses."""
    ridge: PositiveFloat | None = None
    """The L2 penalty of the blend. By default 50, or 12.5 if that validates better."""
    trees: NonNegativeInt = 300
    """The maximum number of trees. Training stops early when the validation loss stops falling."""
    depth: int | None = Field(default=None, ge=1, le=12)
    """The depth of each tree. By default 3 for the first 15 trees, then 6."""
    learning_rate: float = Field(default=0.2, gt=0, le=1)
    """The factor on each tree's output."""
    min_child_weight: PositiveFloat = 10
    """The minimum Hessian sum of a leaf, which is roughly its number of positives."""
    stopping_share: float = Field(default=0.2, gt=0, lt=1)
    """About this share of the training requests, the latest, is the validation set."""
    window_days: tuple[PositiveFloat, ...] = ()
    """Train on only the latest days. With several windows, their models' scores are averaged."""
    without: tuple[str, ...] = ()
    """Feature groups, or single features, to switch off."""
    select_sources: bool = True
    """Drop the sources that add nothing on the validation set, so that they cost no time."""
    utility: Utility = Utility()
    """The labels."""
    up_to_last_click: bool = False
    """Of a logged list, learn only from the rows down to its last click."""
    negatives: PositiveInt | None = None
    """Keep about this many negatives for each positive."""
    correct_position: bool = True
    """Explain part of the clicks on a logged list by the shown position, in training only."""

    @property
    def penalty(self) -> float:
        return self.ridge or DEFAULT_RIDGE

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        values = {"preset": values} if isinstance(values, str) else values
        if not isinstance(values, dict):
            return values
        preset = str(values.get("preset", "default"))
        if preset not in PRESETS:
            raise ValueError(
                f"there is no preset {preset!r}. {format_suggestion(preset, list(PRESETS))}"
            )
        return {**PRESETS[preset], **values}
