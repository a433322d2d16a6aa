"""The `@metric` decorator, for metrics that are written on Polars frames with external ids."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.registry import read_summary
from travel_dagster.dataset.frames import build_item_frame
from travel_dagster.evaluation.metrics.base import (
    METRICS,
    Metric,
    MetricInfo,
    MetricInput,
)
from travel_dagster.evaluation.metrics.formulas import compute_ranks
from travel_dagster.lists import Lists, compute_indices_in_rows, take


def metric(
    function: Callable[..., pl.DataFrame] | None = None, *, higher_is_better: bool = True
) -> Any:
    """Register `function` as a metric under its own name. Its docstring describes it in the report.

    Args:
        function: Called for each strategy and period with the frame `lists`, which has a row for
            each recommended item: request_id, user_id, timestamp, rank (from 1), gain, booked,
            item_id and the item's columns. A parameter named `labels` gets the same columns for
            each item that the user chose, with a null rank unless it was recommended. It returns
            request_id and one column of numbers. A request without a row scores 0, and one whose
            value is null is left out of the mean.
        higher_is_better: Whether verdicts, tuning and guards prefer a higher value.

    Returns:
        `function`, or a decorator if only `higher_is_better` is given.
    """
    if function is None:
        return partial(metric, higher_is_better=higher_is_better)
    takes_labels = "labels" in inspect.signature(function).parameters

    def compute(answers: MetricInput) -> pl.DataFrame:
        labels = {"labels": _build_labels_frame(answers)} if takes_labels else {}
        return function(_build_lists_frame(answers), **labels)

    name = function.__name__
    info = MetricInfo(name.replace("_", " "), read_summary(function), higher_is_better)
    METRICS.add(name, Metric(info, compute), function)
    return function


def _build_lists_frame(answers: MetricInput) -> pl.DataFrame:
    lists, truth = answers.lists, answers.truth
    label_entries = compute_ranks(truth.labels, lists).entries
    return _build_frame(
        answers,
        lists,
        pl.Series("rank", compute_indices_in_rows(lists.offsets) + 1),
        pl.Series("gain", take(truth.labels.scores, label_entries, 0)),
        pl.Series("booked", take(truth.is_booked, label_entries, False)),
    )


def _build_labels_frame(answers: MetricInput) -> pl.DataFrame:
    lists, truth = answers.lists, answers.truth
    list_entries = compute_ranks(lists, truth.labels).entries
    ranks = np.where(list_entries >= 0, list_entries - lists.offsets[truth.labels.rows] + 1, 0)
    return _build_frame(
        answers,
        truth.labels,
        pl.Series("rank", ranks).replace(0, None),
        pl.Series("gain", truth.labels.scores),
        pl.Series("booked", truth.is_booked),
    )


def _build_frame(answers: MetricInput, entries: Lists, *columns: pl.Series) -> pl.DataFrame:
    frame = answers.truth.identities[entries.rows].with_columns(columns)
    items = build_item_frame(answers.catalogue).drop(frame.columns, strict=False)
    return frame.hstack(items[entries.items])
