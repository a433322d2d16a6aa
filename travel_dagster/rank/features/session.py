"""How a caller's candidates relate to what the visitor has done in the current session.

Items are matched by code alone, so the features also cover items that the catalogue lacks.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.clock import DAY, MINUTE, SECOND
from travel_dagster.dataset.log import History
from travel_dagster.rank.candidates import Candidates
from travel_dagster.rank.features.base import Blocks, FeatureContext, feature_group
from travel_dagster.rank.features.incoming import compute_log_prices, get_incoming_positions
from travel_dagster.rank.features.table import Block

SESSION_TIMEOUT = 30 * MINUTE
"""The inactivity that ends a session, where `session_id` is absent."""
SECONDS_PER_DAY = DAY / SECOND

NOTES = {
    "session_events": "The log of 1 + the number of events in the session.",
    "session_last_age": "The log of 1 + the seconds since the session's last event.",
    "session_last_is_target": "Whether the session's last event is a target event.",
    "session_touched_items": "How many items of the list have an event in the session.",
    "session_touched": "Whether the item has an event in the session.",
    "session_touches": "The log of 1 + its events in the session.",
    "session_targets": "The log of 1 + its target events in the session.",
    "session_dwell": "The log of 1 + the seconds spent on it in the session.",
    "session_steps": "1 / (1 + the number of other items touched since it), or 0.",
    "session_recency_*": "Falls from 1 over the seconds or minutes since its last event, or 0.",
    "session_ended_in_target": "Whether its last event in the session is a target event.",
    "session_target_recency": "Falls from 1 over the minutes since its last target event, or 0.",
    "session_is_last": "Whether it is the last touched item of the list.",
    "session_offset": "Its incoming position less that of the last touched item.",
    "session_below_last": "1 / its distance below the last touched item in the list, or 0.",
    "session_is_next": "Whether it directly follows the last touched item.",
    "session_below_lowest": "1 / its distance below the lowest touched item, or 0.",
    "session_*_by_age": "That feature times the log of the seconds since the last touch.",
    "session_*_scrolling": "That feature, if the last two touches moved down the list.",
    "session_above_last": "1 / its distance above the last touched item in the list, or 0.",
    "session_skipped": "Whether it is untouched, and above an item that was touched.",
    "session_position": "The log of its incoming position once the list has been touched, or 0.",
    "session_price_change": "Its log price less that of the last touched item.",
    "session_price_gap": "The distance of its log price from the mean of the touched items.",
}


class Touches(NamedTuple):
    """Each pair's events in the session. An event is an index into the history, or -1."""

    last_event: np.ndarray
    last_target: np.ndarray
    event_count: np.ndarray
    target_count: np.ndarray
    dwell: np.ndarray


@feature_group("session", NOTES)
def compute_session_features(context: FeatureContext) -> Blocks:
    pairs = context.candidates.pairs
    batch = pairs.batch
    if batch.offered is None:
        return
    history = batch.history
    starts, stops = history.offsets[:-1], find_session_ends(batch)
    is_target = history.kind == batch.catalogue.target
    dwell = _compute_dwell(history)
    touches = Touches(
        *_summarize_touches(
            pairs.offsets, pairs.item, starts, stops, history.item, is_target, dwell
        )
    )
    # Event -1 means "no event".
    ages = np.append(history.age * SECONDS_PER_DAY, np.nan)
    is_target = np.append(is_target, False)

    is_touched = touches.last_event >= 0
    newest_event = np.where(stops > starts, starts, -1)
    yield context.build_request_block(
        {
            "session_events": np.log1p(stops - starts),
            "session_last_age": np.log1p(ages[newest_event]),
            "session_last_is_target": is_target[newest_event],
            "session_touched_items": np.bincount(pairs.request, is_touched, len(batch)),
        }
    )

    touch_ages = ages[touches.last_event]
    steps = np.append(history.step, 0)[touches.last_event]
    features = {
        "session_touched": is_touched,
        "session_touches": np.log1p(touches.event_count),
        "session_targets": np.log1p(touches.target_count),
        "session_dwell": np.log1p(touches.dwell),
        "session_steps": is_touched / (1 + np.maximum(steps, 0)),
        "session_recency_seconds": _compute_recency(touch_ages, 10),
        "session_recency_minutes": _compute_recency(touch_ages, 120),
        "session_target_recency": _compute_recency(ages[touches.last_target], 60),
        "session_ended_in_target": is_target[touches.last_event],
        **_compare_with_touched_items(context.candidates, touches.last_event, touch_ages),
    }
    yield Block(features, context.select_rows(np.array(list(features.values()), np.float32).T))


def _compute_recency(ages: np.ndarray, half_value_age: float) -> np.ndarray:
    return np.nan_to_num(half_value_age / (half_value_age + ages))


