"""Made-up exports in the shapes of public data sets and analytics tools.

All of them hold the same 400 rows of `VISITS`: 40 users and 25 items, and every fourth row is a
purchase where the shape can say so.
"""

import random
from datetime import datetime, timedelta

import polars as pl

EXPORTS = {}
_random = random.Random(0)
VISITS = pl.DataFrame(
    {
        "row": row,
        "user": 500 + (row if row < 40 else _random.randrange(40)),
        "item": 7000 + (row if row < 25 else int(25 * _random.random() ** 2)),
        "time": datetime(2023, 1, 1) + timedelta(hours=13 * row, seconds=row),
        "stars": _random.choice([1, 3, 4, 4, 5, 5]),
    }
    for row in range(400)
)
ITEMS = VISITS.group_by("item").agg(count=pl.len(), stars=pl.mean("stars").round(1)).sort("item")
row, user, item, time, stars = map(pl.col, VISITS.columns)
is_purchase = row % 4 == 0
epoch = time.dt.epoch("s")
latitude, longitude = (40.1234 + item % 100 / 1000).round(4), (-73.9876 + item % 7 / 100).round(4)


def register(build_files):
    EXPORTS[build_files.__name__.removeprefix("build_")] = build_files
    return build_files


def format_time(pattern="%Y-%m-%d %H:%M:%S", days=0):
    return (time + timedelta(days)).dt.strftime(pattern)


def cycle(*values):
    return (pl.int_range(pl.len()) % len(values)).replace_strict(dict(enumerate(values)))


def label(prefix, number):
    return pl.lit(prefix) + number.cast(pl.String)


def to_csv(columns, source=VISITS, **options):
    return source.select(**columns).write_csv(**options)


def to_headerless(*columns, separator="\t"):
    named = {str(index): column for index, column in enumerate(columns)}
    return to_csv(named, include_header=False, separator="\t").replace("\t", separator)


@register
def build_rental_reviews():
    listings = {
        "id": item,
        "listing_url": label("https://example.com/rooms/", item),
        "last_scraped": pl.lit("2024-01-01"),
        "name": label("Flat number ", item),
        "host_id": item % 9,
        "host_since": pl.lit("2015-05-05"),
        "latitude": latitude,
        "longitude": longitude,
        "room_type": cycle("Entire home", "Private room"),
        "accommodates": cycle(2, 4, 6),
        "amenities": pl.lit('["Wifi", "Oven"]'),
        "price": label("$1,", item % 900 + 100) + ".00",
        "availability_365": item % 365,
        "number_of_reviews": pl.col("count"),
        "stays_ltm": pl.col("count") * 2,
        "review_scores_rating": stars,
    }
    reviews = {
        "listing_id": item,
        "id": row + 7000,
        "date": format_time("%Y-%m-%d"),
        "reviewer_id": user,
        "reviewer_name": cycle("A", "B", "C"),
        "comments": pl.lit("Nice,\nreally"),
    }
    calendar = {"listing_id": item, "date": format_time("%Y-%m-%d"), "available": item % 2}
    return {
        "listings.csv": to_csv(listings, ITEMS),
        "reviews.csv": to_csv(reviews),
        "calendar.csv": to_csv(calendar),
        "neighbourhoods.csv": "neighbourhood_group,neighbourhood\n,North\n,South\n",
    }


@register
def build_business_reviews():
    businesses = ITEMS.select(
        business_id=label("b-", item),
        name=label("Diner ", item),
        city=cycle("Reno", "Tampa"),
        stars=stars,
        review_count="count",
        is_open=cycle(1, 1, 0),
        attributes=pl.struct(WiFi=cycle("free", "no")),
        categories=cycle("Bars, Food", "Hotels"),
    )
    ids = {"user_id": label("u-", user), "business_id": label("b-", item)}
    reviews = VISITS.select(review_id=label("r", row), **ids, stars=stars, date=format_time())
    users = VISITS.group_by(user_id=ids["user_id"]).agg(review_count=pl.len(), fans=pl.sum("stars"))
    checkins = businesses.select(
        "business_id", date=pl.lit("2020-01-01 10:00:00, 2020-01-02 11:00:00")
    )
    tips = VISITS.head(50).select(**ids, text=pl.lit("Go"), date=format_time(days=1))
    tables = {
        "business": businesses,
        "review": reviews,
        "user": users,
        "checkin": checkins,
        "tip": tips,
    }
    return {f"academic_dataset_{name}.json": rows.write_ndjson() for name, rows in tables.items()}


