import polars as pl
import pytest

from travel_dagster.dataset.schema import COLUMNS, INPUT_TABLES, Event
from travel_dagster.errors import TravelError
from travel_dagster.simulator import planted, simulate, write_simulation

SIMULATED_TABLES = [name for name in INPUT_TABLES if name != "features"]
UNSIMULATED_COLUMNS = {"valid_from", "session_id", "incoming_position"}
col, timestamp = pl.col, pl.col("timestamp").dt


@pytest.fixture(scope="module")
def simulation():
    return simulate(30_000)


@pytest.fixture(scope="module")
def joined_events(simulation):
    weather = simulation["weather"].with_columns(col("date").dt.date())
    return (
        simulation["events"]
        .join(simulation["items"], on="item_id", suffix="_item")
        .join(simulation["users"], on="user_id")
        .with_columns(date=timestamp.date())
        .join(weather, on=["city", "date"])
    )


@pytest.fixture(scope="module")
def orders(joined_events):
    return joined_events.filter(event_type="purchase")


def find_top_item(events):
    return events["item_id"].value_counts(sort=True)["item_id"][0]


@pytest.mark.parametrize("size", [2_000, 30_000])
def test_every_column_is_filled_and_every_reference_holds(size):
    tables = simulate(size, seed=3, stays=True)
    events = tables["events"]
    assert events.height == pytest.approx(size, rel=0.08)
    assert set(events["event_type"]) == set(Event.__members__)
    assert planted.START <= events["timestamp"].min() < events["timestamp"].max() < planted.END
    for name in SIMULATED_TABLES:
        assert all(
            tables[name][column].count() for column in set(COLUMNS[name]) - UNSIMULATED_COLUMNS
        ), name
    references = {
        ("item_id", "items"): ("events", "deals", "impressions"),
        ("user_id", "users"): ("events", "impressions"),
        ("deal_id", "deals"): ("events",),
    }
    for (key, owner), names in references.items():
        for name in names:
            assert set(tables[name][key].drop_nulls()) <= set(tables[owner][key])
    assert tables["items"]["city"].value_counts()["count"].min() >= 20


def test_the_seed_determines_the_files(tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        write_simulation(tmp_path / name, 500, seed, stays=True)
    for table in SIMULATED_TABLES:
        a, b, c = ((tmp_path / name / f"{table}.csv").read_bytes() for name in "abc")
        assert a == b != c


def test_too_few_events_is_rejected():
    with pytest.raises(TravelError, match="at least 100"):
        simulate(0)


def test_towns_without_a_category_buy_in_the_neighbouring_city(simulation, orders):
    items = simulation["items"]
    assert items.filter(city=planted.NO_SKI_TOWN, category=planted.WINTER_CATEGORY).is_empty()
    local_orders = orders.filter(
        timestamp.month().is_in([12, 1, 2]), city=planted.NO_SKI_TOWN, home_city=planted.NO_SKI_TOWN
    )
    assert find_top_item(local_orders) == planted.NEIGHBOURS_SLOPE
    assert planted.EMPTY_TOWN not in items["city"]
    assert set(orders.filter(city=planted.EMPTY_TOWN)["city_item"]) == {planted.SKI_CITY}


def test_locals_and_visitors_have_their_own_favourites(orders):
    city_orders = orders.filter(city=planted.FAVOURITES_CITY)
    assert (
        find_top_item(city_orders.filter(col("home_city") == col("city")))
        == planted.LOCALS_FAVOURITE
    )
    assert (
        find_top_item(city_orders.filter(col("home_city") != col("city")))
        == planted.VISITORS_FAVOURITE
    )


@pytest.mark.parametrize(("city", "branch"), planted.CHAIN_ITEMS.items())
def test_one_query_leads_to_each_citys_branch(simulation, city, branch):
    searches = (
        simulation["events"]
        .filter(query=planted.CHAIN_QUERY, city=city)
        .select("user_id", search_time="timestamp")
    )
    views = simulation["events"].filter(event_type="view").join(searches, on="user_id")
    assert (
        find_top_item(
            views.filter(
                (col("timestamp") - col("search_time")).dt.total_seconds().is_between(0, 600)
            )
        )
        == branch
    )


@pytest.mark.parametrize(
    ("category", "condition"),
    [
        (planted.WINTER_CATEGORY, timestamp.month().is_in([12, 1, 2])),
        (planted.SUMMER_CATEGORY, timestamp.month().is_in([6, 7, 8])),
        (planted.MORNING_CATEGORY, timestamp.hour() < 12),
        (planted.NIGHT_CATEGORY, timestamp.hour() >= 18),
        (planted.WEEKEND_CATEGORY, timestamp.weekday() >= 5),
        (planted.FAMILY_CATEGORY, col("companions") == "family"),
        (planted.COUPLES_CATEGORY, col("companions") == "couple"),
        (planted.RAINY_DAY_CATEGORY, col("rain") == 1),
        (planted.DRY_DAY_CATEGORY, col("rain") == 0),
    ],
)
def test_context_changes_category_shares(orders, category, condition):
    share = dict(orders.group_by(condition).agg((col("category") == category).mean()).rows())
    assert share[True] > 1.3 * share[False]


def test_route_tastes_drift_one_way(orders):
    taste = col("category").replace_strict(planted.ROUTE_CATEGORIES, range(4), default=None)
    steps = (
        orders.filter(taste.is_not_null())
        .sort("timestamp")
        .select(taste.diff().over("user_id") % 4)
        .to_series()
    )
    assert (steps == 0).sum() > (steps == 1).sum() > (steps == 3).sum()


def test_views_in_a_session_share_a_style(joined_events):
    views = joined_events.filter(event_type="view", kind="hotel").sort("timestamp")
    assert (
        views.select((col("style") == col("style").shift().over("user_id", "date")).mean()).item()
        > 0.55
    )


def test_strict_hosts_reject_guests_without_a_profile(joined_events):
    column, value = planted.REJECTED_USERS
    booking_requests = joined_events.filter(
        col("event_type").is_in(["purchase", "reject"]), room_type=planted.STRICT_ROOM_TYPE
    )
    rate = dict(
        booking_requests.group_by(col(column) == value)
        .agg((col("event_type") == "reject").mean())
        .rows()
    )
    assert rate[True] > 0.6 > 0.1 > rate[False]


def test_impressions_agree_with_the_events_and_favour_the_top(simulation):
    impressions, events = simulation["impressions"], simulation["events"]
    assert 1 < impressions.height / events.height < 2
    clicks, views = impressions.filter("clicked"), events.filter(event_type="view")
    assert sorted(clicks.select("user_id", "item_id").rows()) == sorted(
        views.select("user_id", "item_id").rows()
    )
    rate = dict(
        impressions.filter("randomized").group_by("position").agg(col("clicked").mean()).rows()
    )
    assert rate[1] > 1.5 * rate[5]


def test_an_order_is_often_not_the_last_view(simulation):
    steps = simulation["events"].filter(col("event_type").is_in(["view", "purchase"]))
    repeats = steps.with_columns(same=col("item_id") == col("item_id").shift().over("user_id"))
    assert 0.2 < repeats.filter(event_type="purchase")["same"].mean() < 0.7
