"""The `@learner` decorator, which adapts a user's class that works on Polars frames."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import polars as pl

from travel_dagster.core.registry import Plugin, list_registrations
from travel_dagster.dataset.frames import to_timestamps
from travel_dagster.rank.blend import Blend
from travel_dagster.rank.learners.base import LEARNERS, Learner
from travel_dagster.rank.training_set import TrainingSet, compute_utilities
from travel_dagster.store.artifact import Artifact

UserClass = TypeVar("UserClass", bound=type)
METHODS = ("fit", "predict", "save", "load")
PICKLE_PREFIXES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
BLEND_SCORE = "blend_score"


def learner(definition: UserClass) -> UserClass:
    """Register a class under its name, for a strategy's setting `ranker.learner`.

    The class is constructed without arguments, and has these methods:

    - `fit(features, rows)` trains it. `features` has a column for each feature, with NaN for a
      missing value. `rows` describes the same rows, which are sorted by request: request_id,
      user_id, item_id, timestamp, label and weight.
    - `predict(features)` returns a number for each row, higher for a better item.
    - `save()` returns the model as bytes or text, but not as a pickle.
    - `load(saved)` restores a new instance from what `save` returned.
    """

    class Adapter(_CustomLearner):
        user_class = definition

    LEARNERS.add(definition.__name__, Adapter, definition)
    for method in METHODS:
        if not hasattr(definition, method):
            problem = f"has no method `{method}`. A learner needs {', '.join(METHODS)}."
            raise Adapter.get_plugin().build_error(problem)
    return definition


class _CustomLearner(Learner):
    user_class: ClassVar[type]

    def __init__(self, model: Artifact, names: Sequence[str]) -> None:
        super().__init__(model, names)
        self.blend = Blend(**model["blend"]) if model["blend"] else None
        with self.get_plugin().report_errors():
            self.instance = self.user_class()
            self.instance.load(model["saved"])

    @classmethod
    def get_plugin(cls) -> Plugin[Any]:
        return list_registrations(cls.user_class)[-1]

    @classmethod
    def fit(cls, training_set: TrainingSet, seed: int) -> tuple[Artifact, dict[str, Any]]:
        plugin, samples = cls.get_plugin(), training_set.samples
        blend = training_set.fit_blend().blend
        features = _build_features(samples.features, samples.names, blend)
        rows = _build_rows(training_set)
        with plugin.report_errors():
            instance = cls.user_class()
            instance.fit(features, rows)
            saved = instance.save()
        if not isinstance(saved, bytes | str):
            raise plugin.build_error(f"saved a {type(saved).__name__}. Return bytes or text.")
        if isinstance(saved, bytes) and saved.startswith(PICKLE_PREFIXES):
            raise plugin.build_error("saved a pickle. Use the library's own format, or skops.")
        means = features.fill_nan(None).mean().to_numpy()[0, : len(samples.names)]
        model = {"blend": blend and blend.to_artifact(), "saved": saved, "means": means}
        return model, {"learner": plugin.name}

    def predict(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.zeros(0, np.float32)
        plugin, features = self.get_plugin(), _build_features(x, self.names, self.blend)
        with plugin.report_errors():
            result = self.instance.predict(features)
        scores = plugin.to_numbers(result, features).astype(np.float32)
        if not np.isfinite(scores).all():
            raise plugin.build_error("predicted a score that is missing or infinite.")
        return scores

    def compute_contributions(self, x: np.ndarray) -> np.ndarray:
        """A feature's term is what the score loses when the feature is set to its mean."""
        scores, terms = self.predict(x), np.zeros((len(x), len(self.names) + 2), np.float32)
        for column, mean in enumerate(self.model["means"]):
            occluded = x.copy()
            occluded[:, column] = mean
            terms[:, column] = scores - self.predict(occluded)
        terms[:, -1] = scores - terms.sum(axis=1)
        return terms


def _build_features(x: np.ndarray, names: Sequence[str], blend: Blend | None) -> pl.DataFrame:
    features = pl.DataFrame(x, list(names), orient="row")
    return features.with_columns(pl.Series(BLEND_SCORE, blend.predict(x))) if blend else features


def _build_rows(training_set: TrainingSet) -> pl.DataFrame:
    samples, vocabularies = training_set.samples, training_set.vocabularies
    request = samples.request
    return pl.DataFrame(
        {
            "request_id": request,
            "user_id": vocabularies["user"].decode(samples.user[request]),
            "item_id": vocabularies["item"].decode(samples.item),
            "timestamp": to_timestamps(samples.time[request], "UTC"),
            "label": compute_utilities(training_set.config, samples),
            "weight": samples.weight[request] * samples.sampling_weight,
        }
    )
