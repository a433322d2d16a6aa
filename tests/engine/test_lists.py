"""Filters, merging, back-fill and post-rank."""

import gc
import weakref
from dataclasses import replace

import pytest

from tests.world import (
    ZONE,
    build_batch,
    build_dataset,
    build_engine,
    build_tables,
    get_datetime,
    get_time,
    recommend_ids,
)
from travel_dagster.dataset.deals import convert_deals_to_items
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.errors import TravelError

ITEMS = {
    "item_id": list("abcdefz"),
    "city": ["Beijing"] * 5 + ["Tianjin", "Sanya"],
    "lat": [39.9] * 5 + [39.1, 18.3],
    "lon": [116.4] * 5 + [117.2, 109.5],
    "category": ["park", "park", "park", "museum", "agency", "park", "park"],
}
SALES = [
    (f"{item}{n}", item, 0)
    for item, count in zip("abcdefz", (7, 6, 5, 4, 3, 2, 1), strict=True)
    for n in range(count)
]


def build_sales_dataset(*events, users=None, **columns):
    return build_dataset([*SALES, *events], ITEMS | columns, users)


def test_removing_what_was_bought_still_leaves_k():
    data = build_sales_dataset(("me", "a", 1), ("me", "c", 1))
    assert recommend_ids(build_engine(data), data, 3, user_id="me", city="Beijing") == [
        "b",
        "d",
        "e",
    ]
    assert recommend_ids(
        build_engine(data, rules={"repeats": True}),
        data,
        2,
        user_id="me",
        city="Beijing",
        time=get_time(0.5),
    ) == ["a", "c"]


def test_repeats_are_allowed_only_where_the_source_allows_them():
    data = build_sales_dataset(("me", "a", 0))
    assert recommend_ids(
        build_engine(data, ("hot_sales",), {"repeats": True}), data, 1, user_id="me", city="Beijing"
    ) == ["a"]
    assert recommend_ids(
        build_engine(data, ("item_cf",), {"repeats": True}), data, 1, user_id="me", city="Beijing"
    ) == ["b"]


def test_filters_come_before_the_cut():
    data = build_sales_dataset(("me", "a", 0))
    answer = build_engine(data, candidates=1).answer(
        build_batch(data, {"user_id": "me", "city": "Beijing"}), "test", 1
    )
    assert answer.format_sources().splitlines() == ["best_sellers"]


def test_back_fill_serves_an_unknown_user_and_city():
    data = build_sales_dataset()
    answer = build_engine(data, ("item_cf",)).answer(
        build_batch(data, {"user_id": "?", "city": "Atlantis"}), "test", 99
    )
    assert data.catalogue.ids.decode(answer.lists.items).to_list() == list("abcdefz")
    assert answer.format_sources().splitlines() == ["back_fill"] * 7


def test_an_item_without_events_is_offered_last_and_never_in_a_backtest():
    data = build_dataset(
        [("u", "seen", 0), ("v", "later", 5)], {"item_id": ["later", "never", "seen"]}
    )
    assert recommend_ids(build_engine(data, history=data.until(get_time(6))), data) == [
        "later",
        "seen",
        "never",
    ]
    backtest = data.until(get_time(6))
    assert recommend_ids(
        build_engine(backtest, history=data.until(get_time(1))), backtest, time=get_time(5)
    ) == ["seen"]


def test_locals_reach_a_neighbouring_city_but_not_a_distant_one():
    users = {"user_id": ["me"], "home_city": ["Beijing"]}
    tables = build_tables([*SALES, ("me", "f", 0), ("me", "z", 0)], ITEMS, users)
    data = encode(tables, ZONE, "purchase")
    assert recommend_ids(build_engine(data, ("hot_sales",)), data, city="Beijing") == list("abcdef")
    assert recommend_ids(
        build_engine(data, ("hot_sales",), filters=["other_city"]), data, city="Beijing"
    ) == list("abcde")


def test_a_city_without_items_gets_what_its_residents_buy():
    data = build_sales_dataset(("me", "f", 0), users={"user_id": ["me"], "home_city": ["Nowhere"]})
    engine = build_engine(data, ("hot_sales",), filters=["other_city"])
    assert recommend_ids(engine, data, 2, home_city="Nowhere", city="Nowhere") == ["f", "a"]


def test_blacklist_sale_and_availability_always_hold():
    data = build_sales_dataset(
        on_sale=[True, False] + [True] * 5,
        available_until=[None, None, get_datetime(0)] + [None] * 4,
    )
    rules = {"blacklist": ["a"], "blacklist_where": {"category": ["agency"]}}
    assert recommend_ids(build_engine(data, rules=rules, pinned=["a"]), data, city="Beijing") == [
        "d"
    ]
    past = data.until(get_time(1))
    assert recommend_ids(build_engine(past), past, city="Beijing") == list("abde")


def test_a_place_whose_deals_are_all_sold_out_is_not_on_sale():
    deals = {
        "deal_id": ["1", "2", "3"],
        "item_id": ["a", "b", "b"],
        "on_sale": [False, False, True],
    }
    data = build_dataset(SALES, ITEMS, deals=deals)
    assert recommend_ids(build_engine(data), data, 2, city="Beijing") == ["b", "c"]


