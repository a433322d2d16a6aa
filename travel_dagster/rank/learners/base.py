"""The interface and the registry of learners."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from travel_dagster.core.registry import Registry
from travel_dagster.rank.training_set import TrainingSet
from travel_dagster.store.artifact import Artifact

LEARNERS: Registry[type["Learner"]] = Registry("learner", "travel_dagster.rank.learners")


class Learner(ABC):
    """Scores rows of the features `names` with the `model` that `fit` returned."""

    def __init__(self, model: Artifact, names: Sequence[str]) -> None:
        self.model, self.names = model, names

    @classmethod
    @abstractmethod
    def fit(cls, training_set: TrainingSet, seed: int) -> tuple[Artifact, dict[str, Any]]:
        """Return the model, and figures that describe it."""

    @abstractmethod
    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the score of each row of `x`. It must not depend on the other rows."""

    @abstractmethod
    def compute_contributions(self, x: np.ndarray) -> np.ndarray:
        """Split each score into a term for each feature, the source mixture and a constant."""
