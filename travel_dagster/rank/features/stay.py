"""Features of the stay, and of a candidate's price and capacity for it."""

import numpy as np

from travel_dagster.dataset.bookability import CAPACITY, build_item_terms, compute_nightly_prices
from travel_dagster.dataset.stays import Stays, average_by_key
from travel_dagster.lists import take
from travel_dagster.rank.features.base import Blocks, FeatureContext, feature_group
from travel_dagster.rank.features.incoming import PRICE_COLUMN, compute_log_prices
from travel_dagster.rank.features.table import Block


@feature_group(
    "stay",
    {
        "stay_lead_days": "Days from the request to check-in.",
        "stay_nights": "The length of the stay.",
        "stay_weekend": "The share of its nights that begin on a Friday or a Saturday.",
        "stay_weekday": "The weekday of check-in. 0 is Monday.",
        "stay_month": "The month of check-in. 0 is January.",
        "stay_guests": "The size of the party.",
        "stay_spare_capacity": "The item's capacity less the size of the party.",
        "stay_price": "The log of the item's mean nightly price for the stay.",
        "stay_price_per_guest": "The log of the item's mean nightly price for each guest.",
        "stay_price_over_list": "The log nightly price less the mean of its list.",
        "stay_price_over_item": "The log nightly price less the item's mean in earlier bookings.",
        "stay_price_over_user": "The log nightly price less the user's mean in earlier bookings.",
    },
)
def compute_stay_features(context: FeatureContext) -> Blocks:
    statistics = context.knowledge.statistics.get("stays")
    if not statistics:
        return
    pairs = context.candidates.pairs
    batch, catalogue = pairs.batch, pairs.batch.catalogue
    stays = batch.stays or Stays.create_unknown(len(batch))
    request_features = {
        "stay_lead_days": stays.check_in - batch.clock.day,
        "stay_nights": stays.nights,
        "stay_weekend": stays.weekend_share,
        "stay_weekday": stays.weekday,
        "stay_month": np.where(stays.month >= 0, stays.month, np.nan),
        "stay_guests": stays.guests,
    }
    yield context.build_request_block(request_features)

    log_prices = np.log1p(compute_nightly_prices(pairs))
    if PRICE_COLUMN in batch.logged:
        logged_prices = compute_log_prices(context.candidates)
        log_prices = np.where(np.isnan(logged_prices), log_prices, logged_prices)
    paid_prices = np.log1p(batch.bookings["nightly_price"])
    user_prices = average_by_key(batch.purchased.rows, paid_prices, len(batch))
    guests = stays.guests[pairs.request]
    capacities = take(catalogue.get_or_build(build_item_terms), pairs.item)[:, CAPACITY]
    pair_features = {
        "stay_spare_capacity": capacities - guests,
        "stay_price": log_prices,
        "stay_price_per_guest": log_prices - np.log(guests),
        "stay_price_over_list": log_prices - pairs.average_by_request(log_prices),
        "stay_price_over_item": log_prices - take(statistics["log_prices"], pairs.item),
        "stay_price_over_user": log_prices - user_prices[pairs.request],
    }
    values = np.array(list(pair_features.values()), np.float32).T
    yield Block(pair_features, context.select_rows(values))
