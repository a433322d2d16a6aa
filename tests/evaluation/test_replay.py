import numpy as np
import pytest

from tests.world import build_dataset, build_engine, get_time, recommend_ids
from travel_dagster.engine.past_requests import (
    EVALUATION_REQUESTS_PER_USER,
    TRAINING_REQUESTS_PER_USER,
    RequestCap,
    build_replayed_requests,
)
from travel_dagster.engine.sampling import make_samples
from travel_dagster.engine.scenarios import get_shipped_scenarios
from travel_dagster.engine.visits import STAGES
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.samples import Outcome
from travel_dagster.rank.training import train_reranker

MINUTE, CAP = 1 / 1440, RequestCap(10_000, 0)


def list_requests(data, **options):
    """Return (stage, minute, {item id: outcome}) for each replayed request."""
    requests, ids = (
        build_replayed_requests(data, get_time(0), CAP, **options),
        data.catalogue.ids.values,
    )
    return [
        (
            STAGES[stage],
            round((time - get_time(0)) / 60e6),
            {ids[item]: Outcome(int(code)).name for item, code in requests.labels.row(row).items()},
        )
        for row, (stage, time) in enumerate(requests.table.select("stage", "time").rows())
    ]


def test_a_browsing_visit_is_replayed_at_its_start_middle_and_end():
    visit = [("a", 0, "view"), ("b", 1, "cart"), ("c", 2, "purchase"), ("d", 3, "view")]
    next_visit = [("e", 60, "view"), ("f", 61, "view")]
    data = build_dataset([("u", item, n * MINUTE, kind) for item, n, kind in visit + next_visit])
    assert list_requests(data) == [
        ("visit_start", 0, {"a": "clicked", "b": "inquired", "c": "booked", "d": "clicked"}),
        ("visit_middle", 1, {"b": "inquired", "c": "booked", "d": "clicked"}),
        ("before_target", 2, {"c": "booked", "d": "clicked"}),
    ]


@pytest.mark.parametrize(
    "events",
    [
        [("u", "a", 0), ("u", "b", 5 * MINUTE)],
        [("u", "c", 0, "view"), ("u", "a", 0), ("u", "b", 0)],
    ],
    ids=["targets only", "dates only"],
)
def test_without_ordered_browsing_each_target_is_one_request(events):
    assert [(stage, labels) for stage, _, labels in list_requests(build_dataset(events))] == [
        ("before_target", {"a": "booked"}),
        ("before_target", {"b": "booked"}),
    ]


def test_an_item_that_cannot_be_offered_again_is_no_label():
    data = build_dataset([("u", "a", -1), ("u", "a", 0, "view"), ("u", "b", MINUTE)])
    assert list_requests(data)[0] == ("visit_start", 0, {"b": "booked"})
    assert list_requests(data, repeats=True)[0][2] == {"a": "clicked", "b": "booked"}


def test_a_scenario_starts_from_an_earlier_item_of_the_right_kind():
    items = {"item_id": ["inn", "zoo", "spa"], "kind": ["hotel", "poi", "poi"], "city": list("XXY")}
    events = [("u", "inn", 0), ("u", "zoo", 1), ("u", "spa", 2), ("v", "zoo", 0), ("v", "inn", 1)]
    data = build_dataset(events, items)
    requests = build_replayed_requests(
        data, get_time(0), CAP, scenario=get_shipped_scenarios()["near_hotel"]
    )
    batch, vocabularies = requests.build_batch(slice(0, len(requests))), data.vocabularies
    assert vocabularies["item"].decode(batch.anchor).to_list() == ["inn", "inn"]
    assert vocabularies["city"].decode(batch.city).to_list() == ["X", "X"]
    assert vocabularies["item"].decode(requests.labels.items).to_list() == ["zoo", "spa"]


def test_a_cap_takes_whole_users_or_many_and_bounds_a_crawler():
    data = build_dataset(
        [(f"u{user}", f"i{item}", item) for user in range(5) for item in range(400)]
    )
    assert (
        build_replayed_requests(data, 0, RequestCap(2 * EVALUATION_REQUESTS_PER_USER, 0))
        .table["user"]
        .n_unique()
        == 2
    )
    assert (
        build_replayed_requests(data, 0, RequestCap(5, 0, many_users=True)).table["user"].n_unique()
        == 5
    )
    assert len(build_replayed_requests(data, 0, CAP)) == 5 * EVALUATION_REQUESTS_PER_USER
    assert (
        len(build_replayed_requests(data, 0, RequestCap(10_000, 0, many_users=True)))
        == 5 * TRAINING_REQUESTS_PER_USER
    )


def test_two_clicks_in_a_cluster_fill_the_list_from_that_cluster():
    """Each visit views five items of one cluster of 15, and buys the last."""
    random, events = np.random.default_rng(0), []
    for user in range(1200):
        cluster, day = random.integers(20), user / 60
        items = [f"c{cluster}-{index}" for index in random.choice(15, 5, replace=False)]
        events += [(f"u{user}", item, day + n * MINUTE, "view") for n, item in enumerate(items)]
        events.append((f"u{user}", items[-1], day + 5 * MINUTE))
    data, sources = build_dataset(events), ("best_sellers", "most_viewed", "viewed", "item_cf")
    engine = build_engine(data, sources, history=data.until(get_time(10)))
    requests = build_replayed_requests(data, get_time(10), RequestCap(6000, 0, many_users=True))
    samples = make_samples(engine, engine.strategies["test"], requests, 25)
    engine = build_engine(
        data, sources, reranker=Reranker(train_reranker(RankerConfig(), [samples], 0))
    )
    for cluster in range(20):
        recent = {
            "user_id": ["new", "new"],
            "item_id": [f"c{cluster}-3", f"c{cluster}-8"],
            "event_type": ["view", "view"],
            "time": [get_time(21 - 2 * MINUTE), get_time(21 - MINUTE)],
        }
        listed = recommend_ids(engine, data, recent=recent, user_id="new", time=get_time(21))
        assert sum(item.startswith(f"c{cluster}-") for item in listed) >= 9, listed
