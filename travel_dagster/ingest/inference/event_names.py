"""The event type that a name such as `Product Viewed` or `add_to_cart` stands for."""

from travel_dagster.ingest.inference.names import has_token, split_words
from travel_dagster.ingest.readers.words import EVENT_WORDS, normalize_name

SKIP = "skip"
"""The pseudo type of events that are left out."""

# The first match wins: `order_cancelled` is a refund, and `remove_from_cart` is no cart event.
_TOKENS = [
    (event_type, split_words(words))
    for event_type, words in [
        (SKIP, "remove removed delete deleted unlike unsave unfavorite failed error abandoned"),
        (SKIP, "impression impressions sort filter filtered scroll ping heartbeat promotion"),
        (SKIP, "update updates"),
        (
            SKIP,
            "view_item_list product_list_viewed view_cart cart_viewed view_search_results",
        ),
        ("refund", "refund refunds refunded cancel canceled cancelled cancellation cancellations"),
        ("reject", "reject rejected dislike disliked dismiss dismissed hide"),
        ("purchase", "checkout_completed checkout_complete complete_checkout checkout_success"),
        ("favorite", "wishlist favorite favorites favourite favourites saved bookmark"),
        ("cart", "cart basket checkout product_added add_payment_info add_shipping_info"),
        ("cart", "payment_info_entered booking_started start_booking begin_booking"),
        ("view", "view views viewed"),
        ("purchase", "clickout click_out purchase purchases purchased buy buys bought sale sales"),
        ("view", "click clicks clicked"),
        ("purchase", "order orders ordered book booked booking bookings reservation reservations"),
        ("purchase", "transaction transactions conversion checkin checkins 订单 购买 预订"),
        ("inquiry", "inquiry inquiries enquiry enquiries lead contact"),
        ("search", "search searches searched 搜索"),
        ("view", "interaction sessions select selected detail open opened 浏览 点击"),
        ("review", "review reviews reviewed rating ratings rated 评论 评价"),
        ("cart", "add added"),
    ]
]


def classify_event_name(name: str) -> str | None:
    """Return the event type or `SKIP` for `name`, or None if it has no known word."""
    matches = (event_type for event_type, words in _TOKENS if has_token(name, words))
    return EVENT_WORDS.get(normalize_name(name)) or next(matches, None)
