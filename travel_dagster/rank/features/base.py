"""The registry of feature groups, and the inputs that a group can read."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from travel_dagster.core.registry import NO_PLUGINS, Plugins
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.clock import DAY
from travel_dagster.rank.candidate_function import filter_pairs
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features.table import Block
from travel_dagster.recall.base import Source
from travel_dagster.store.artifact import Artifact

T = TypeVar("T")
Blocks = Iterator[Block]


@dataclass(frozen=True)
class FittedModels:
    """The models of one period, and the catalogue on which they answer, which can be newer."""

    catalogue: Catalogue
    statistics: Artifact
    sources: Mapping[str, Source[Any]]
    plugins: Plugins = NO_PLUGINS
    _tables: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def offers(self) -> str:
        """What the lists hold: places or deals."""
        return next(iter(self.sources.values())).config.offers if self.sources else "places"

    def get_or_build(self, build: Callable[["FittedModels"], T]) -> T:
        """Return `build(self)`, which is computed once."""
        if build not in self._tables:
            self._tables[build] = build(self)
        return self._tables[build]


@dataclass(frozen=True)
class FeatureContext:
    """The input of a feature group. `keep` selects a sample of the candidates for training."""

    knowledge: FittedModels
    candidates: Candidates
    keep: np.ndarray | None = None

    @cached_property
    def pairs(self) -> Pairs:
        pairs = self.candidates.pairs
        return pairs if self.keep is None else filter_pairs(pairs, self.keep)

    @cached_property
    def model_age(self) -> np.ndarray:
        """Days from the models' last event to each request."""
        return (self.pairs.batch.time - float(self.knowledge.statistics["now"])) / DAY

    def select_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the rows of `values`, which has one for each candidate, that `keep` selects."""
        return values if self.keep is None else values[self.keep]

    def build_request_block(self, columns: Mapping[str, np.ndarray]) -> Block:
        """Return a block from `columns` that have a value for each request."""
        return Block(columns, np.array(list(columns.values()), np.float32).T, self.pairs.request)


@dataclass(frozen=True)
class Group:
    notes: dict[str, str]
    """What each feature means. `*` in a name stands for any text."""
    compute: Callable[[FeatureContext], Blocks]


GROUPS: dict[str, Group] = {}


def feature_group(
    name: str, notes: dict[str, str]
) -> Callable[[Callable[[FeatureContext], Blocks]], Group]:
    """Register the decorated function as the group `name`, whose features `notes` describes."""

    def register_group(compute: Callable[[FeatureContext], Blocks]) -> Group:
        return GROUPS.setdefault(name, Group(notes, compute))

    return register_group
