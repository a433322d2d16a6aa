"""The learned first stage: which sources a strategy uses, and their weights in the merge."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from travel_dagster.rank.blend import GATES, POPULARITY, SourceMixture
from travel_dagster.rank.lifts import get_idle_band
from travel_dagster.rank.samples import Samples
from travel_dagster.rank.softmax import compute_hessian, compute_softmax_loss
from travel_dagster.rank.training_set import TrainingSet

FALLBACK_SOURCES = ("best_sellers", "deal_best_sellers")
"""These answer every request, so they are never dropped."""
NEW_ITEM_SOURCE = "new_listings"
"""It supplies few targets, but is never dropped: no other source reaches its items."""
MIN_WEIGHT = 0.005
"""Added to every weight, so that each source can still fill a list that the others cannot."""
MAX_UNUSED_WEIGHT = 0.03
LOSS_TOLERANCE = 0.002
"""The validation loss per list, in nats, that the dropped sources may cost together."""


@dataclass(frozen=True, eq=False)
class FirstStage:
    weights: dict[str, list[float]] = field(default_factory=dict)
    """Each source's weight by idle band. Without any, all sources weigh the same."""
    unused_sources: Sequence[str] = ()
    _matrices: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict, repr=False)

    def select(self, sources: tuple[str, ...]) -> tuple[str, ...]:
        """Return `sources` without the unused ones."""
        return tuple(name for name in sources if name not in self.unused_sources) or sources

    def get_weights(self, sources: tuple[str, ...], idle_days: np.ndarray) -> np.ndarray:
        """Return the weights of `sources`, with a row for each of `idle_days`."""
        if sources not in self._matrices:
            columns = [self.weights.get(name, [0] * GATES) for name in sources]
            self._matrices[sources] = (np.column_stack(columns) + MIN_WEIGHT).astype(np.float32)
        return self._matrices[sources][get_idle_band(idle_days)]


def fit_source_weights(samples: Samples, targets: np.ndarray) -> dict[str, list[float]]:
    """Return each source's weight, by idle band, in the mixture that best explains `targets`."""
    mixture = SourceMixture.fit(samples, targets)
    names = [samples.names[column] for column in mixture.sources]
    weights = {
        name.removesuffix("_score"): column
        for name, column in zip(names, mixture.mixture.T, strict=True)
    }
    # Popularity has no list of its own, but it orders items as the best sellers do.
    popularity = weights.pop(POPULARITY, 0)
    return {
        name: (column + popularity * (name in FALLBACK_SOURCES)).tolist()
        for name, column in weights.items()
    }


def list_source_features(source: str, samples: Samples) -> list[str]:
    """Return the features of `samples` that come from `source`."""
    shared_names = (f"{source}_score", f"{source}_rank")
    return [
        name for name, group in samples.groups.items() if group == source or name in shared_names
    ]


def find_unused_sources(training: TrainingSet, validation: TrainingSet) -> list[str]:
    """Return the sources that supply few targets and whose features do not help on `validation`.

    The blend is not refitted for each trial. Its weights without some features follow from the
    Hessian (Hassibi and Stork, "Optimal Brain Surgeon", 1993).
    """
    blend, samples = training.blend, training.samples
    assert blend is not None
    _, gradient, _ = compute_softmax_loss(samples.offsets, training.margin, training.targets)
    hessian = compute_hessian(
        samples.offsets, blend.build_design(samples.features), gradient + training.targets
    )
    covariance = np.linalg.inv(hessian + training.config.penalty * np.eye(len(hessian)))
    design = blend.build_design(validation.samples.features)

    def compute_loss(sources: list[str]) -> float:
        features = [name for source in sources for name in list_source_features(source, samples)]
        columns = [samples.names.index(name) for name in features]
        removed = np.linalg.solve(covariance[np.ix_(columns, columns)], blend.weights[columns])
        change = (covariance[:, columns] @ removed).astype(np.float32)
        return validation.compute_loss(-(design @ change))

    minor_sources = [
        name
        for name, weights in fit_source_weights(samples, training.targets).items()
        if max(weights) < MAX_UNUSED_WEIGHT and name not in (*FALLBACK_SOURCES, NEW_ITEM_SOURCE)
    ]
    max_loss = compute_loss([]) + LOSS_TOLERANCE * validation.targets.sum()
    unused_sources: list[str] = []
    for source in sorted(minor_sources, key=lambda name: compute_loss([name])):
        if compute_loss([*unused_sources, source]) <= max_loss:
            unused_sources.append(source)
    return sorted(unused_sources)
