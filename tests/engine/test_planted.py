"""Each mechanism finds what the simulator planted."""

from datetime import datetime

from tests.world import ZONE, build_engine, get_simulated_dataset, recommend_ids
from travel_dagster.dataset.clock import to_time
from travel_dagster.simulator import planted


def recommend(sources, k=5, **request):
    data = get_simulated_dataset(30_000)
    return recommend_ids(build_engine(data, sources), data, k, **request)


def test_a_town_without_a_ski_slope_is_offered_its_neighbours():
    town = planted.NO_SKI_TOWN
    assert planted.NEIGHBOURS_SLOPE in recommend(("hot_sales",), home_city=town, city=town)
    assert planted.NEIGHBOURS_SLOPE not in recommend(
        ("hot_sales",), 50, home_city=planted.FAVOURITES_CITY, city=town
    )


def test_a_home_town_without_items_is_offered_the_city_beside_it():
    offered = recommend(("hot_sales",), home_city=planted.EMPTY_TOWN, city=planted.EMPTY_TOWN)
    assert sum(item.startswith(planted.SKI_CITY.lower()) for item in offered) >= 4


def test_locals_and_visitors_get_different_lists():
    city = planted.FAVOURITES_CITY
    local, visitor = (
        recommend(("hot_sales",), 2, home_city=home, city=city) for home in (city, planted.SKI_CITY)
    )
    assert planted.LOCALS_FAVOURITE in set(local) - set(visitor)
    assert planted.VISITORS_FAVOURITE in set(visitor) - set(local)


def test_one_query_leads_to_each_citys_own_branch():
    for city, branch in planted.CHAIN_ITEMS.items():
        assert recommend(("search_cf",), 1, query=planted.CHAIN_QUERY, city=city) == [branch]


def count_category_items(category, source, local_time):
    data = get_simulated_dataset(30_000)
    category_items = set(data.items.filter(category=category)["item_id"])
    engine, cities = build_engine(data, (source,)), data.items["city"].unique().sort()
    lists = [
        recommend_ids(engine, data, 5, city=city, time=to_time(local_time, ZONE)) for city in cities
    ]
    return sum(item in category_items for items in lists for item in items)


def test_lists_follow_the_time_of_day_the_weekend_and_the_season():
    monday, saturday, july = datetime(2026, 3, 2, 9), datetime(2026, 3, 7, 9), datetime(2026, 7, 10)
    for source, category, peak, trough in (
        ("hot_sales_daypart", planted.NIGHT_CATEGORY, monday.replace(hour=20), monday),
        ("hot_sales_weekpart", planted.WEEKEND_CATEGORY, saturday, monday),
        ("last_year", planted.SUMMER_CATEGORY, july, july.replace(month=12)),
    ):
        assert count_category_items(category, source, peak) > count_category_items(
            category, source, trough
        ), source
