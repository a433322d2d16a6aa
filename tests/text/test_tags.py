import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from tests.world import build_batch
from travel_dagster.recall.tags import Tags, TagsConfig, TopTag, TopTagConfig, summarise_user_tags
from travel_dagster.text.tag_rules import mine_tags
from travel_dagster.text.tag_settings import TagSettings


def mine_evidence(data, tag, **settings):
    evidence = mine_tags(data, TagSettings(**settings)).filter(tag=tag)
    return {
        (data.catalogue.ids.values[item], rule): text for item, _, rule, text in evidence.rows()
    }


def make_orders(name, item, days):
    return [(f"{name}{index}", item, day) for index, day in enumerate(days)]


def test_deal_rules_assign_the_family_tag(make_dataset):
    rows = [
        ("d1", "a", "pass", "親子票"),
        ("d2", "b", "樂園親子套餐", "成人票"),
        ("d3", "c", "skids and slides", "Adult"),
        ("d4", "c", None, "CHILD"),
        ("d5", "d", "Kids eat free", "child"),
        ("d6", "e", "entry", "adult"),
    ]
    deals = dict(
        zip(["deal_id", "item_id", "title", "ticket_type"], zip(*rows, strict=True), strict=True)
    )
    assert mine_evidence(
        make_dataset([("u", item, 0) for item in "abcde"], deals=deals), "family"
    ) == {
        ("a", "ticket_types"): "deal d1 is of type 親子票",
        ("b", "words"): "樂園親子套餐",
        ("c", "tickets_together"): "sells adult and child",
        ("d", "words"): "Kids eat free",
    }


@pytest.mark.parametrize("attribute_source", ["context", "profile"])
def test_recent_buyers_assign_the_family_tag(make_dataset, attribute_source):
    families = (
        make_orders("f", "old", [0] * 5)
        + make_orders("f", "zoo", [90] * 4)
        + make_orders("f", "bar", [90])
    )
    orders = families + make_orders("s", "bar", [90] * 20)
    kinds = {user: "Family" if user[0] == "f" else "solo" for user, *_ in orders}
    if attribute_source == "context":
        data = make_dataset(orders, context={"companions": [kinds[user] for user, *_ in orders]})
    else:
        data = make_dataset(orders, users={"user_id": list(kinds), "segment": list(kinds.values())})
    assert mine_evidence(data, "family") == {
        ("zoo", "buyers"): "4 of 4 recent buyers are of this kind, against 20% overall"
    }


def test_time_rules_require_significance(make_dataset):
    evening, saturday = 20 / 24, 5
    orders = (
        make_orders("a", "office", [1] * 30)
        + make_orders("b", "farm", [saturday] * 10)
        + make_orders("c", "luck", [saturday] * 3)
    )
    data = make_dataset(orders + make_orders("d", "market", [evening] * 10))
    assert list(mine_evidence(data, "weekend")) == [("farm", "weekdays")]
    assert list(mine_evidence(data, "night")) == [("market", "hours")]


def test_distance_and_popularity_rules(make_dataset):
    items = {
        "item_id": list("abcde"),
        "city": list("XXXXX"),
        "lat": [40.0, 40, 40, 40.3, None],
        "lon": [116.0] * 5,
    }
    orders = make_orders("local", "a", [0] * 3) + make_orders("guest", "b", [0] * 9)
    users = {"user_id": [user for user, *_ in orders], "home_city": ["X"] * 3 + ["Y"] * 9}
    data = make_dataset(orders, items=items, users=users)
    assert mine_evidence(data, "suburban") == {
        ("d", "km_from_centre"): "33.4 km from the centre of X"
    }
    assert list(mine_evidence(data, "popular_nearby")) == [("a", "top_with_locals")]


