"""The reason given for each missing item is confirmed by lifting that one obstacle."""

from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.world import build_engine, get_simulated_dataset
from travel_dagster.core.plugin_files import load_plugins
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.errors import TravelError
from travel_dagster.release.explanation import explain
from travel_dagster.release.list_trace import ListTrace
from travel_dagster.release.recommender import Recommender

SOURCES = ("hot_sales", "item_cf", "best_sellers")
PLUGIN = """
from travel_dagster.plugins import filter

@filter
def odd_ids(candidates):
    return candidates["item_id"].str.contains("[13579]$")
"""


@cache
def get_models():
    return build_engine(get_simulated_dataset(), SOURCES).knowledge


def trace_list(strategy=None, k=10, rules=None, candidates=None, plugin=None, **request):
    data, models = get_simulated_dataset(), get_models()
    if plugin:
        models = replace(models, plugins=load_plugins(Path(), {"plugin.py": plugin}))
    strategies = {
        "test": Strategy(**{"sources": SOURCES, "filters": ["too_far"]} | (strategy or {}))
    }
    engine = Engine(models, Rules(**rules or {}), strategies)
    release = SimpleNamespace(
        name="test",
        strategies=strategies,
        suspended_routes=[],
        resolve_strategy=lambda name: name,
        is_available=lambda *_: True,
    )
    recommender = Recommender(release, None, lambda _: (engine, data.log))
    fields = {"request_id": "r", "time": data.now + 1, "city": "Beijing"} | request
    columns = {name: [value] for name, value in fields.items()}
    offered = candidates and CallerCandidates([0] * len(candidates), candidates)
    answer = partial(recommender.answer, columns, lambda _: None, offered, "test", k)
    return ListTrace(recommender, columns, lambda _: None, offered, k, lambda: answer()[0])


def group_by_stage(trace):
    groups = {}
    for item_id in trace.engine.catalogue.ids.values:
        outcome = trace.find_outcome(item_id)
        groups.setdefault(outcome.stage, {})[item_id] = outcome.sentence
    return groups


def list_candidate_ids(trace):
    return set(trace.engine.catalogue.ids.decode(trace.steps[0].answer.candidates.pairs.item))


def test_each_stage_of_a_plain_list():
    settings = {"candidates": 12, "sources": ["hot_sales"]}
    request = {"item_id": "beijing-0"}
    trace = trace_list(settings, **request)
    stages = group_by_stage(trace)
    assert stages.keys() == {"shown", "rank", "merge", "recall", "filter"}
    assert stages["shown"].keys() == trace.ranks.keys()
    longer_ranks = trace_list(settings, k=1000, **request).ranks
    for item_id, sentence in stages["rank"].items():
        assert sentence.startswith(f"It ranks {longer_ranks[item_id]} of 12 candidates")
    assert longer_ranks.keys().isdisjoint(stages["filter"])
    assert stages["recall"].keys() <= longer_ranks.keys()
    all_candidates = list_candidate_ids(trace_list(settings | {"candidates": 1000}, **request))
    assert all_candidates - list_candidate_ids(trace) == stages["merge"].keys()


@pytest.mark.parametrize(
    ("settings", "stage"),
    [
        ({"per_category": 1}, "per_category"),
        ({"pinned": ["beijing-12", "beijing-13", "beijing-14"]}, "pinned"),
        ({"promoted": {f"beijing-{index}": 100 for index in range(12, 20)}}, "promoted"),
        ({"diversify": 0.9}, "diversify"),
        ({"rank_by": "revenue", "ranker": {}}, "rank_by"),
    ],
)
def test_an_item_that_a_setting_displaces_names_it(settings, stage):
    trace = trace_list(settings)
    displaced_ids = trace_list().ranks.keys() - trace.ranks.keys()
    assert displaced_ids
    for item_id in displaced_ids:
        assert trace.find_outcome(item_id).stage.startswith(stage)
    marks = [mark for entry in trace.reply.entries for mark in trace.list_marks(entry)]
    assert stage == "per_category" or any(stage in mark for mark in marks)


@pytest.mark.parametrize("reranks", [False, True])
@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"rules": {"blacklist": ["beijing-0"]}}, "blacklisted"),
        ({"exclude": ["beijing-0", "unlisted"]}, "excluded"),
        ({"max_price": 0.01}, "outside_budget"),
        ({"plugin": PLUGIN}, "the filter odd_ids"),
    ],
)
def test_a_filter_is_named(arguments, name, reranks):
    candidates = ["beijing-1", "beijing-0", "unlisted"] if reranks else None
    assert "beijing-0" in trace_list(candidates=candidates).ranks
    trace = trace_list(candidates=candidates, **arguments)
    outcome = trace.find_outcome("beijing-0")
    assert outcome.stage == "filter" and f"`{name}`" in outcome.sentence
    assert "beijing-0" in trace.list_removed_items()[name]


def test_an_item_that_one_source_may_offer_is_not_listed_as_removed():
    """`item_cf` has the filter other_city, and `hot_sales` does not."""
    trace = trace_list(k=200, city="Suzhou", item_id="shanghai-0", scenario="filter_page")
    [step] = trace.steps
    _, items, _, verdicts = trace.engine.trace_filters(trace.batch, step.strategy)
    filtered_ids = set(trace.engine.catalogue.ids.decode(items[verdicts > 0]))
    assert filtered_ids & trace.ranks.keys()
    removed_ids = Counter(key for ids in trace.list_removed_items().values() for key in ids)
    assert removed_ids and max(removed_ids.values()) == 1
    assert removed_ids.keys() == filtered_ids - trace.ranks.keys() - list_candidate_ids(trace)


def test_pages_continue_each_other():
    first_page, second_page = trace_list(k=5), trace_list(k=5, offset=5)
    assert first_page.ranks | second_page.ranks == trace_list().ranks
    assert {second_page.find_outcome(key).stage for key in first_page.ranks} == {"offset"}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"category": "musem"}, "as `not_asked_for`.*Did you mean 'museum'"),
        ({"offset": 5000}, "`offset` removed all"),
        ({"scenario": "hotel_search", "query": "xyz"}, "needs a query that names a sight"),
        ({"scenario": "push", "user_id": "nobody"}, "an earlier event.*'nobody' is unknown"),
        ({"candidates": ["beijing-0"], "exclude": "beijing-0|beijing-1"}, "All 1 candidates"),
    ],
)
def test_an_empty_list_gives_its_reason(arguments, reason):
    with pytest.raises(TravelError, match=f"(?s)The list is empty.*{reason}"):
        explain(trace_list(**arguments), None)