def test_tickets_are_offered_only_on_their_days():
    deals = {
        "deal_id": ["week", "end", "any"],
        "item_id": ["a"] * 3,
        "valid_days": ["1234", "567", None],
    }
    events = [(deal, "a", 0, "purchase", {"deal_id": deal}) for deal in deals["deal_id"]]
    data = encode(
        convert_deals_to_items(build_tables(events, ITEMS, deals=deals)), ZONE, "purchase"
    )
    assert recommend_ids(build_engine(data), data, time=get_time(3)) == ["any", "week"]
    assert recommend_ids(build_engine(data), data, time=get_time(4)) == ["any", "end"]
    assert recommend_ids(build_engine(data, rules={"blacklist": ["a"]}), data) == []


def test_fixed_slots_interleave_and_an_empty_source_is_skipped():
    data = build_sales_dataset(("me", "e", 1, "view"), ("me", "d", 2, "view"))
    engine = build_engine(
        data, ("best_sellers", "viewed", "nearby"), slots=["viewed", "nearby"] * 2
    )
    assert recommend_ids(engine, data, user_id="me", city="Beijing") == list("daebc")


def test_pins_promotions_and_the_cap_per_category():
    data = build_sales_dataset()
    assert recommend_ids(build_engine(data, pinned=["e", "z"]), data, 3, city="Beijing") == list(
        "eab"
    )
    assert recommend_ids(build_engine(data, promoted={"d": 2}), data, 3, city="Beijing") == list(
        "adb"
    )
    assert recommend_ids(build_engine(data, per_category=1), data, 3, city="Beijing") == list("ade")


def test_a_request_can_ask_for_a_category_and_never_gets_its_own_item():
    data = build_sales_dataset()
    assert recommend_ids(build_engine(data), data, item_id="a", category="park") == ["b", "c"]
    with pytest.raises(TravelError, match="no tag 'night'"):
        recommend_ids(build_engine(data), data, tag="night")


def test_ties_break_on_the_external_id():
    data = build_dataset([("u", "b", 0), ("v", "c", 0.1), ("w", "a", 0.2)])
    assert recommend_ids(build_engine(data), data) == ["a", "b", "c"]


def test_a_new_users_first_click_changes_their_list_but_only_afterwards():
    data = build_sales_dataset(("u", "e", 0), ("u", "d", 0))
    engine, click = (
        build_engine(data, ("item_cf",)),
        {"user_id": ["new"], "item_id": ["e"], "event_type": ["view"]},
    )
    assert recommend_ids(
        engine, data, 1, {**click, "time": [get_time(1)]}, user_id="new", time=get_time(2)
    ) == ["d"]
    assert recommend_ids(
        engine, data, 1, {**click, "time": [get_time(2)]}, user_id="new", time=get_time(2)
    ) == ["a"]


def test_repeated_views_keep_their_count_and_a_recent_event_already_released_counts_once():
    data = build_sales_dataset(("me", "a", 1, "view"), ("me", "a", 1, "view"))
    recent = {
        "user_id": ["me"] * 3,
        "item_id": ["a", "b", "b"],
        "event_type": ["view"] * 3,
        "time": [get_time(1)] * 3,
    }
    items = build_batch(data, {"user_id": "me"}, recent=recent).history.item
    assert sorted(data.catalogue.ids.decode(items)) == ["a", "a", "b", "b"]


def test_a_callers_candidates_are_reranked_and_nothing_is_added():
    data = build_sales_dataset()
    batch = build_batch(
        data, {"city": "Beijing"}, offered=CallerCandidates([0] * 4, ["a", "b", "d", "unlisted"])
    )
    answer = build_engine(data, rules={"blacklist": ["b"]}).answer(batch, "test", 10)
    assert answer.candidates.offered_indices[answer.origins].tolist() == [0, 2, 3]


def test_the_order_of_rows_does_not_matter():
    tables = build_tables([("u", "b", 0), ("u", "a", 0), ("v", "a", 0), ("v", "c", 0)])
    forward, backward = (
        encode(t, ZONE, "purchase")
        for t in (tables, replace(tables, events=tables.events.reverse()))
    )
    assert forward.events.equals(backward.events)


def test_an_answered_batch_and_its_engine_are_freed_without_the_garbage_collector():
    """A reference cycle would keep every chunk and the models of every period in memory."""
    data = build_dataset([("u", "a", 0), ("u", "b", 1)])
    engine, batch = (
        build_engine(data, ("best_sellers", "item_cf")),
        build_batch(data, {"user_id": "u"}),
    )
    engine.answer(batch, "test", 5)  # a kernel's first call leaves cycles of its own
    engine, batch = (
        build_engine(data, ("best_sellers", "item_cf")),
        build_batch(data, {"user_id": "u"}),
    )
    gc.disable()
    try:
        engine.answer(batch, "test", 5)
        references = [weakref.ref(batch), weakref.ref(engine)]
        del batch, engine
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_recent_events_are_merged_in_order_and_those_already_known_count_once():
    data = build_dataset([("u", "a", 0, "view"), ("u", "b", 2, "view"), ("v", "c", 1)])
    events = [
        ("u", "c", 3),
        ("v", "a", 0),
        ("u", "b", 2),
        ("u", "a", 2),
        ("new", "b", 1),
        ("u", "c", 3),
        ("x", "a", 1),
    ]
    users, items, days = zip(*events, strict=True)
    recent = {
        "user_id": users,
        "item_id": items,
        "time": list(map(get_time, days)),
        "event_type": ["view"] * 7,
    }
    history = build_batch(
        data, *({"user_id": user, "time": get_time(9)} for user in ("u", "new", "v")), recent=recent
    ).history
    assert history.offsets.tolist() == [0, 5, 6, 8]
    assert "".join(data.catalogue.ids.decode(history.item)) == "ccbaa" + "b" + "ca"
    assert history.age.tolist() == [6, 6, 7, 7, 9, 8, 8, 9]
