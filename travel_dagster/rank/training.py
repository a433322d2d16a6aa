"""Training a reranker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.registry import NO_PLUGINS, Plugins
from travel_dagster.core.threads import limit_blas_threads
from travel_dagster.dataset.clock import DAY
from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.rank.blend import MIXTURE
from travel_dagster.rank.calibration import fit_score_scale
from travel_dagster.rank.config import DEFAULT_RIDGE, RankerConfig
from travel_dagster.rank.features.live import LIVE_FEATURES
from travel_dagster.rank.first_stage import (
    find_unused_sources,
    fit_source_weights,
    list_source_features,
)
from travel_dagster.rank.learners.base import LEARNERS
from travel_dagster.rank.position_slope import fit_position_slope
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.samples import Samples
from travel_dagster.rank.softmax import fit_linear
from travel_dagster.rank.training_set import (
    MIN_LISTS,
    MIN_VALIDATION_LISTS,
    TrainingSet,
    select_rows,
)
from travel_dagster.store.artifact import Artifact

IMPORTANCE_LISTS = 100
SELECTION_LISTS = 10_000
LIVE_RIDGE = 10


def train_reranker(
    config: RankerConfig,
    parts: Sequence[Samples],
    seed: int,
    plugins: Plugins = NO_PLUGINS,
    vocabularies: Mapping[str, Vocabulary] | None = None,
) -> Artifact:
    """Return the model that `Reranker` loads, trained on `parts`, the samples of each period.

    A learner of `plugins` needs the `vocabularies` of the samples' users and items.
    """
    samples = select_rows(config, Samples.concatenate(parts, config.without), seed)
    period_starts = [part.time[0] for part in parts if len(part)]
    names = _list_varying_features(samples)
    live_names = [name for name in names if name in LIVE_FEATURES]
    names = [name for name in names if name not in LIVE_FEATURES]
    latest = samples.get_latest(SELECTION_LISTS).select_features([*names, *live_names])
    # BLAS threads spin while they wait, which is ten times slower on a busy machine.
    with limit_blas_threads():
        config, unused_sources = _select_blend_settings(
            TrainingSet(config, latest.select_features(names), period_starts)
        )
        unused_names = [
            name for source in unused_sources for name in list_source_features(source, samples)
        ]
        samples = samples.select_features([name for name in names if name not in unused_names])
        training_set = TrainingSet(config, samples, period_starts, vocabularies or {})
        model = _train_members(training_set, unused_sources, seed, plugins)
        reranker = Reranker(model, plugins)
        if reranker.trained:
            latest = latest.select_features([*samples.names, *live_names])
            model |= _fit_live_correction(reranker, TrainingSet(config, latest))
        return model | {"importance": _compute_importance(Reranker(model, plugins), latest)}


def _train_members(
    training_set: TrainingSet, unused_sources: list[str], seed: int, plugins: Plugins
) -> Artifact:
    """Return a model with a member for each window of `training_set` that has enough lists."""
    config, samples = training_set.config, training_set.samples
    learner = LEARNERS.get(config.learner, plugins).value
    figures: dict[str, Any] = {
        "lists": len(samples),
        "rows": len(samples.outcome),
        "features": len(samples.groups),
    }
    if unused_sources:
        figures["unused sources"] = ", ".join(unused_sources)
    first_stage, members = None, {}
    if len(samples) >= MIN_LISTS and samples.groups:
        weights = fit_source_weights(samples, training_set.targets)
        first_stage = {"weights": weights, "unused_sources": unused_sources}
    for days in config.window_days or (np.inf,):
        start = (samples.time <= samples.time.max(initial=0) - days * DAY).sum()
        window = samples.slice_lists(int(start), len(samples))
        if len(window) < MIN_LISTS or not samples.groups:
            continue
        slope = fit_position_slope(config, window) if config.correct_position else 0.0
        window_set = replace(training_set, samples=window, position_slope=slope)
        members[str(days)], member_figures = learner.fit(window_set, seed)
        if slope:
            member_figures["position slope"] = round(slope, 3)
        suffix = "" if days == np.inf else f", {days:g} days"
        figures |= {name + suffix: value for name, value in member_figures.items()}
    return {
        "learner": config.learner,
        "groups": samples.groups,
        "members": members,
        "first_stage": first_stage,
        "figures": figures,
    }


def _fit_live_correction(reranker: Reranker, latest: TrainingSet) -> Artifact:
    """Return the model's `score_scale`, and weights for the features after those of `reranker`.

    The members never see these features, so without a live feed the lists are exactly theirs.
    """
    samples, width = latest.samples, len(reranker.names)
    scale = fit_score_scale(reranker.score, samples)
    design = np.ascontiguousarray(samples.features[:, width:])
    weights = np.zeros(0)
    if design.size:
        margin = np.log(samples.sampling_weight) + scale * reranker.score(samples.features)
        weights = fit_linear(samples.offsets, design, margin, latest.targets, LIVE_RIDGE) / scale
    return {"score_scale": scale, "groups": samples.groups, "live_weights": weights.tolist()}


def _list_varying_features(samples: Samples) -> list[str]:
    maxima = np.fmax.reduce(samples.features, axis=0, initial=-np.inf)
    minima = np.fmin.reduce(samples.features, axis=0, initial=np.inf)
    is_varying = maxima > minima
    # A flag may be written as a value or none.
    for column in np.flatnonzero(maxima == minima):
        is_varying[column] = np.isnan(samples.features[:, column]).any()
    return [samples.names[column] for column in np.flatnonzero(is_varying)]


def _select_blend_settings(latest: TrainingSet) -> tuple[RankerConfig, list[str]]:
    """Return the config with its `ridge` chosen by validation, and the sources to drop."""
    config, samples = latest.config, latest.samples
    can_validate = len(samples) * config.stopping_share >= MIN_VALIDATION_LISTS and samples.groups
    if not (can_validate and config.smooth_start and config.objective == "softmax"):
        return config, []
    ridges = (config.ridge,) if config.ridge else (DEFAULT_RIDGE, DEFAULT_RIDGE / 4)
    configs = [config.model_copy(update={"ridge": ridge}) for ridge in ridges]
    splits = [replace(latest, config=each).split_by_time() for each in configs]
    training, validation = min(splits, key=lambda split: split[1].compute_loss())
    unused_sources = find_unused_sources(training, validation) if config.select_sources else []
    return training.config, unused_sources


def _compute_importance(reranker: Reranker, samples: Samples) -> pl.DataFrame:
    """Return each feature's share of the variation in score within the latest lists."""
    schema = {"feature": pl.String, "group": pl.String, "importance": pl.Float64}
    if not reranker.trained:
        return pl.DataFrame(schema=schema)
    latest = samples.get_latest(IMPORTANCE_LISTS)
    contributions = reranker.compute_contributions(latest.features).drop("constant")
    values = contributions.to_numpy()
    list_means = np.add.reduceat(values, latest.offsets[:-1]) / np.diff(latest.offsets)[:, None]
    deviations = np.abs(values - list_means[latest.request]).mean(axis=0)
    groups = [{**samples.groups, MIXTURE: "sources"}[name] for name in contributions.columns]
    columns = [contributions.columns, groups, deviations / max(deviations.sum(), 1e-12)]
    table = pl.DataFrame(columns, schema, orient="col")
    return table.sort("importance", "feature", descending=[True, False])
