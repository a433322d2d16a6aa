"""What features, filters and sources receive, and what becomes of their results."""

from datetime import date

import numpy as np
import pytest

from tests.plugins.helpers import add_plugins, load_code, read_examples
from tests.world import (
    build_batch,
    build_dataset,
    build_engine,
    compute_scores,
    get_feature_columns,
    get_time,
    recommend_ids,
)
from travel_dagster.core.registry import PluginError
from travel_dagster.dataset.requests import CallerCandidates
from travel_dagster.rank.features import compute_features
from travel_dagster.recall.base import SOURCES
from travel_dagster.release.erasure_content import ReleaseEraser

ITEMS = {
    "item_id": ["a", "b", "c", "d"],
    "category": ["park", "park", "museum", "museum"],
    "price": [10, 20, 30, 1000],
    "floors": [1, 2, 3, 4],
}
EVENTS = [
    *((f"buyer {index}", item, 0) for index, item in enumerate("aaaabbbccd")),
    ("ann", "a", 1, "view"),
    ("ann", "b", 3, "view"),
    ("bob", "c", 4, "view"),
    ("ann", "c", 5, "view"),
]
REQUESTS = [
    {"user_id": "ann", "time": get_time(3)},
    {"user_id": "bob", "time": get_time(4.5)},
    {"user_id": "ann", "time": get_time(6)},
]


@pytest.fixture(scope="module")
def data():
    return build_dataset(EVENTS, ITEMS)


@pytest.fixture(scope="module")
def engine(data):
    return build_engine(data)


def compute_values(engine, data, code, requests=REQUESTS, keep=None, **options):
    """Return the values of the last feature of `code`, by request and item id."""
    engine = add_plugins(engine, code)
    name = engine.knowledge.plugins.entries[-1].name
    batch = build_batch(data, *requests, **options)
    candidates = engine.get_candidates(batch, engine.strategies["test"])
    pairs = candidates.pairs
    mask = np.ones(len(pairs), bool) if keep is None else keep(pairs)
    features = compute_features(engine.knowledge, candidates, mask, {name})
    keys = zip(pairs.request[mask], data.catalogue.ids.decode(pairs.item[mask]), strict=True)
    return dict(zip(keys, get_feature_columns(features)[name], strict=True))


def define_feature(result, parameters="rows"):
    return f"@feature\ndef mine({parameters}):\n    return {result}\n"


@pytest.mark.parametrize(
    "result",
    ["rows['floors']", "pl.col('floors')", "list(rows['floors'])", "rows['floors'].to_numpy()"],
)
def test_a_feature_reads_the_columns_of_its_item(engine, data, result):
    values = compute_values(engine, data, define_feature(result))
    assert [values[1, item] for item in "abcd"] == [1, 2, 3, 4]


def test_a_feature_gets_external_ids_that_the_release_lacks(engine, data):
    result = (
        "pl.concat_str('request_id', 'user_id', 'item_id', pl.col('timestamp').dt.hour())"
        " == '07stranger0999912'"
    )
    request = {"request_id": "07", "user_id": "stranger", "time": get_time(9.5)}
    offered = CallerCandidates([0, 0], ["a", "09999"])
    values = compute_values(engine, data, define_feature(result), [request], offered=offered)
    assert list(values.values()) == [0, 1]


def test_a_feature_gets_the_stay(engine, data):
    stay = {"check_in": date(2025, 4, 4), "check_out": date(2025, 4, 7), "guests": 2}
    result = "pl.col('check_out').dt.day() * pl.col('guests')"
    values = compute_values(engine, data, define_feature(result), [stay, {}])
    assert values[0, "a"] == 14 and np.isnan(values[1, "a"])


def test_the_example_counts_strictly_earlier_events(engine, data):
    values = compute_values(engine, data, read_examples("def category_visits"))
    assert [(values[row, "a"], values[row, "d"]) for row in range(3)] == [(1, 0), (0, 1), (2, 1)]


@pytest.mark.parametrize(
    "result",
    [
        "pl.col('user_id').replace_strict(dict(events.group_by('user_id').len().rows()))",
        "pl.lit(events.height)",
    ],
)
def test_no_request_sees_the_events_of_another(engine, data, result):
    values = compute_values(engine, data, define_feature(result, "rows, events"))
    assert [values[row, "a"] for row in range(3)] == [1, 1, 3]


def test_a_statistic_of_the_whole_frame_is_that_of_the_request(engine, data):
    values = compute_values(engine, data, define_feature("pl.len()"))
    assert set(values.values()) == {4}