@register
def build_headerless_checkins():
    iso_time = format_time("%Y-%m-%dT%H:%M:%SZ")
    return {
        "totalCheckins.txt": to_headerless(user, iso_time, latitude, longitude, item),
        "edges.txt": to_headerless(user, user + 1),
    }


@register
def build_venue_checkins():
    columns = {
        "userId": user,
        "venueId": label("4b0588", item),
        "venueCategoryId": label("4bf58dd", item % 3),
        "venueCategory": (item % 3).replace_strict({0: "Bar", 1: "Park", 2: "Subway"}),
        "latitude": latitude,
        "longitude": longitude,
        "timezoneOffset": pl.lit(-240),
        "utcTimestamp": format_time("%a %b %d %H:%M:%S +0000 %Y"),
    }
    return {"dataset_NYC.csv": to_csv(columns)}


@register
def build_headerless_venue_checkins():
    text = build_venue_checkins()["dataset_NYC.csv"].partition("\n")[2]
    return {"dataset_NYC.txt": text.replace(",", "\t"), "readme.txt": "Check-ins.\nCite us.\n"}


@register
def build_multi_destination_trips():
    columns = {
        "user_id": user,
        "checkin": format_time("%Y-%m-%d"),
        "checkout": format_time("%Y-%m-%d", days=2),
        "city_id": item,
        "device_class": cycle("desktop", "mobile"),
        "affiliate_id": row % 17,
        "booker_country": cycle("Gondal", "Elbonia"),
        "hotel_country": label("Land ", item % 8),
        "utrip_id": label("", user) + "_1",
    }
    return {"train_set.csv": to_csv(columns)}


@register
def build_hotel_bookings():
    columns = {
        "hotel": label("Hotel ", item),
        "is_canceled": is_purchase.cast(int),
        "lead_time": row % 90,
        "arrival_date_year": time.dt.year(),
        "arrival_date_month": format_time("%B"),
        "arrival_date_week_number": time.dt.week(),
        "arrival_date_day_of_month": time.dt.day(),
        "adults": cycle(1, 2),
        "previous_cancellations": cycle(0, 0, 1),
        "deposit_type": cycle("No Deposit", "Non Refund", "Refundable"),
        "customer_type": cycle("Transient", "Group"),
        "reservation_status": cycle("Canceled", "Check-Out", "Check-Out", "Check-Out"),
        "reservation_status_date": format_time("%Y-%m-%d", days=3),
    }
    return {"hotel_bookings.csv": to_csv(columns)}


@register
def build_scraped_reviews():
    columns = {
        "Hotel_Address": label("1 Long Street ", item),
        "Review_Date": format_time("%-m/%-d/%Y"),
        "Average_Score": item % 5 + 4.5,
        "Hotel_Name": label("Grand Hotel ", item),
        "Reviewer_Nationality": label("Land ", user),
        "Total_Number_of_Reviews": item % 100,
        "Reviewer_Score": stars * 2.0,
        "lat": latitude,
        "lng": longitude,
    }
    return {"Hotel_Reviews.csv": to_csv(columns)}


@register
def build_nested_reviews():
    reviews = VISITS.select(
        ratings=pl.struct(service=stars, overall=stars),
        title=label("Stay ", row),
        author=pl.struct(username=label("name", user), id=label("AB", user)),
        date_stayed=format_time("%B %Y"),
        offering_id=item,
        date=format_time("%B %-d, %Y"),
        id=row,
    )
    offerings = ITEMS.select(hotel_class=cycle(3.0, 4.5), id=item, name=label("Inn ", item))
    return {"review.txt.json": reviews.write_ndjson(), "offering.json": offerings.write_ndjson()}


@register
def build_shop_events():
    events = {
        "timestamp": epoch * 1000,
        "visitorid": user,
        "event": cycle("transaction", "view", "addtocart", "view"),
        "itemid": item,
        "transactionid": pl.when(is_purchase).then(row),
    }
    properties = {"timestamp": epoch * 1000, "itemid": item, "property": row % 9, "value": row}
    return {
        "events.csv": to_csv(events),
        "item_properties_part1.csv": to_csv(properties),
        "category_tree.csv": to_csv({"categoryid": row + 7000, "parentid": row % 9}),
    }


