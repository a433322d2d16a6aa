import numpy as np
import polars as pl

from travel_dagster.embeddings.sessions import SessionConfig, split_into_sessions

DAY = 24 * 60


def make_view(minute, item, dwell=None, user=0):
    return user, item, minute * 60, False, dwell


def make_booking(minute, item, user=0):
    return user, item, minute * 60, True, None


def split_sessions(*rows, **settings):
    schema = {
        "user": pl.Int32,
        "item": pl.Int32,
        "second": pl.Int64,
        "is_booking": pl.Boolean,
        "dwell": pl.Float64,
    }
    corpus = split_into_sessions(
        pl.DataFrame(list(rows), schema, orient="row"), SessionConfig(**settings)
    ).corpus
    sentences = np.split(corpus.tokens, corpus.starts[1:])[:-1]
    return [
        (tokens.tolist(), booked) for tokens, booked in zip(sentences, corpus.booked, strict=True)
    ]


def test_a_pause_over_thirty_minutes_or_another_user_starts_a_session():
    rows = (
        make_view(0, 1),
        make_view(30, 2),
        make_view(61, 3),
        make_view(62, 4),
        make_view(63, 5, user=1),
        make_view(64, 6, user=1),
    )
    assert split_sessions(*rows) == [([1, 2], -1), ([3, 4], -1), ([5, 6], -1)]
    assert split_sessions(*rows, session_gap_minutes=60) == [([1, 2, 3, 4], -1), ([5, 6], -1)]


def test_the_cap_keeps_the_latest_sessions():
    assert split_sessions(
        make_view(90, 1),
        make_view(91, 2),
        make_view(0, 3, user=1),
        make_view(1, 4, user=1),
        max_sessions=1,
    ) == [([1, 2], -1)]


def test_short_views_are_dropped_without_splitting_the_session():
    assert split_sessions(
        make_view(0, 1, dwell=30), make_view(25, 2, dwell=29), make_view(50, 3)
    ) == [([1, 3], -1)]


def test_a_session_of_one_listing_is_dropped():
    assert (
        split_sessions(make_view(0, 1), make_view(1, 1), make_booking(2, 1), make_view(100, 2))
        == []
    )
    assert split_sessions() == []


def test_a_booking_ends_its_session():
    rows = (
        make_view(0, 1),
        make_view(1, 2),
        make_booking(2, 1),
        make_view(3, 3),
        make_view(4, 4),
        make_booking(5, 4),
    )
    assert split_sessions(*rows) == [([1, 2, 1], 1), ([3, 4], 4)]


def test_in_a_log_of_dates_consecutive_days_are_one_session():
    assert split_sessions(
        make_view(0, 1), make_booking(DAY, 3), make_view(DAY, 2), make_view(5 * DAY, 4)
    ) == [([1, 2, 3], 3)]


def test_in_a_log_of_visits_only_the_longest_pauses_split_sessions():
    days = [*range(0, 110, 10), 900, 910]
    assert split_sessions(*(make_booking(day * DAY, item) for item, day in enumerate(days))) == [
        (list(range(11)), -1),
        ([11, 12], -1),
    ]


def test_simultaneous_steps_are_shuffled_regardless_of_row_order():
    rows = [make_view(0, item) for item in range(20)]
    assert split_sessions(*rows) == split_sessions(*reversed(rows)) != [(list(range(20)), -1)]
