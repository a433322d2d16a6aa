"""Samples as one ranker trains on them: the selected rows, their labels and their base margin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.rank.blend import Blend
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.samples import Outcome, Samples
from travel_dagster.rank.softmax import compute_softmax_loss

if TYPE_CHECKING:
    from xgboost import DMatrix

MIN_LISTS = 30
MIN_VALIDATION_LISTS = 500
MIN_RECENCY_GAIN = 0.03
"""In nats a list. On a stable log, halving the data moves the loss by about 0.01 either way."""
MAX_BINS = 64
TREE_NEGATIVES = 8
"""About how many negative rows of a list the trees train on."""


def compute_utilities(config: RankerConfig, samples: Samples) -> np.ndarray:
    utility_by_outcome = [getattr(config.utility, outcome.name, 0) for outcome in Outcome]
    return np.array(utility_by_outcome, np.float32)[samples.outcome]


def compute_labels(config: RankerConfig, samples: Samples) -> np.ndarray:
    """Return the label of each row of `samples`, as `config.objective` requires it."""
    utilities = compute_utilities(config, samples)
    if config.objective == "lambdamart":
        # XGBoost requires integer grades from 0. A linear gain keeps the utilities' differences.
        return np.round(100 * (utilities - min(0, *dict(config.utility).values())))
    return (utilities > 0).astype(np.float32) if config.objective == "binary" else utilities


def select_rows(config: RankerConfig, samples: Samples, seed: int) -> Samples:
    """Return the rows of `samples` that a ranker with `config` learns from."""
    if config.up_to_last_click:
        last_click = np.zeros(len(samples), samples.position.dtype)
        click_positions = samples.position * (samples.outcome != Outcome.seen)
        np.maximum.at(last_click, samples.request, click_positions)
        samples = samples.filter_rows(samples.position <= last_click[samples.request])
    is_positive = compute_utilities(config, samples) > 0
    positive_counts = samples.sum_by_list(is_positive)
    keep = (positive_counts > 0)[samples.request]
    if config.negatives:
        negative_counts = np.maximum(samples.sum_by_list(~is_positive * samples.sampling_weight), 1)
        rates = config.negatives * positive_counts / negative_counts
        keep &= is_positive | (
            samples.draw_numbers(seed) < rates[samples.request] * samples.sampling_weight
        )
        samples = replace(samples, sampling_weight=np.ones_like(samples.sampling_weight))
    return samples.filter_rows(keep)


@dataclass(frozen=True)
class TrainingSet:
    config: RankerConfig
    samples: Samples
    period_starts: Sequence[int] = ()
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)
    """They decode the users and items of `samples`."""
    position_slope: float = 0
    """The change in the log odds of a click per unit of log shown position."""
    blend: Blend | None = None

    @cached_property
    def targets(self) -> np.ndarray:
        """Each row's softmax target. Those of a list sum to its weight times its best utility."""
        samples = self.samples
        utilities = np.maximum(compute_utilities(self.config, samples), 0)
        best_utilities = np.maximum.reduceat(utilities, samples.offsets[:-1])
        scale = samples.weight * best_utilities / samples.sum_by_list(utilities)
        return (utilities * scale[samples.request]).astype(np.float32)

    @cached_property
    def margin(self) -> np.ndarray:
        """Each row's score before the trees: position bias, sampling correction and the blend."""
        samples = self.samples
        margin = self.position_slope * np.log(np.maximum(samples.position, 1), dtype=np.float32)
        if self.config.objective == "softmax":
            margin += np.log(samples.sampling_weight)
        elif self.config.objective == "binary":
            margin -= np.log(len(samples.outcome) / len(samples))
        return margin + self.blend.predict(samples.features) if self.blend else margin

    def compute_loss(self, scores: np.ndarray | float = 0) -> float:
        """Return the softmax loss of `margin` plus `scores`."""
        losses, _, _ = compute_softmax_loss(
            self.samples.offsets, self.margin + scores, self.targets
        )
        return losses.sum()

    def fit_blend(self) -> "TrainingSet":
        """Return this set with a fitted blend, if `config.smooth_start` asks for one."""
        if not self.config.smooth_start:
            return self
        blend = Blend.fit(self.samples, self.targets, self.margin, self.config.penalty)
        return replace(self, blend=blend)

    def split_by_time(self) -> tuple["TrainingSet", "TrainingSet"]:
        """Return a training and a validation set, both with the blend fitted on the first.

        The validation set starts with a period if possible. An item's features are constant within
        a period, so trees can memorise its sales, and only an unseen period exposes that.
        """
        samples, share = self.samples, self.config.stopping_share
        list_count = len(samples)
        ideal_cut, latest_cut = list_count * (1 - share), list_count * (1 - share / 2)
        period_cuts = samples.time.searchsorted(self.period_starts)
        usable_cuts = [cut for cut in period_cuts if list_count / 3 <= cut <= latest_cut]
        nearest_cut = min(usable_cuts, key=lambda cut: abs(cut - ideal_cut), default=ideal_cut)
        cut = int(np.clip(nearest_cut, 1, list_count - 1))
        training = replace(self, samples=samples.slice_lists(0, cut)).fit_blend()
        return training, replace(training, samples=samples.slice_lists(cut, list_count))

    def drop_oldest(self, list_count: int) -> "TrainingSet":
        """Return this set without its first `list_count` lists, and without a blend."""
        samples = self.samples.slice_lists(list_count, len(self.samples))
        return replace(self, samples=samples, blend=None)

    def subsample_negatives(self, seed: int) -> "TrainingSet":
        """Return this set without most rows that the blend scores low, and the rest reweighted."""
        if self.blend is None or self.config.objective != "softmax":
            return self
        samples, targets = self.samples, self.targets
        _, gradient, _ = compute_softmax_loss(samples.offsets, self.margin, targets)
        likelihood = (gradient + targets) / samples.sum_by_list(targets)[samples.request]
        negative_probability = np.clip(TREE_NEGATIVES * likelihood, 0.02, 1)
        probability = np.where(targets > 0, 1, negative_probability).astype(np.float32)
        reweighted = replace(samples, sampling_weight=samples.sampling_weight / probability)
        return replace(
            self, samples=reweighted.filter_rows(samples.draw_numbers(seed) < probability)
        )

    def build_matrix(self, for_training: bool) -> "DMatrix":
        from xgboost import DMatrix, QuantileDMatrix

        samples = self.samples
        metadata = {"label": compute_labels(self.config, samples), "base_margin": self.margin}
        if self.config.objective == "binary":
            metadata["weight"] = samples.weight[samples.request] * samples.sampling_weight
        elif self.config.objective == "lambdamart":
            metadata |= {"group": np.diff(samples.offsets), "weight": samples.weight}
        if not for_training:
            return DMatrix(samples.features, **metadata)
        # Finding the bin edges from every row would take longer than growing the trees.
        stride = 1 + len(samples.features) // 20_000
        bin_edges = QuantileDMatrix(samples.features[::stride], max_bin=MAX_BINS)
        return QuantileDMatrix(samples.features, max_bin=MAX_BINS, ref=bin_edges, **metadata)


def count_outdated_lists(training: TrainingSet, validation: TrainingSet) -> int:
    """Return the size of the older half of `training` if the blend is clearly better without it.

    That happens after a change in behaviour, such as a redesign of the site. Otherwise return 0.
    """
    if training.blend is None or len(validation.samples) < MIN_VALIDATION_LISTS:
        return 0
    older_count = len(training.samples) // 2
    recent_blend = training.drop_oldest(older_count).fit_blend().blend
    gain = validation.compute_loss() - replace(validation, blend=recent_blend).compute_loss()
    return older_count if gain > MIN_RECENCY_GAIN * validation.targets.sum() else 0