def _compare_with_touched_items(
    candidates: Candidates, last_event: np.ndarray, touch_ages: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each pair's position and price relative to the touched items of its list."""
    pairs = candidates.pairs
    positions = get_incoming_positions(candidates)
    log_prices = compute_log_prices(candidates)
    last, second_last, lowest = _find_touched_pairs(pairs.offsets, last_event)[:, pairs.request]
    is_touched, has_touch = last_event >= 0, last >= 0
    offset = np.where(has_touch, positions - positions[last], np.nan)
    lowest_offset = np.where(has_touch, positions - positions[lowest], np.nan)
    is_last = np.arange(len(pairs)) == last
    below_last = _invert_positive(offset)
    log_age = np.where(has_touch, np.log1p(touch_ages[last]), 0)
    is_scrolling = (second_last >= 0) & (positions[last] > positions[second_last])
    touched_price = pairs.average_by_request(np.where(is_touched, log_prices, np.nan))
    return {
        "session_is_last": is_last,
        "session_is_last_by_age": is_last * log_age,
        "session_is_last_scrolling": is_last & is_scrolling,
        "session_offset": offset,
        "session_is_next": offset == 1,
        "session_below_last": below_last,
        "session_below_last_by_age": below_last * log_age,
        "session_below_last_scrolling": below_last * is_scrolling,
        "session_above_last": _invert_positive(-offset),
        "session_below_lowest": _invert_positive(lowest_offset),
        "session_skipped": ~is_touched & (lowest_offset < 0),
        "session_position": np.where(has_touch, np.log(positions), 0),
        "session_price_change": np.where(has_touch, log_prices - log_prices[last], np.nan),
        "session_price_gap": np.where(has_touch, np.abs(log_prices - touched_price), np.nan),
    }


def _invert_positive(distances: np.ndarray) -> np.ndarray:
    return np.where(distances > 0, 1 / np.maximum(distances, 1), 0)


def find_session_ends(batch: Batch) -> np.ndarray:
    """Return, for each request, the index in `batch.history` after its session's oldest event."""
    history = batch.history
    return _find_session_ends(
        history.offsets, history.time, history.session, batch.time, batch.session
    )


@njit(cache=True, nogil=True)
def _find_session_ends(
    offsets: np.ndarray,
    event_times: np.ndarray,
    event_sessions: np.ndarray,
    request_times: np.ndarray,
    request_sessions: np.ndarray,
) -> np.ndarray:
    stops = offsets[:-1].copy()
    for request in range(len(stops)):
        later_time, session = request_times[request], request_sessions[request]
        for event in range(offsets[request], offsets[request + 1]):
            if session >= 0 and event_sessions[event] >= 0:
                is_in_session = event_sessions[event] == session
            else:
                is_in_session = later_time - event_times[event] <= SESSION_TIMEOUT
            if not is_in_session:
                break
            later_time, stops[request] = event_times[event], event + 1
    return stops


def _compute_dwell(history: History) -> np.ndarray:
    """Return each event's `dwell_seconds`, or else the seconds until the visitor's next event."""
    gaps = np.diff(history.age, prepend=0) * SECONDS_PER_DAY
    # The time from the newest event to the request is a feature of its own.
    gaps[history.offsets[history.request] == np.arange(len(gaps))] = 0
    return np.where(np.isnan(history.dwell), gaps, history.dwell)


@njit(cache=True, nogil=True)
def _summarize_touches(
    offsets: np.ndarray,
    items: np.ndarray,
    event_starts: np.ndarray,
    event_stops: np.ndarray,
    event_items: np.ndarray,
    is_target: np.ndarray,
    event_dwell: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Touches`."""
    last_event, last_target = np.full((2, len(items)), -1)
    event_count, target_count, dwell = np.zeros((3, len(items)))
    for request in range(len(event_starts)):
        for pair in range(offsets[request], offsets[request + 1]):
            for event in range(event_stops[request] - 1, event_starts[request] - 1, -1):
                if event_items[event] != items[pair]:
                    continue
                last_event[pair] = event
                event_count[pair] += 1
                dwell[pair] += event_dwell[event]
                if is_target[event]:
                    last_target[pair] = event
                    target_count[pair] += 1
    return last_event, last_target, event_count, target_count, dwell


@njit(cache=True, nogil=True)
def _find_touched_pairs(offsets: np.ndarray, last_event: np.ndarray) -> np.ndarray:
    """Return three rows: each list's last, second last and lowest touched pair, or -1."""
    result = np.full((3, len(offsets) - 1), -1)
    for request in range(len(offsets) - 1):
        last = second_last = lowest = -1
        for pair in range(offsets[request], offsets[request + 1]):
            if last_event[pair] < 0:
                continue
            lowest = pair
            if last < 0 or last_event[pair] < last_event[last]:
                last, second_last = pair, last
            elif second_last < 0 or last_event[pair] < last_event[second_last]:
                second_last = pair
        result[:, request] = last, second_last, lowest
    return result
