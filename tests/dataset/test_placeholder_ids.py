"""An id such as `guest` stands for many anonymous people."""

import polars as pl
import pytest

from tests.world import build_batch, build_dataset, build_engine, get_time, recommend_ids
from travel_dagster.dataset.schema import get_visitor_id, with_visitor_ids

PLACEHOLDERS = [
    "guest",
    "Guest",
    "ANONYMOUS",
    "anonymous_user",
    "unknown",
    "(not set)",
    "-1",
    "N/A",
    "NA",
]
NIL_UUIDS = ["00000000-0000-0000-0000-000000000000", "0" * 32]
REAL_IDS = ["0", "000", "1", "-12", "guest42", "guesthouse", "the unknown"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_requests_and_logs_agree_on_placeholders(dtype):
    cases = [(user_id, None, None) for user_id in PLACEHOLDERS + NIL_UUIDS]
    cases += [(user_id, "s", user_id) for user_id in REAL_IDS]
    cases += [("guest", "s", "session s"), ("guest", "(not set)", None), (None, None, None)]
    user_ids, session_ids, expected = map(list, zip(*cases, strict=True))
    assert list(map(get_visitor_id, user_ids, session_ids)) == expected
    table = pl.DataFrame({"user_id": user_ids, "session_id": session_ids}).cast(dtype)
    assert with_visitor_ids(table)["user_id"].to_list() == expected


def test_each_guest_order_counts_and_a_guest_owns_nothing():
    events = [("guest", "a", 0)] * 3 + [("guest", "c", 0), ("u", "b", 0), ("v", "b", 0)]
    data = build_dataset(events)
    assert data.orders["user"].n_unique() == 6
    assert "guest" not in data.vocabularies["user"].values
    assert recommend_ids(build_engine(data), data, user_id="guest") == ["a", "b", "c"]


def test_a_guests_session_has_a_history():
    events = [("guest", item, 0, "purchase", {"session_id": item * 2}) for item in "ab"]
    data = build_dataset(events)
    assert recommend_ids(build_engine(data), data, user_id="guest", session_id="aa") == ["b"]


def test_a_guests_recent_event_reaches_no_other_request():
    recent = {"user_id": ["guest"], "item_id": ["a"], "time": [get_time(0)]}
    batch = build_batch(build_dataset([("u", "a", 1)]), {"user_id": "guest"}, {}, recent=recent)
    assert batch.history.offsets.tolist() == [0, 0, 0]