def test_default_rules_are_overridden_key_by_key(make_dataset):
    rules = {
        "family": {"words": ["a+b (x"]},
        "night": {"enabled": False},
        "ski": {"categories": ["Ski"]},
    }
    active = TagSettings(rules=rules).active_rules
    assert "night" not in active
    assert active["family"].ticket_types == TagSettings().rules["family"].ticket_types
    items = {"item_id": ["a", "b"], "name": ["A+B (x)", "kids"], "category": ["zoo", "ski"]}
    data = make_dataset([("u", "a", 0)], items=items)
    assert list(mine_evidence(data, "family", rules=rules)) == [("a", "words")]
    assert list(mine_evidence(data, "ski", rules=rules)) == [("b", "categories")]
    with pytest.raises(ValidationError, match="wrods"):
        TagSettings(rules={"family": {"wrods": ["x"]}})


@pytest.mark.parametrize("column", ["description", "review_text"])
def test_a_tag_spreads_only_where_texts_predict_it(make_dataset, column):
    ids = [f"i{index:02}" for index in range(60)]
    names = ["Kids' corner"] * 19 + ["Corner"] * 41

    def fit_tags(texts):
        items, context = {"item_id": ids, "name": names}, {}
        (items if column == "description" else context)[column] = texts
        return Tags.fit(
            TagsConfig(), make_dataset([("u", item, 0) for item in ids], context, items=items), 0
        )

    model = fit_tags(["playground"] * 20 + ["whisky"] * 20 + ["office"] * 20)
    ((item, tag, _, evidence),) = model["evidence"].filter(rule="spread").rows()
    assert (item, tag, evidence.split(": ")[1]) == (19, "family", "playground")
    assert model["record"].rows() == [("family", 19 / 20, 1.0)]
    assert (
        fit_tags(["playground", "whisky", "office"] * 20)["evidence"]
        .filter(rule="spread")
        .is_empty()
    )


def test_users_get_the_tags_of_their_items_and_items_with_those_tags(make_dataset):
    names = {
        "a": "Kids",
        "b": "Kids",
        "c": "Nightlife",
        "d": "Kids' nightlife",
        "e": "Office",
        "f": "Kids",
    }
    orders = [
        ("u", "a", 0),
        ("u", "b", 1),
        ("u", "c", 2),
        ("v", "e", 0),
        ("w", "e", 0),
        ("x", "e", 0),
    ]
    data = make_dataset(orders, items={"item_id": list(names), "name": list(names.values())})
    model = Tags.fit(TagsConfig(rules={"popular_nearby": {"enabled": False}}), data, 0)
    tags, top_tag = (
        Tags(TagsConfig(), model),
        TopTag(TopTagConfig(), TopTag.fit(TopTagConfig(), data, 0, tags=model)),
    )
    assert summarise_user_tags(data, model).table.select("user_id", "tag").rows() == [
        ("u", "family"),
        ("u", "night"),
    ]

    by_vector = tags.recall(build_batch(data, {"user_id": "u"}, {"user_id": "v"}, {}))
    assert set(by_vector.row(0)) == {0, 1, 2, 3, 5}
    assert by_vector.row(0)[3] > by_vector.row(0)[5]
    assert by_vector.row(1) == by_vector.row(2) == {}
    assert set(top_tag.recall(build_batch(data, {"user_id": "u"})).items) == {0, 1, 3, 5}
    assert set(tags.recall(build_batch(data, {"tag": "night"})).items) == {2, 3}

    tag_names, masks = tags.tags()
    has_night_tag = masks >> np.uint64(tag_names.index("night")) & np.uint64(1)
    assert np.flatnonzero(has_night_tag).tolist() == [2, 3]


def test_the_simulated_themes_are_found(demo):
    evidence = Tags.fit(TagsConfig(), demo, 0)["evidence"]
    tagged = evidence.with_columns(category=demo.items["category"][evidence["item"]]).unique(
        ["item", "tag"]
    )
    for tag, category in {"family": "zoo", "night": "night market", "suburban": "farm"}.items():
        category_size = (demo.items["category"] == category).sum()
        assert tagged.filter(tag=tag, category=category).height > 0.8 * category_size
        assert tagged.filter(pl.col("category") == "hotel", tag=tag).height < 3
