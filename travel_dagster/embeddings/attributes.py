"""The attributes of user and listing types, as of the time of a booking or request."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np
import polars as pl

from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue, get_column_array
from travel_dagster.dataset.dataset import HAS_ITEM, Dataset
from travel_dagster.dataset.item_attributes import read_numeric_column
from travel_dagster.dataset.log import NIGHTLY_PRICE
from travel_dagster.dataset.schema import Event
from travel_dagster.dataset.stays import Stays, average_by_key
from travel_dagster.embeddings.buckets import Attributes
from travel_dagster.lists import take


def get_listing_attributes(
    names: Collection[str], catalogue: Catalogue, items: np.ndarray, review_attributes: Attributes
) -> Attributes:
    """Return those of `names` that exist, for `items`. An item column overrides a derived name."""
    derived = {
        "market": _read_column(catalogue.items, "city", items),
        **compute_price_attributes(names, catalogue, items, catalogue.price[items]),
        **review_attributes,
    }
    table = catalogue.items
    return {
        name: _read_column(table, name, items) if name in table else derived[name]
        for name in names
        if name in table or name in derived
    }


def compute_price_attributes(
    names: Collection[str], catalogue: Catalogue, items: np.ndarray, nightly_prices: np.ndarray
) -> Attributes:
    """Return those of `names` that follow from the `nightly_prices` of `items`."""
    attributes = {"price": nightly_prices}
    if "price_per_guest" not in catalogue.items:
        capacities = take(catalogue.get_or_build(_read_capacities), items)
        attributes["price_per_guest"] = nightly_prices / np.maximum(capacities, 1)
    return {name: values for name, values in attributes.items() if name in names}


def aggregate_reviews_before(data: Dataset, queries: pl.DataFrame) -> Attributes:
    """Return the review count and mean rating before each (item, time) of `queries`."""
    is_review = HAS_ITEM & (pl.col("kind") == Event.review.value)
    reviews = data.select_counted_events(is_review, low_ratings=True).select(
        "time", "item", pl.col("rating").cast(pl.Float64).fill_nan(None)
    )
    return _aggregate_before(reviews, queries, "item", "reviews")


def compute_booking_user_attributes(
    names: Collection[str], data: Dataset, bookings: pl.DataFrame
) -> Attributes:
    """Return those of `names` that exist, for the user of each of `bookings` just before it."""
    orders = data.select_all_events(data.target)
    items = get_column_array(orders, "item")
    prices, guests = data.catalogue.price[items], _read_guests(orders)
    if "nights" in orders:
        paid_prices = orders.select(NIGHTLY_PRICE).to_series().to_numpy()
        prices = np.where(paid_prices > 0, paid_prices, prices)
    averaged = (
        pl.Series(name, values, nan_to_null=True)
        for name, values in _describe_bookings(data.catalogue, items, prices, guests).items()
    )
    orders = orders.select("time", "user").with_columns(averaged)
    known = _aggregate_before(orders, bookings, "user", "bookings")
    known["guests"] = _read_guests(bookings)
    columns = (get_column_array(bookings, name) for name in ("user", "time", "home", "age"))
    return _build_user_attributes(names, data.catalogue, known, *columns)


def compute_request_user_attributes(names: Collection[str], batch: Batch) -> Attributes:
    """Return those of `names` that exist, for the user of each request in `batch`."""
    owned = batch.purchased
    averaged = _describe_bookings(batch.catalogue, owned.items, **batch.bookings)
    known = {
        name: average_by_key(owned.rows, averaged[name], len(batch))
        for name in averaged.keys() & names
    }
    known["bookings"] = np.diff(owned.offsets).astype(float)
    known["guests"] = (batch.stays or Stays.create_unknown(len(batch))).guests
    return _build_user_attributes(
        names, batch.catalogue, known, batch.user, batch.time, batch.home, batch.age
    )


def _describe_bookings(
    catalogue: Catalogue, items: np.ndarray, nightly_price: np.ndarray, guests: np.ndarray
) -> Attributes:
    """Return, for each booking, the values that the user attributes of these names average."""
    return {
        "usual_price": nightly_price,
        "usual_price_per_guest": nightly_price / guests,
        "usual_guests": guests.astype(float),
        "usual_capacity": catalogue.get_or_build(_read_capacities)[items],
    }


def _read_capacities(catalogue: Catalogue) -> np.ndarray:
    return read_numeric_column(catalogue, "capacity")


def _read_guests(events: pl.DataFrame) -> np.ndarray:
    return (Stays.from_log(events) or Stays.create_unknown(events.height)).guests


def _build_user_attributes(
    names: Collection[str],
    catalogue: Catalogue,
    known: Attributes,
    user: np.ndarray,
    time: np.ndarray,
    home: np.ndarray,
    age: np.ndarray,
) -> Attributes:
    cities = catalogue.vocabularies["city"].values
    market = np.array([cities[city] if city >= 0 else None for city in home.tolist()], object)
    # A request can override the home city and the age, so they are not read from the users table.
    attributes = {**known, "market": market, "age": age.astype(float)}
    rows = catalogue.find_profile_rows(user, time)
    for name, column in _load_profile_columns(catalogue, tuple(names)).items():
        attributes[name] = column[rows]
    return {name: attributes[name] for name in names if name in attributes}


@lru_cache(maxsize=2)
def _load_profile_columns(catalogue: Catalogue, names: tuple[str, ...]) -> Attributes:
    """Return profile columns as arrays, each with a last element for row -1 (no profile).

    They are cached because a Polars lookup would add a millisecond to a live request.
    """
    table = catalogue.profiles.drop("age")
    return {
        name: _read_column(table, name, np.append(np.arange(table.height), -1))
        for name in names
        if name in table
    }


def _read_column(table: pl.DataFrame, name: str, rows: np.ndarray) -> np.ndarray:
    column = table[name]
    if column.dtype.is_numeric():
        return take(column.cast(pl.Float64).to_numpy(), rows)
    # One Python string for each distinct text, not for each row.
    texts = column.cast(pl.String)
    distinct = texts.drop_nulls().unique()
    codes = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return np.array([*distinct, None], object)[take(codes, rows, -1)]


def _aggregate_before(
    events: pl.DataFrame, queries: pl.DataFrame, key: str, count_name: str
) -> Attributes:
    """Aggregate the `events` with each query's `key` that are strictly before its time.

    The result has their count, as `count_name`, and the mean of each other column.
    """
    means = [name for name in events.columns if name not in ("time", key)]
    running = events.with_columns(
        pl.col("time").cum_count().over(key).cast(pl.Float64).alias(count_name),
        *(
            (pl.col(name).fill_null(0).cum_sum() / pl.col(name).cum_count()).over(key)
            for name in means
        ),
    )
    joined = queries.select("time", key).join_asof(
        running, on="time", by=key, allow_exact_matches=False, check_sortedness=False
    )
    return {
        count_name: joined[count_name].fill_null(0).to_numpy(),
        **{name: joined[name].to_numpy() for name in means},
    }