@register
def build_headerless_sessions():
    columns = (user, format_time("%Y-%m-%dT%H:%M:%S.000Z"), item)
    clicks = to_headerless(*columns, cycle("0", "S"), separator=",").splitlines(keepends=True)
    buys = to_headerless(*columns, item % 100 * 10, cycle(1, 2, 5), separator=",")
    return {
        "shop-clicks.dat": "".join(line for index, line in enumerate(clicks) if index % 4),
        "shop-buys.dat": "".join(buys.splitlines(keepends=True)[::4]),
    }


@register
def build_invoices():
    columns = {
        "InvoiceNo": label("", row // 2 + 536000),
        "StockCode": label("A", item),
        "Description": label("WHITE LANTERN ", item),
        "Quantity": cycle(-2, 6, 1, 12),
        "InvoiceDate": format_time("%-m/%-d/%Y %-H:%M"),
        "UnitPrice": item % 10 + 0.55,
        "CustomerID": pl.when((row < 40) | (row % 5 > 0)).then(user.cast(float)),
        "Country": cycle("France", "Norway"),
    }
    return {"data.csv": to_csv(columns)}


@register
def build_movie_ratings():
    ids = {"userId": user, "movieId": item}
    movies = {
        "movieId": item,
        "title": label("Film ", item),
        "genres": cycle("Drama|War", "Comedy"),
    }
    return {
        "ratings.csv": to_csv(ids | {"rating": stars - 0.5, "timestamp": epoch}),
        "tags.csv": to_csv(
            ids | {"tag": label("t", row % 30), "timestamp": epoch}, VISITS.head(60)
        ),
        "movies.csv": to_csv(movies, ITEMS),
        "links.csv": to_csv({"movieId": item, "imdbId": item * 3}, ITEMS),
    }


@register
def build_headerless_ratings():
    movies = ITEMS.select(item, label("Film ", item).alias("a"), cycle("Drama", "War").alias("b"))
    return {
        "ratings.dat": to_headerless(user, item, stars, epoch, separator="::"),
        "movies.dat": movies.write_csv(include_header=False).replace(",", "::"),
    }


def add_rows_without_items(event_name):
    """Return `VISITS` with the column `extra`, which is `event_name` on 100 further rows."""
    extra_rows = VISITS.head(100).with_columns(item=None, extra=pl.lit(event_name))
    return pl.concat([VISITS, extra_rows], how="diagonal_relaxed")


@register
def build_ga4():
    columns = {
        "event_date": format_time("%Y%m%d"),
        "event_timestamp": epoch * 1_000_000,
        "event_name": pl.coalesce(
            "extra", cycle("purchase", "view_item", "add_to_cart", "select_item")
        ),
        "user_id": pl.lit(None, pl.String),
        "user_pseudo_id": label("", user) + ".1704000010",
        "device.category": cycle("mobile", "desktop"),
        "geo.city": label("Town ", user),
        "items.item_id": label("", item).fill_null("(not set)"),
        "items.item_name": label("Tour ", item),
    }
    return {"events_20230101.csv": to_csv(columns, add_rows_without_items("session_start"))}


@register
def build_snowplow():
    columns = {
        "app_id": pl.lit("site"),
        "etl_tstamp": format_time(days=1),
        "collector_tstamp": format_time(),
        "event": pl.coalesce("extra", pl.lit("struct")),
        "event_id": label("e", pl.int_range(pl.len())),
        "user_id": pl.when(row < 40).then(label("u", user)),
        "domain_userid": label("d", user),
        "domain_sessionid": label("s", row // 3),
        "se_action": pl.when(item > 0).then(cycle("book", "view", "view", "view")),
        "se_label": label("hotel-", item),
        "page_url": label("https://example.com/", row % 30),
    }
    return {"atomic_events.csv": to_csv(columns, add_rows_without_items("page_ping"))}


@register
def build_segment():
    names = cycle("Order Completed", "Product Viewed", "Product Added", "Product Clicked")
    calls = add_rows_without_items("Signed In").select(
        type=pl.lit("track"),
        event=pl.coalesce("extra", names),
        userId=pl.when(row < 40).then(label("u", user)),
        anonymousId=label("a-", user),
        timestamp=format_time("%Y-%m-%dT%H:%M:%S.000Z"),
        properties=pl.struct(product_id=label("p", item), price=item % 100),
    )
    return {"tracks.jsonl": calls.write_ndjson()}


@register
def build_metasearch_sessions():
    neighbours = [7000 + (item + offset) % 25 for offset in (1, 0, 2)]
    names = cycle(
        "clickout item", "interaction item image", "search for item", "interaction item info"
    )
    is_clickout = is_purchase & item.is_not_null()
    columns = {
        "user_id": user,
        "session_id": label("s", row // 4),
        "timestamp": epoch,
        "action_type": pl.coalesce("extra", names),
        "reference": label("", item).fill_null("price only"),
        "device": cycle("mobile", "desktop"),
        "impressions": pl.when(is_clickout).then(pl.concat_str(neighbours, separator="|")),
        "prices": pl.when(is_clickout).then(pl.lit("80|95|60")),
    }
    return {"train.csv": to_csv(columns, add_rows_without_items("change of sort order"))}


@register
def build_search_results():
    columns = {
        "srch_id": row // 4,
        "date_time": format_time(),
        "site_id": row // 4 % 3,
        "visitor_location_country_id": row // 4 % 7,
        "prop_id": 7000 + row % 25,
        "prop_review_score": stars,
        "position": row % 4 + 1,
        "price_usd": item % 100 + 0.5,
        "click_bool": is_purchase.cast(int),
        "gross_bookings_usd": pl.when(row % 8 == 0).then(99.5),
        "booking_bool": (row % 8 == 0).cast(int),
    }
    return {"train.csv": to_csv(columns)}


@register
def build_booking_flag():
    columns = {
        "date_time": format_time(),
        "user_location_city": user * 3,
        "user_id": user,
        "channel": row % 5,
        "srch_ci": format_time("%Y-%m-%d", days=9),
        "srch_destination_id": row % 30,
        "is_booking": is_purchase.cast(int),
        "hotel_market": row % 11,
        "hotel_cluster": item,
    }
    destinations = {"srch_destination_id": row, "d1": row / 7}
    return {"train.csv": to_csv(columns), "destinations.csv": to_csv(destinations)}


@register
def build_reservations():
    columns = {
        "Booking Ref": label("B", row),
        "Guest Email": label("guest", user) + "@example.com",
        "Property": label("Lodge ", item),
        "Check-in Date": format_time("%d.%m.%Y", days=20),
        "Booking Date": format_time("%d.%m.%Y"),
        "Booking Time": format_time("%H:%M"),
        "Booking Status": cycle("Cancelled by guest", "Confirmed", "Not_Canceled", "Confirmed"),
        "Cancellation Policy": cycle("Free cancellation", "Non-refundable"),
    }
    return {"export.csv": to_csv(columns, separator=";")}


@register
def build_monthly_visits():
    visits = {
        "TransactionId": row,
        "UserId": user,
        "VisitYear": time.dt.year(),
        "VisitMonth": time.dt.month(),
        "AttractionId": item,
    }
    attractions = {
        "AttractionId": item,
        "AttractionTypeId": item % 3,
        "Attraction": label("Zoo ", item),
    }
    return {"Transaction.csv": to_csv(visits), "Item.csv": to_csv(attractions, ITEMS)}


@register
def build_survey_answers():
    log = {"member": user, "seen": format_time(), "where": label("Area ", item), "mood": row % 9}
    return {
        "answers.csv": to_csv(log),
        "areas.csv": to_csv({"id": item % 100, "caption": label("Area ", item)}, ITEMS),
    }


@register
def build_order_lines():
    orders = {
        "id": label("o", row),
        "customer_id": user,
        "order_status": cycle("canceled", "delivered", "delivered", "delivered"),
        "order_purchase_timestamp": format_time(),
    }
    lines = {
        "order_id": label("o", row),
        "order_item_id": pl.lit(1),
        "product_id": item,
        "seller_id": item % 8,
        "shipping_limit_date": format_time(days=50),
    }
    return {"orders.csv": to_csv(orders), "order_items.csv": to_csv(lines)}


@register
def build_nested_ga4():
    items = pl.concat_list(pl.struct(item_id=item, item_name=label("Tour ", item)))
    events = add_rows_without_items("page_view").select(
        event_timestamp=epoch * 1_000_000,
        event_name=pl.coalesce("extra", cycle("purchase", "view_item", "view_item", "view_item")),
        user_pseudo_id=label("", user) + ".1704000010",
        items=items.list.head(item.is_not_null().cast(int)),
    )
    return {"events.json": events.write_ndjson()}
