"""What the engine promises, on any small log."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.world import build_batch, build_dataset, fit_source, get_time
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.rank.features import FittedModels
from travel_dagster.rank.statistics import fit_statistics

quick = settings(
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

CITY_OF = {f"i{number}": "AB"[number % 2] for number in range(12)}
SOURCES = ("best_sellers", "hot_sales", "item_cf", "viewed")
ASKED = 20
users, items = st.sampled_from(["u0", "u1", "u2", "u3"]), st.sampled_from(list(CITY_OF))


def events_on(first, last):
    event = st.tuples(users, items, st.integers(first, last), st.sampled_from(["view", "purchase"]))
    return st.lists(event, min_size=1, max_size=30)


histories = events_on(0, ASKED - 1).map(lambda events: [("u0", "i0", 0, "purchase"), *events])
requests = st.fixed_dictionaries(
    {
        "user_id": users | st.sampled_from([None, "stranger"]),
        "city": st.sampled_from([None, "A", "B"]),
    }
).map(lambda request: {**request, "time": get_time(ASKED)})
strategies = st.builds(
    Strategy,
    sources=st.lists(st.sampled_from(SOURCES), min_size=1, unique=True).map(tuple),
    filters=st.just(("other_city",)),
    candidates=st.integers(1, 20),
    pinned=st.lists(items, max_size=2).map(tuple),
    promoted=st.dictionaries(items, st.integers(1, 3), max_size=2),
)


def lists_for(events, strategy, asked, k, blacklist=(), recent=None):
    catalogue = {"item_id": list(CITY_OF), "city": list(CITY_OF.values())}
    data = build_dataset(sorted(events, key=lambda event: event[2]), catalogue).until(
        get_time(ASKED)
    )
    knowledge = FittedModels(
        data.catalogue,
        fit_statistics(data),
        {name: fit_source(name, data) for name in strategy.sources},
    )
    engine = Engine(knowledge, Rules(blacklist=blacklist), {"it": strategy})
    lists = engine.answer(build_batch(data, *asked, recent=recent), "it", k).lists
    entries = list(zip(data.catalogue.ids.decode(lists.items), lists.scores.tolist(), strict=True))
    return [
        entries[start:stop] for start, stop in zip(lists.offsets, lists.offsets[1:], strict=False)
    ]


@quick
@given(
    histories,
    strategies,
    st.lists(requests, min_size=1, max_size=4),
    st.integers(1, 8),
    st.sets(items, max_size=3),
)
def test_a_list_has_k_distinct_allowed_items_whenever_k_exist(
    events, strategy, asked, k, blacklist
):
    seen = {item for _, item, _, _ in events}
    for request, entries in zip(
        asked, lists_for(events, strategy, asked, k, tuple(blacklist)), strict=True
    ):
        bought = {
            item
            for user, item, _, kind in events
            if (user, kind) == (request["user_id"], "purchase")
        }
        # A city in which nothing is known yet sets no limit.
        here = {item for item in seen if CITY_OF[item] == request["city"]} or seen
        allowed, offered = here - bought - blacklist, [item for item, _ in entries]
        assert set(offered) <= allowed
        assert len(offered) == len(set(offered)) == min(k, len(allowed))


@quick
@given(
    histories, events_on(ASKED, ASKED + 9), strategies, st.lists(requests, min_size=1, max_size=4)
)
def test_events_from_the_request_on_change_nothing(past, future, strategy, asked):
    user_ids, item_ids, days, kinds = zip(*future, strict=True)
    recent = {
        "user_id": user_ids,
        "item_id": item_ids,
        "time": [*map(get_time, days)],
        "event_type": kinds,
    }
    assert lists_for(past + future, strategy, asked, 5, recent=recent) == lists_for(
        past, strategy, asked, 5
    )
