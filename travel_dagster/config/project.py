"""travel.toml."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    ValidationError,
    field_validator,
)

from travel_dagster.config.automation import AutomationConfig, PromotionConfig
from travel_dagster.config.cluster import ClusterConfig
from travel_dagster.config.export import ExportConfig
from travel_dagster.config.service import ServiceConfig
from travel_dagster.core.settings import Settings, find_model_classes
from travel_dagster.dataset.timeline import Length
from travel_dagster.engine.scenarios import Scenario
from travel_dagster.engine.segments import SHIPPED_SEGMENTS, Segment
from travel_dagster.engine.strategy import Rules
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.config import EvaluationConfig, TrainingConfig
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.text.categories import CategorySettings

FILE_NAME = "travel.toml"
Model = TypeVar("Model", bound=BaseModel)


def _validate_asset_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name):
        raise ValueError(
            "a name is lower-case letters, digits and underscores, and starts with a letter"
        )
    return name


Name = Annotated[str, AfterValidator(_validate_asset_name)]


class ProjectConfig(Settings):
    timezone: str = "UTC"
    """The zone of times without an offset, and of hours, weekdays and periods."""
    period: Length = "month"
    """The step of the timeline."""
    periods: int = Field(default=6, ge=1, le=60)
    """How many of the newest are built. The first holds all earlier history."""
    target: Literal["purchase", "view", "favorite", "cart", "inquiry", "consume", "review"] = (
        "purchase"
    )
    """The event to predict."""
    seed: NonNegativeInt = Field(default=0, lt=2**31)
    """Fixes all sampling and training."""
    simulated: bool = False
    """Label every figure as coming from simulated data."""
    plugins: tuple[str, ...] = ()
    """Python files, relative to the project, with your own features, sources and other plugins."""
    tables: TablesConfig
    """Your files and their columns."""
    rules: Rules = Rules()
    """What no strategy may offer."""
    sources: dict[Name, dict[str, Any]] = {}  # noqa: RUF012 (Pydantic copies defaults)
    """Changes to a shipped source, or a new one with a `kind`."""
    strategies: dict[Name, dict[str, Any]] = {}  # noqa: RUF012
    """Changes to a shipped strategy, or a new one. `enabled = false` leaves one out."""
    training: TrainingConfig = TrainingConfig()
    """The reranker's samples."""
    evaluation: EvaluationConfig = EvaluationConfig()
    """The backtest."""
    categories: CategorySettings = CategorySettings()
    """Filling missing categories from names."""
    segments: dict[Name, Segment] = {}  # noqa: RUF012
    """Kinds of request to measure and route apart, besides local, visitor, new and returning."""
    scenarios: dict[Name, Scenario] = {}  # noqa: RUF012
    """Changes to a shipped scenario, or a new one."""
    promotion: PromotionConfig = PromotionConfig()
    """When a release goes live."""
    automation: AutomationConfig = AutomationConfig()
    """Sensors, the schedule and alerts."""
    service: ServiceConfig = ServiceConfig()
    """The HTTP service."""
    export: ExportConfig | None = None
    """Build the asset `recommendations`, a list for every user, in each run."""
    cluster: ClusterConfig | None = None
    """Run on Celery workers instead of in one process."""

    @property
    def all_segments(self) -> dict[str, Segment]:
        return {**SHIPPED_SEGMENTS, **self.segments}

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f"{name!r} is no time zone. Use a name such as Asia/Shanghai or UTC"
            ) from None
        return name


def load_config(directory: Path) -> ProjectConfig:
    """Return the settings of the project in `directory`."""
    path = directory / FILE_NAME
    if not path.is_file():
        raise TravelError(
            f"{directory} has no {FILE_NAME}. "
            f"Make one with `travel-dagster init {directory} --data DIR`."
        )
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TravelError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return validate_settings(ProjectConfig, values)


def merge_settings(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with `overrides` merged in, table by table."""
    result = dict(settings)
    for key, new in overrides.items():
        old = result.get(key)
        if key == "ranker" and isinstance(old, str):
            old = {"preset": old}
        are_tables = isinstance(old, Mapping) and isinstance(new, Mapping)
        result[key] = merge_settings(old, new) if are_tables else new  # type: ignore[arg-type]
    return result


def expand_dotted_keys(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested tables: `{"a.b": 1}` becomes `{"a": {"b": 1}}`."""
    tables: dict[str, Any] = {}
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        tables = merge_settings(tables, value)
    return tables


def override_config(config: ProjectConfig, overrides: Mapping[str, Any] | str) -> ProjectConfig:
    """Return `config` with `overrides`: TOML text, or values by dotted key."""
    if isinstance(overrides, str):
        try:
            overrides = tomllib.loads(overrides)
        except tomllib.TOMLDecodeError as error:
            raise TravelError(f"The changes are not valid TOML: {error}") from None
    settings = config.model_dump(exclude_unset=True)
    return validate_settings(ProjectConfig, merge_settings(settings, expand_dotted_keys(overrides)))


def validate_settings(model: type[Model], values: Any, *section: str) -> Model:
    """Return `values` as a `model`, or raise a TravelError that names the key in `section`."""
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        parts = [str(part) for part in error["loc"]]
        key = ".".join([*section, *(part for part in parts if "[" not in part)])
        if error["type"] == "extra_forbidden":
            hint = format_suggestion(parts[-1], _list_keys(model, parts[:-1]))
            raise TravelError(f"{FILE_NAME}: {key} is no setting. {hint}") from None
        problem = error["msg"].removeprefix("Value error, ").rstrip(".")
        actual = f", not {error['input']!r}" if problem.startswith("Input should") else ""
        raise TravelError(
            f"{FILE_NAME}: {key}: {problem}{actual}{'.' * (not problem.endswith('?'))}"
        ) from None


def _list_keys(model: type[BaseModel], path: list[str]) -> list[str]:
    for part in path:
        if part in model.model_fields:
            model = next(iter(find_model_classes(model.model_fields[part].annotation)), model)
    return list(model.model_fields)
