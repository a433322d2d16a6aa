"""The default learner: XGBoost trees that start from the scores of a linear blend."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from travel_dagster.rank.blend import Blend
from travel_dagster.rank.boosting import fit_trees
from travel_dagster.rank.config import DEFAULT_LEARNER
from travel_dagster.rank.forest import Forest, load_booster
from travel_dagster.rank.learners.base import LEARNERS, Learner
from travel_dagster.rank.training_set import TrainingSet, count_outdated_lists
from travel_dagster.store.artifact import Artifact

if TYPE_CHECKING:
    from xgboost import Booster


class BoostedTrees(Learner):
    def __init__(self, model: Artifact, names: Sequence[str]) -> None:
        super().__init__(model, names)
        self.blend = Blend(**model["blend"]) if model["blend"] else None
        self.forest = Forest(**model["forest"]) if model.get("forest") else None
        if model["trees"] and not self.forest:
            # Releases of format 1 store only XGBoost's own file.
            self.forest = Forest.from_booster(self.booster)

    @cached_property
    def booster(self) -> "Booster":
        return load_booster(self.model["trees"])

    @classmethod
    def fit(cls, training_set: TrainingSet, seed: int) -> tuple[Artifact, dict[str, Any]]:
        booster, figures = None, dict[str, Any]()
        if training_set.config.trees:
            training, validation = training_set.split_by_time()
            outdated_count = count_outdated_lists(training, validation)
            if outdated_count:
                figures["outdated lists"] = outdated_count
                training_set = training_set.drop_oldest(outdated_count)
                training, validation = training_set.split_by_time()
            booster = fit_trees(training.subsample_negatives(seed), validation, seed)
        blend = training_set.fit_blend().blend
        model: Artifact = {"blend": blend and blend.to_artifact(), "trees": None}
        if booster is None:
            return model, figures | {"trees": 0}
        forest = Forest.from_booster(booster)
        model |= {"trees": bytes(booster.save_raw("ubj")), "forest": forest._asdict()}
        return model, figures | {"trees": len(forest.roots), "depth": int(forest.depths.max())}

    def predict(self, x: np.ndarray) -> np.ndarray:
        scores = self.blend.predict(x) if self.blend else np.zeros(len(x), np.float32)
        return scores + self.forest.predict(x) if self.forest else scores

    def compute_contributions(self, x: np.ndarray) -> np.ndarray:
        """The trees' terms are the changes of the mean output along each row's path."""
        from xgboost import DMatrix

        terms = np.zeros((len(x), len(self.names) + 2), np.float32)
        if self.blend:
            terms[:, :-1] = self.blend.build_design(x) * self.blend.weights
        if self.forest and len(x):
            tree_terms = self.booster.predict(DMatrix(x), pred_contribs=True, approx_contribs=True)
            terms[:, :-2] += tree_terms[:, :-1]
            terms[:, -1] = tree_terms[:, -1]
        return terms


LEARNERS.add(DEFAULT_LEARNER, BoostedTrees)
