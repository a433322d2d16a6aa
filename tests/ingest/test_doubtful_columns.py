"""`init` asks about a doubtful column instead of guessing, and settles the others by value."""

import polars as pl
import pytest

from tests.ingest.exports import (
    ITEMS,
    VISITS,
    cycle,
    format_time,
    is_purchase,
    item,
    label,
    row,
    stars,
    user,
)
from tests.ingest.public_exports import date, write_csv
from tests.ingest.test_inference import PURCHASES, REFUNDS, VIEWS, Project, count_events
from travel_dagster.config.project import load_config
from travel_dagster.project.starter import init_project

CANCELLED = cycle("Cancelled", "Done", "Done", "Done")
LOGS = {  # the header and the columns after the date, the answer if one is needed, the event counts
    "measurement": ("user_id,helpful,game", (user, row % 9, item), "game", PURCHASES),
    "room_number": (
        "user_id,room_number,room_type",
        (user, row % 70, item),
        "room_type",
        PURCHASES,
    ),
    "rival_item": ("user_id,airline,destination", (user, row % 6, item), "destination", PURCHASES),
    "origin": ("user_id,origin,dest", (user, label("A", row % 7), item), None, PURCHASES),
    "order_as_user": ("Transaction,Item", (user, item), "Transaction", PURCHASES),
    "object_as_user": ("author,item", (label("{'id': ", user) + "}", item), "author", PURCHASES),
    "nested_user": ("author.steamid,app_id", (user, item), None, PURCHASES),
    "shared_name": (
        "user/name,user/userId,item",
        (label("Ann ", user % 9), user, item),
        None,
        PURCHASES,
    ),
    "coded_type": ("user,item,type", (user, item, cycle(4, 1, 1, 6)), "4", VIEWS),
    "unknown_flag": ("user,item,is_trans", (user, item, is_purchase), "is_trans", VIEWS),
    "other_flag": ("user,item,is_gift", (user, item, is_purchase), "none", PURCHASES),
    "booking_time": (
        "user,item,ts_booking_at",
        (user, item, pl.when(is_purchase).then(format_time(days=1))),
        None,
        VIEWS,
    ),
    "other_status": (
        "user,item,coupon_status",
        (user, item, cycle("Used", "Clicked")),
        None,
        PURCHASES,
    ),
    "unnamed_status": ("user,item,outcome", (user, item, CANCELLED), None, REFUNDS),
    "refund_stem": ("user,item,estado", (user, item, cycle("anulada", *"ooo")), None, REFUNDS),
}


def assert_visits(tables, event_counts):
    assert count_events(tables) == event_counts
    assert tables["events"]["user_id"].n_unique() == VISITS["user"].n_unique()
    assert tables["events"]["item_id"].n_unique() == VISITS["item"].n_unique()


@pytest.mark.parametrize("name", LOGS)
def test_a_doubtful_column_is_the_one_question(inputs, name):
    header, columns, answer, event_counts = LOGS[name]
    answers = [answer] if answer else []
    files = {"export.csv": write_csv(f"date,{header}", date, *columns)}
    assert_visits(Project(inputs).init(files, ask=lambda _: answers.pop()), event_counts)
    assert not answers


def test_a_log_named_after_users_and_the_richest_catalogue_are_found(inputs):
    files = {
        "user_plays.csv": write_csv("userId,movieId,date", user, item, date),
        "links.csv": write_csv("movieId,imdbId,tmdbId", item, item + 1, item + 2, source=ITEMS),
        "movies.csv": write_csv("movieId,title", item, label("Film ", item), source=ITEMS),
    }
    tables = Project(inputs).init(files)
    assert_visits(tables, PURCHASES)
    assert tables["items"]["name"][0] == "Film 7000"


def test_amendments_of_bookings_are_no_further_bookings(inputs):
    header, columns = "booking_id,user,item,date,departure", (row, user, item, date, date)
    files = {
        "bookings.csv": write_csv(header, *columns),
        "booking_changes.csv": write_csv(f"{header},fee", *columns, 5, source=VISITS.head(90)),
    }
    tables = Project(inputs).init(files)
    assert_visits(tables, PURCHASES)
    assert tables["events"]["check_in"].count() == VISITS.height


def test_sessions_beside_purchases_are_views_and_a_clock_may_precede_the_date(inputs):
    header, columns = "user,item,placed_at", (user, item, format_time("%I:%M %p, %B %d %Y"))
    files = {
        "train_sessions.csv": write_csv(header, *columns, source=VISITS.filter(~is_purchase)),
        "train_purchases.csv": write_csv(header, *columns, source=VISITS.filter(is_purchase)),
    }
    tables = Project(inputs).init(files)
    assert_visits(tables, VIEWS)
    assert f"{tables['events']['timestamp'][1]:%F %H:%M}" == "2023-01-01 13:00"


def test_a_dotted_date_under_an_unknown_name_is_the_time(inputs):
    log = write_csv("user,item,Buchungsdatum", user, item, format_time("%d.%m.%Y"))
    assert_visits(Project(inputs).init({"export.csv": log}), PURCHASES)


def test_stars_that_differ_between_reviews_are_no_attribute_of_the_item(inputs):
    reviews = write_csv("user,item,date,star_rating", user, item, date, stars)
    tables = Project(inputs).init({"reviews.csv": reviews})
    assert sorted(tables["events"]["rating"]) == sorted(VISITS["stars"])
    assert "star" not in tables["items"]


def test_lines_with_an_unknown_item_name_are_joined_and_dated_by_their_start(inputs):
    files = {
        "Invoice.csv": write_csv(
            "InvoiceId,CustomerId,time_start,time_stop", row, user, date, format_time(days=1)
        ),
        "InvoiceLine.csv": write_csv("InvoiceId,TrackId", row, item),
        "Track.csv": write_csv("TrackId,Name", item, label("Song ", item), source=ITEMS),
    }
    tables = Project(inputs).init(files)
    assert_visits(tables, PURCHASES)
    assert f"{tables['events']['timestamp'][0]:%F}" == "2023-01-01"


def test_a_customer_id_for_each_order_is_joined_to_the_person(inputs):
    customer = label("c", row)
    files = {
        "orders.csv": write_csv("order_id,customer_id,order_date", row, customer, date),
        "order_items.csv": write_csv("order_id,product_id", row, item),
        "customers.csv": write_csv("customer_id,customer_unique_id", customer, user),
    }
    assert_visits(Project(inputs).init(files), PURCHASES)


@pytest.mark.parametrize(("other_name", "is_class"), [("floors", False), ("rating", True)])
def test_stars_beside_a_review_count_are_an_average_unless_another_column_is(
    tmp_path, other_name, is_class
):
    (tmp_path / "data").mkdir()
    events = VISITS.select(user_id=user, item_id=item, timestamp=format_time())
    items = ITEMS.select(item_id=item, stars=stars, review_count="count", **{other_name: stars})
    events.write_csv(tmp_path / "data/events.csv")
    items.write_csv(tmp_path / "data/items.csv")
    init_project(tmp_path / "project", tmp_path / "data")
    assert ("stars" not in load_config(tmp_path / "project").tables.items.ignore) == is_class