def test_sampling_does_not_change_the_list_that_a_feature_sees(engine, data):
    code = read_examples("def price_to_median")
    values = compute_values(engine, data, code, keep=lambda pairs: pairs.item == 0)
    assert list(values.values()) == pytest.approx([10 / 25] * 3)


def test_infinite_values_are_missing(engine, data):
    values = compute_values(engine, data, define_feature("1 / (pl.col('floors') - 1)"))
    assert np.isnan(values[0, "a"]) and values[0, "b"] == 1


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("1 / 0", "line 5) raised ZeroDivisionError"),
        ("pl.col('prise')", "line 3) raised ColumnNotFoundError"),
        ("[1, 2]", "line 3) returned 2 values. It must return a number for each of the 12 rows"),
        ("rows['category']", "line 3) returned values of type String"),
        ("None", "line 3) returned NoneType"),
        ("rows", "line 3) returned DataFrame of shape"),
    ],
)
def test_an_error_names_the_feature_and_its_line(engine, data, result, message):
    with pytest.raises(PluginError) as error:
        compute_values(engine, data, define_feature(result))
    assert f"The feature 'mine' (my_plugins.py, {message}" in str(error.value)


def test_a_feature_does_not_replace_a_shipped_one():
    (plugin,) = load_code("@feature\ndef idle_days(rows): ...").entries
    assert plugin.name == "my_idle_days"


def test_a_filter_applies_to_pins_candidates_and_back_fill(data):
    code = "@filter\ndef tall(rows):\n    return pl.col('floors') > 2"
    engine = add_plugins(build_engine(data, pinned=("b",), candidates=1), code)
    assert recommend_ids(engine, data, k=1) == ["c"]
    assert recommend_ids(engine, data) == ["c", "d"]
    offered = CallerCandidates([0, 0], ["a", "d"])
    assert recommend_ids(engine, data, offered=offered) == ["d"]


def test_the_example_filter_depends_on_the_user(engine, data):
    engine = add_plugins(engine, read_examples("@filter"))
    assert recommend_ids(engine, data, age=20) == ["a", "b", "c"]
    assert recommend_ids(engine, data) == ["a", "b", "c", "d"]


def test_a_filter_must_return_booleans(engine, data):
    engine = add_plugins(engine, "@filter\ndef cheap(rows):\n    return rows['price']")
    with pytest.raises(PluginError, match=r"filter 'cheap' .* returned 10. It must return True"):
        recommend_ids(engine, data)


def fit_plugin_source(data, code, **settings):
    plugins = load_code(code)
    kind = SOURCES.get(plugins.entries[0].name, plugins).value
    config = kind.config_class(**settings)
    return kind.source_class(config, kind.source_class.fit(config, data, 0))


def test_the_implicit_example_recalls_neighbours():
    baskets = {"u": "ab", "v": "ab", "w": "cd", "x": "e", "y": "f", "z": "g"}
    data = build_dataset([(user, item, 0) for user, items in baskets.items() for item in items])
    source = fit_plugin_source(data, read_examples("def bm25"))
    assert set(compute_scores(source, data, item_id="a")) == {"a", "b"}


def test_a_parameter_of_a_source_is_a_setting():
    users = {"user_id": ["u", "v"], "home_city": "Kyoto"}
    data = build_dataset([("u", "a", 0), ("v", "b", 10)], users=users)
    source = fit_plugin_source(data, read_examples("def home_trend"), half_life_days=5)
    assert compute_scores(source, data, home_city="Kyoto") == {"b": 1, "a": 0.25}
    assert source.summary(data.catalogue).table.rows() == [("b", "Kyoto", 1), ("a", "Kyoto", 0.25)]


def test_erasure_reaches_the_lists_of_a_source(data):
    code = "@source\ndef mine(events):\n    return events.select('user_id', 'item_id', score=1)"
    source = fit_plugin_source(data, code)
    erased = type(source)(source.config, ReleaseEraser(["ann"], {})._drop_user_rows(source.model))
    assert list(compute_scores(source, data, user_id="ann")) == ["a", "b", "c"]
    assert not compute_scores(erased, data, user_id="ann")
    assert list(compute_scores(erased, data, user_id="bob")) == ["c"]


def test_a_source_that_returns_codes_instead_of_ids_is_an_error(data):
    code = "@source\ndef mine(events):\n    return {'item_id': [0, 1], 'score': [1, 2]}"
    with pytest.raises(PluginError, match="only ids that the data lacks"):
        fit_plugin_source(data, code)
