"""A trained reranker: a learner's model for each window of training data."""

from collections import defaultdict
from functools import cached_property

import numpy as np
import polars as pl

from travel_dagster.core.registry import NO_PLUGINS, Plugins
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.rank.blend import MIXTURE
from travel_dagster.rank.config import DEFAULT_LEARNER
from travel_dagster.rank.features.incoming import get_logged_column
from travel_dagster.rank.first_stage import FirstStage
from travel_dagster.rank.learners.base import LEARNERS
from travel_dagster.store.artifact import Artifact

MIN_REQUIRED_IMPORTANCE = 0.01


class Reranker:
    """The members read the first of `names`, and the live correction the rest."""

    def __init__(self, model: Artifact, plugins: Plugins = NO_PLUGINS) -> None:
        self.model = model
        self.names: list[str] = list(model["groups"])
        self.groups: set[str] = set(model["groups"].values())
        # Releases of format 1 have no first stage.
        self.first_stage = FirstStage(**model["first_stage"]) if model.get("first_stage") else None
        self.live_weights = np.array(model.get("live_weights", []), np.float32)
        self._width = len(self.names) - len(self.live_weights)
        learner = LEARNERS.get(model.get("learner", DEFAULT_LEARNER), plugins).value
        member_names = self.names[: self._width]
        self.members = [learner(member, member_names) for member in model["members"].values()]

    @property
    def trained(self) -> bool:
        """Whether there were enough training lists for a model."""
        return bool(self.members)

    @cached_property
    def required_columns(self) -> list[str]:
        """The candidate columns whose features have a noticeable share of the importance."""
        importances: defaultdict[str, float] = defaultdict(float)
        for feature, importance in self.model["importance"]["feature", "importance"].iter_rows():
            column = get_logged_column(feature)
            if f"logged_{column}" in self.names or "=" in feature:
                importances[column] += importance
        return sorted(
            name for name, total in importances.items() if name and total >= MIN_REQUIRED_IMPORTANCE
        )

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the score of each row of `x`, whose columns are `names`."""
        member_x, live_terms = self._split_columns(x)
        total = sum(member.predict(member_x) for member in self.members)
        return total / len(self.members) + live_terms.sum(axis=1)

    def compute_contributions(self, x: np.ndarray) -> pl.DataFrame:
        """Split each row's score into one term a feature."""
        member_x, live_terms = self._split_columns(x)
        terms = np.mean([member.compute_contributions(member_x) for member in self.members], axis=0)
        terms = np.hstack([terms[:, : self._width], live_terms, terms[:, self._width :]])
        return pl.DataFrame(terms, [*self.names, MIXTURE, "constant"], orient="row")

    def _split_columns(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the members' columns of `x`, and the terms of the live correction."""
        live_terms = x[:, self._width : len(self.names)] * self.live_weights
        return np.ascontiguousarray(x[:, : self._width]), live_terms


def summarise_reranker(model: Artifact) -> Summary:
    importance = model["importance"]
    chart = Chart(
        "bars", "What moves an item within its list", importance.head(15), "feature", "importance"
    )
    return Summary(importance, model["figures"], chart if importance.height else None)
