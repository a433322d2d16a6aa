"""User and listing types in one vector space, from bookings, which model long-term interest."""

import numpy as np
import polars as pl
from pydantic import NonNegativeFloat, PositiveInt

from travel_dagster.dataset.bookability import build_stay_arguments, quote_stays
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.dataset import HAS_ITEM, Dataset
from travel_dagster.dataset.schema import Event
from travel_dagster.dataset.stays import Stays
from travel_dagster.embeddings.attributes import (
    aggregate_reviews_before,
    compute_booking_user_attributes,
    compute_price_attributes,
    get_listing_attributes,
)
from travel_dagster.embeddings.buckets import Attributes, Rule, Types
from travel_dagster.embeddings.kernel import Corpus
from travel_dagster.embeddings.skipgram import SkipGramConfig, plan_epochs, train_skipgram
from travel_dagster.embeddings.vectors import combine_vectors, normalise_vectors
from travel_dagster.errors import TravelError
from travel_dagster.lists import compute_offsets
from travel_dagster.store.artifact import Artifact

LISTING_BUCKETS: dict[str, Rule] = {
    "market": "each",
    "room_type": "each",
    "category": "each",
    "price": 4,
    "price_per_guest": 3,
    "reviews": 3,
    "rating": 3,
    "capacity": 3,
}
USER_BUCKETS: dict[str, Rule] = {
    "market": "each",
    "language": "each",
    "device": "each",
    "profile": "each",
    "has_profile": "each",
    "has_photo": "each",
    "bookings": [0, 1, 3],
    "guests": [1, 2, 4],
    "usual_price": 3,
    "usual_price_per_guest": 3,
    "usual_guests": [1, 2, 4],
    "usual_capacity": 3,
}


class TypeVectorConfig(SkipGramConfig):
    max_steps: PositiveInt = 4_000_000
    listing_buckets: dict[str, Rule] | None = None
    """The attributes of a listing's type, most important first: columns of items, or market,
    price_per_guest, reviews and rating. Each has "each", a number of quantiles or a list of edges.
    The price is that of a night of the stay. Unset: the default attributes that the data has.
    """
    user_buckets: dict[str, Rule] | None = None
    """The same for users: columns of users, or market, guests (of this request), bookings, and the
    means of earlier bookings: usual_price (a night), usual_price_per_guest, usual_guests and
    usual_capacity."""
    min_bookings: PositiveInt = 5
    """A type with fewer bookings loses its last attributes until it has this many."""
    rejection_weight: NonNegativeFloat = 5.0
    """Weight of a host's rejection, which pushes the two types apart; 0 turns the term off."""


def fit_types(data: Dataset, config: TypeVectorConfig, seed: int) -> Artifact:
    """Return the model. Its `vectors` hold the user types first, then the listing types."""
    rejected = pl.col("kind") == Event.reject.value
    is_booking = HAS_ITEM & (rejected | (pl.col("kind") == data.target))
    bookings = data.select_counted_events(is_booking).with_columns(rejected=rejected)
    bookings = bookings.unique(["time", "user", "item", "kind"], keep="first", maintain_order=True)
    user_rules = USER_BUCKETS if config.user_buckets is None else config.user_buckets
    listing_rules = LISTING_BUCKETS if config.listing_buckets is None else config.listing_buckets
    user_columns = compute_booking_user_attributes(user_rules, data, bookings)
    listing_columns = get_listing_attributes(
        listing_rules,
        data.catalogue,
        get_column_array(bookings, "item"),
        aggregate_reviews_before(data, bookings),
    )
    stays = Stays.from_log(bookings)
    if stays:
        items, arguments = (
            get_column_array(bookings, "item"),
            build_stay_arguments(data.catalogue, stays),
        )
        prices = quote_stays(np.arange(len(items) + 1), items, arguments)
        listing_columns |= compute_price_attributes(listing_columns, data.catalogue, items, prices)
    _validate_rules(config.user_buckets, user_columns, "user_buckets", "users")
    _validate_rules(config.listing_buckets, listing_columns, "listing_buckets", "items")

    users = Types.fit(user_columns, user_rules, bookings.height, config.min_bookings)
    listings = Types.fit(listing_columns, listing_rules, bookings.height, config.min_bookings)
    pairs = np.column_stack(
        [
            users.assign_types(user_columns, bookings.height),
            len(users) + listings.assign_types(listing_columns, bookings.height),
        ]
    )
    size = len(users) + len(listings)
    corpus = build_booking_corpus(bookings, pairs)
    learned = combine_vectors(*train_skipgram(corpus, size, config, seed))
    counts, split = np.bincount(pairs.ravel(), minlength=size), len(users)
    pooled = [
        users.pool_vectors(learned[:split], counts[:split]),
        listings.pool_vectors(learned[split:], counts[split:]),
    ]
    current_items = pl.select(
        item=pl.int_range(data.catalogue.size, dtype=pl.Int32), time=pl.lit(data.now + 1, pl.Int64)
    )
    return {
        "users": {"levels": users.levels, "keys": users.keys},
        "listings": {"levels": listings.levels, "keys": listings.keys},
        "vectors": normalise_vectors(np.vstack(pooled)),
        "counts": counts,
        "reviews": aggregate_reviews_before(data, current_items),
        "rejections": int(bookings["rejected"].sum()),
        "training": {"epochs": plan_epochs(corpus, config)[0]},
    }


def build_booking_corpus(bookings: pl.DataFrame, pairs: np.ndarray) -> Corpus:
    """Return a sentence per user that alternates user and listing types, in time order.

    `pairs` holds the two types of each row of `bookings`. A rejection is a sentence of its own.
    """
    row = pl.int_range(pl.len())
    sentence = pl.when("rejected").then(-1 - row).otherwise("user")
    ordered = bookings.select("rejected", row=row, sentence=sentence).sort("sentence", "row")
    sentences = ordered.group_by("sentence", maintain_order=True).agg(
        pl.len(), pl.first("rejected")
    )
    return Corpus(
        tokens=pairs[get_column_array(ordered, "row")].ravel().astype(np.int32),
        starts=compute_offsets(2 * get_column_array(sentences, "len")),
        booked=np.full(sentences.height, -1, np.int32),
        rejected=get_column_array(sentences, "rejected"),
    )


def _validate_rules(
    rules: dict[str, Rule] | None, attributes: Attributes, setting: str, table: str
) -> None:
    missing = [name for name in rules or {} if name not in attributes]
    if missing:
        raise TravelError(
            f"{setting} names {missing[0]!r}, which is not a column of {table}. "
            "Add the column or remove the rule."
        )
