"""The interface of a recall source, and the registry of sources."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from pydantic import PositiveInt

from travel_dagster.core.checks import Check
from travel_dagster.core.registry import NO_PLUGINS, Plugin, Plugins, Registry
from travel_dagster.core.settings import Settings
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch, Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.lists import Lists
from travel_dagster.recall.checks import check_model
from travel_dagster.store.artifact import Artifact

Filter = Literal["purchased", "other_city", "too_far"]


class SourceConfig(Settings):
    enabled: bool = True
    """False leaves the source out of the project."""
    offers: Literal["places", "deals"] = "places"
    """What its lists hold."""
    in_default: bool = True
    """Whether the default strategy uses its candidates and features. It is evaluated either way."""
    size: PositiveInt = 30
    """How many candidates it gives a request, after filtering."""
    filters: tuple[Filter, ...] = ("purchased", "other_city")
    """The filters for its lists. Without `repeats`, `purchased` applies to every source."""

    def needs(self) -> tuple[str, ...]:
        """Return the required columns ("items.lat") and event types ("events.search").

        "a|b" requires either. The source is left out of a project that lacks a requirement.
        """
        return ()


Config = TypeVar("Config", bound=SourceConfig)


class Source(ABC, Generic[Config]):
    """A recall model. The first paragraph of a subclass's docstring describes its asset.

    The results of `recall` and `features` for a request must be bitwise independent of the rest of
    its batch.
    """

    group: ClassVar[str] = "recall"
    reason: ClassVar[str] = "Recommended for you"
    """The explanation shown to a traveller for an item from this source."""
    fits_concurrently: ClassVar[bool] = False
    """Whether to fit it concurrently with others, which helps if `fit` releases the GIL."""
    upstream: ClassVar[tuple[str, ...]] = ()
    """Assets of the same period, whose artifacts `fit` receives as keyword arguments."""
    feature_notes: ClassVar[dict[str, str]] = {}
    """The description of each of its `features`."""

    def __init__(self, config: Config, model: Artifact) -> None:
        self.config, self.model = config, model

    @classmethod
    @abstractmethod
    def fit(cls, config: Config, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        """Return the model fitted on `data`, which may be empty."""

    @abstractmethod
    def recall(self, batch: Batch) -> Lists:
        """Return distinct items with scores above 0 for each request of `batch`, in any order.

        The engine filters and truncates the lists. Scores beyond the cut still serve as features,
        so a few hundred items is a good length.
        """

    def features(self, pairs: Pairs) -> dict[str, np.ndarray]:
        """Return further ranking features for `pairs`, NaN where unknown.

        The names must not vary between calls. The engine adds the source's rank and score.
        """
        return {}

    def tags(self) -> tuple[list[str], np.ndarray] | None:
        """Return up to 64 tag names and a uint64 mask for each item, for requests with a `tag`."""
        return None

    @abstractmethod
    def summary(self, catalogue: Catalogue) -> Summary: ...

    def check(self, catalogue: Catalogue) -> Check:
        """Return the `usable` check of the model."""
        return check_model(self.model)


SourceType = TypeVar("SourceType", bound=type[Source[Any]])


class SourceKind(NamedTuple):
    source_class: type[Source[Any]]
    config_class: type[SourceConfig]
    variants: dict[str, dict[str, Any]]
    """The settings of each source of this kind that needs no entry in travel.toml."""


SOURCES: Registry[SourceKind] = Registry("source", "travel_dagster.recall")


def register(
    kind: str, config: type[SourceConfig], **variants: dict[str, Any]
) -> Callable[[SourceType], SourceType]:
    """Return a class decorator that registers a source as `kind`, with default settings.

    Each of `variants` registers a further source, with those settings overridden.
    """

    def register_class(source: SourceType) -> SourceType:
        plugin = SOURCES.add(kind, SourceKind(source, config, {kind: {}, **variants}), source)
        if plugin.digest:
            _guard_methods(source, plugin)
        return source

    return register_class


def _guard_methods(source: Any, plugin: Plugin[SourceKind]) -> None:
    """Make the errors of the user's class `source` name `plugin` and their line."""
    for name in ("recall", "features", "summary", "check"):
        setattr(source, name, plugin.report_errors()(getattr(source, name)))
    recall = source.recall

    def recall_lists(self: Source[Any], batch: Batch) -> Lists:
        lists = recall(self, batch)
        if not isinstance(lists, Lists) or len(lists) != len(batch):
            raise plugin.build_error("must return `Lists` with a list for each request.")
        return lists

    source.recall = recall_lists


def get_source_kinds(
    plugins: Plugins = NO_PLUGINS,
) -> dict[str, tuple[type[Source[Any]], type[SourceConfig]]]:
    """Return the source class and config class of each registered kind."""
    return {kind: entry.value[:2] for kind, entry in SOURCES.get_all(plugins).items()}


def get_registered_sources(plugins: Plugins = NO_PLUGINS) -> dict[str, tuple[str, dict[str, Any]]]:
    """Return the kind and settings of each source that needs no entry in travel.toml."""
    sources = {
        name: (kind, settings)
        for kind, entry in SOURCES.get_all(plugins).items()
        for name, settings in entry.value.variants.items()
    }
    return dict(sorted(sources.items()))
