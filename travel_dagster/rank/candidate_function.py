"""Calls a plugin's function of the candidates so that no request sees a later one.

A backtest passes hundreds of requests at once, in time order, and the service passes one. A result
that depended on the other requests would leak the future and differ in serving.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from travel_dagster.core.registry import Plugin, Plugins, Registry
from travel_dagster.dataset.batch import Pairs
from travel_dagster.dataset.frames import build_candidate_frame, build_earlier_event_frame
from travel_dagster.lists import compute_offsets, concatenate_ranges

Offers = Literal["places", "deals"]
PROBE_COUNT = 2
"""How many requests of a batch are computed again on their own, to compare the results."""


@dataclass(frozen=True)
class CandidateFunction:
    function: Callable[..., Any]
    offers: Offers

    @property
    def takes_events(self) -> bool:
        return "events" in inspect.signature(self.function).parameters


def select_functions(
    registry: Registry[CandidateFunction], plugins: Plugins, offers: str
) -> list[Plugin[CandidateFunction]]:
    """Return the functions in `plugins` that apply to lists of `offers`."""
    return [each for each in registry.get_all(plugins).values() if each.value.offers == offers]


def call_function(plugin: Plugin[CandidateFunction], pairs: Pairs) -> np.ndarray:
    """Return a float64 for each of `pairs`, as if the function were called once a request."""
    batch, values = pairs.batch, np.empty(len(pairs))
    requests = np.flatnonzero(np.diff(pairs.offsets))
    if not len(requests):
        return values
    frame, takes_events = build_candidate_frame(pairs), plugin.value.takes_events

    def compute_values(*selected: int) -> np.ndarray:
        """Call the function for the `selected` requests, and return their `values`."""
        indices = np.array(selected)
        _, rows = concatenate_ranges(pairs.offsets[indices], pairs.offsets[indices + 1])
        candidates = frame.clone() if len(rows) == len(pairs) else frame[rows]
        events = {"events": build_earlier_event_frame(batch, indices)} if takes_events else {}
        with plugin.report_errors():
            result = plugin.value.function(candidates, **events)
        values[rows] = plugin.to_numbers(result, candidates)
        return values[rows]

    def is_independent(request: int) -> bool:
        batch_values = values[pairs.offsets[request] : pairs.offsets[request + 1]].copy()
        return np.allclose(batch_values, compute_values(request), 1e-6, 0, equal_nan=True)

    # The events of a user's later request contain the outcome of their earlier one.
    groups = _separate_users(requests, batch.log_index) if takes_events else [requests]
    for group in groups:
        compute_values(*group)
    is_batched = len(groups) < len(requests)
    if is_batched and not all(map(is_independent, _select_probes(pairs, groups[0], values))):
        for request in requests.tolist():
            compute_values(int(request))
    return values


def filter_pairs(pairs: Pairs, keep: np.ndarray) -> Pairs:
    """Return the `pairs` where the mask `keep` is true."""
    return Pairs(pairs.batch, compute_offsets(keep)[pairs.offsets], pairs.item[keep])


def _separate_users(requests: np.ndarray, users: np.ndarray) -> list[np.ndarray]:
    """Split `requests` into groups in which no user has two. Negative `users` have no events."""
    turn = pl.when(pl.col("user") >= 0).then(pl.int_range(pl.len()).over("user")).otherwise(0)
    turns = pl.DataFrame({"user": users[requests]}).select(turn).to_series().to_numpy()
    return [requests[turns == index] for index in range(turns.max() + 1)]


def _select_probes(pairs: Pairs, requests: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the first of `requests` that have a value other than 0, or else any."""
    is_informative = np.bincount(pairs.request, np.nan_to_num(values) != 0)[requests] > 0
    return requests[np.argsort(~is_informative, kind="stable")[:PROBE_COUNT]]
