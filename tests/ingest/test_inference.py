"""What `init` writes reads an export correctly with no edit, or after one question."""

import sqlite3
import zipfile
from contextlib import closing
from datetime import date, timedelta

import polars as pl
import pytest
from click.testing import CliRunner
from xlsxwriter import Workbook

from tests.ingest.exports import EXPORTS, VISITS, epoch, item, row, to_headerless
from travel_dagster.cli.init import init
from travel_dagster.config.project import load_config
from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.dataset.schema import INPUT_TABLES
from travel_dagster.errors import TravelError
from travel_dagster.ingest.inference import Answers
from travel_dagster.ingest.readers import read_tables
from travel_dagster.ingest.suites import check_table
from travel_dagster.project.starter import init_project
from travel_dagster.simulator import write_simulation

SIMPLE = "user_id,item_id,timestamp\nu,a,2024-01-01\n"
DAYS = [date(2024, 1, 1) + timedelta(index // 10) for index in range(60)]


class Project:
    """Runs `init` on files, and reads them by the settings that it wrote."""

    def __init__(self, inputs):
        self.inputs, self.directory = inputs, inputs.root / "project"
        self.data_directory, self.path = inputs.root / "data", self.directory / "travel.toml"

    def init(self, files=None, data=None, **options):
        for name, content in (files or {}).items():
            self.inputs.write(f"data/{name}", content)
        lines = []
        data = data or self.data_directory
        self.config = init_project(self.directory, data, report=lines.append, **options)
        self.summary = "\n".join(lines)
        tables = read_tables(self.config.tables, self.directory, self.config.timezone)
        return {name: cast_to_strings(table) for name, table in tables.items()}


@pytest.fixture
def project(inputs):
    return Project(inputs)


def count_events(tables):
    return dict(tables["events"]["event_type"].value_counts().iter_rows())


PURCHASES = {"purchase": 400}
VIEWS = {"purchase": 100, "view": 300}
FUNNEL = {"purchase": 100, "view": 200, "cart": 100}
REFUNDS = {"purchase": 300, "refund": 100}
EXPECTED = {  # the event counts, the number of users, and the attributes of items
    "rental_reviews": (PURCHASES, 40, "name lat lon price host_id capacity room_type"),
    "business_reviews": (PURCHASES, 40, "name category city on_sale attributes.WiFi"),
    "headerless_checkins": (PURCHASES, 40, "lat lon"),
    "venue_checkins": (PURCHASES, 40, "category lat lon"),
    "headerless_venue_checkins": (PURCHASES, 40, "category lat lon"),
    "multi_destination_trips": (PURCHASES, 40, ""),
    "hotel_bookings": (REFUNDS, 400, ""),
    "scraped_reviews": (PURCHASES, 400, "lat lon"),
    "nested_reviews": (PURCHASES, 40, "name star"),
    "shop_events": (FUNNEL, 40, ""),
    "invoices": (REFUNDS, 40, "name"),
    "movie_ratings": (PURCHASES, 40, "name category"),
    "headerless_ratings": (PURCHASES, 40, "column_3"),
    "ga4": (FUNNEL, 40, "name"),
    "snowplow": (VIEWS, 40, ""),
    "segment": (FUNNEL, 40, ""),
    "metasearch_sessions": (VIEWS, 40, ""),
    "booking_flag": (VIEWS, 40, ""),
    "reservations": (REFUNDS, 40, ""),
    "monthly_visits": (PURCHASES, 40, "name AttractionTypeId"),
    "order_lines": (REFUNDS, 40, ""),
    "nested_ga4": (VIEWS, 40, "name"),
    "survey_answers": (PURCHASES, 40, "name"),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_export_is_read_without_a_question(project, name):
    event_counts, user_count, attributes = EXPECTED[name]
    tables = project.init(EXPORTS[name]())
    assert count_events(tables) == event_counts
    assert tables["users"]["user_id"].n_unique() == user_count
    assert sorted(tables["events"]["item_id"].unique_counts()) == sorted(
        VISITS["item"].unique_counts()
    )
    assert tables["items"].height == 25
    assert set(tables["items"].columns) == {"item_id", *attributes.split()}
    times = tables["events"]["timestamp"]
    assert (times[0].date(), f"{times[-1]:%Y-%m}") == (date(2023, 1, 1), "2023-08")
    assert ("impressions" in tables) == (name == "metasearch_sessions")
    assert tables["findings"].is_empty()


def test_headerless_files_share_one_question(project):
    answers = ["column_1"]
    tables = project.init(EXPORTS["headerless_sessions"](), ask=lambda _: answers.pop())
    assert count_events(tables) == VIEWS
    assert (tables["users"].height, tables["items"].height) == (40, 25)


@pytest.mark.parametrize("is_user_first", [True, False])
def test_a_headerless_log_is_read_correctly_or_is_a_question(project, is_user_first):
    ids = [row // 10 + 500, item][:: 1 if is_user_first else -1]  # users come in bursts of ten
    answers = ["column_2"]
    tables = project.init({"log.txt": to_headerless(*ids, epoch)}, ask=lambda _: answers.pop())
    assert tables["events"].row(0)[:2] == ("500", "7000")
    assert bool(answers) == is_user_first


@pytest.mark.parametrize(
    ("header", "cells", "check_in"),
    [
        ("date_time,srch_ci,srch_co,party_size", "2024-01-01,2024-01-11,2024-01-14,3", 11),
        ("date,lead_time,nights,adults,children", "2024-01-01 23:00,10,3,2,1", 11),
        ("arrival_date,lead_time,week_nights,weekend_nights,adults", "2024-01-01,10,1,2,3", 1),
    ],
)
def test_a_stay_is_inferred_from_its_parts(project, header, cells, check_in):
    files = {"bookings.csv": f"user,hotel,{header}\nu,a,{cells}\n"}
    events = project.init(files, timezone="America/Los_Angeles")["events"]
    expected = (date(2024, 1, check_in), date(2024, 1, check_in + 3), 3)
    assert events.select("check_in", "check_out", "guests").rows() == [expected]


def test_packed_lists_become_impressions(project):
    impressions = project.init(EXPORTS["metasearch_sessions"]())["impressions"]
    assert impressions.head(3).select("item_id", "position", "purchased", "price").rows() == [
        ("7001", 1, False, 80),
        ("7000", 2, True, 95),
        ("7002", 3, False, 60),
    ]
    assert impressions["request_id"].n_unique() == impressions["clicked"].sum() == 100


def test_search_results_give_events_without_their_outcomes(project):
    tables = project.init(EXPORTS["search_results"]())
    assert count_events(tables) == {"view": 100, "purchase": 50}
    impressions = project.config.tables.impressions
    assert impressions.ignore == ("gross_bookings_usd",)
    assert impressions.categorical == ("site_id", "visitor_location_country_id")
    assert "price" in tables["impressions"]


def test_the_summary_gives_counts_times_and_reasons(project):
    project.init(EXPORTS["rental_reviews"]())
    for expected in (
        "Events: 400 purchase, by 40 users on 25 items.",
        "2023-01-01 00:00 to 2023-08-05 00:00",
        "the times have no offset, and are taken as UTC",
        "undated totals, which would leak later events into a backtest: availability_365, "
        "number_of_reviews, stays_ltm, review_scores_rating",
        "availability, from ../data/calendar.csv",
        "Not used: neighbourhoods.csv",
        "Predicting purchase events, by month.",
    ):
        assert expected in project.summary


def test_an_anonymous_id_joins_the_user_from_the_login_on(project):
    log = """user_id,anonymous_id,item_id,timestamp
,c,a,2024-01-01T00:00:00Z
u,c,a,2024-01-02T00:00:00Z
,c,b,2024-01-03T00:00:00Z
guest,c,b,2024-01-04T00:00:00Z
,d,b,2024-01-05T00:00:00Z
"""
    events = project.init({"events.csv": log})["events"]
    assert events["user_id"].to_list() == [None, "u", "u", "u", None]
    assert events["session_id"].to_list() == ["c", None, None, None, "d"]
    assert "The times are instants" in project.summary


def test_simulated_data_passes_every_check(project):
    write_simulation(project.data_directory, 3000)
    tables = project.init()
    config = project.config.tables
    assert config.events.context == ("companions", "channel")
    assert config.events.path == "../data/events.csv"
    assert not any(table.ignore or table.where for table in config.get_configured_tables().values())
    names = [name for name in INPUT_TABLES if name in tables]
    checks = [check for name in names for check in check_table(name, tables, config)]
    assert [check for check in checks if not check.passed] == []


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("export (3).csv", "user_id,item_id,timestamp"),
        ("hotels.csv", "Customer ID,HotelId,Booking Date"),
        ("reviews.csv", "用户编号,景点,下单时间"),
        ("x.csv", "uid,poi,whenever"),
    ],
)
def test_one_file_of_three_columns(project, name, header):
    events = project.init({name: f"{header}\n1,2,2024-01-01\n"})["events"]
    assert events.drop("timestamp").rows() == [("1", "2", "purchase")]


def test_chinese_files_of_which_one_has_a_legacy_encoding(project):
    log = "用户ID,景点名称,时间,行为类型,满意度\n"
    log += "1,故宫,2024年3月5日,浏览,5\n1,故宫,2024年3月6日,购买,4\n"
    files = {
        "用户行为.csv": log.encode("gbk"),
        "景点.csv": "景点ID,名称,城市,纬度,经度\n7,故宫,北京,39.9,116.4\n",
        "用户.csv": "用户ID,常住地,年龄\n1,上海,30\n",
    }
    with pytest.raises(TravelError, match="--encoding"):
        project.init(files)
    tables = project.init(encoding="gbk")
    assert tables["events"].drop("timestamp").rows() == [("1", "7", "view"), ("1", "7", "purchase")]
    assert tables["items"].rows() == [("7", "故宫", "北京", 39.9, 116.4)]
    assert tables["users"].rows() == [("1", "上海", 30)]


def test_a_file_for_each_type_of_event(project):
    files = {"orders_2024.csv": SIMPLE, "clicks_2024.csv": "uid,sku,time\nu,a,2023-12-31\n"}
    assert project.init(files)["events"]["event_type"].to_list() == ["view", "purchase"]


@pytest.mark.parametrize(
    ("names", "path"),
    [(["log/01.csv"], "../data/log"), (["events-01.csv", "events-02.csv"], "../data/events*.csv")],
)
def test_the_path_covers_the_next_export(project, names, path):
    other_files = {"items.csv": "id\na\n", "notes.txt": "Sent on Monday\n", "recent.csv": SIMPLE}
    project.init(dict.fromkeys(names, SIMPLE) | other_files)
    assert project.config.tables.events.path == path
    assert "Not used: notes.txt, recent.csv" in project.path.read_text()


def test_a_single_file_an_archive_and_a_database(project):
    log = project.inputs.write("log.csv", SIMPLE)
    with zipfile.ZipFile(log.with_suffix(".zip"), "w") as archive:
        archive.writestr("export/bookings.csv", SIMPLE)
        archive.writestr("export/hotels.csv", "id,name\na,Inn\n")
    with closing(sqlite3.connect(log.with_suffix(".db"))) as connection:
        connection.executescript(
            "CREATE TABLE bookings (guest_id, hotel_id, created_at);"
            "INSERT INTO bookings VALUES ('u', 'a', '2024-01-01');"
            "CREATE TABLE hotels (id, name); INSERT INTO hotels VALUES ('a', 'Inn');"
        )
    for data, expected_items in [
        (log, [("a",)]),
        (log.with_suffix(".zip"), [("a", "Inn")]),
        (f"sqlite:///{log.with_suffix('.db')}", [("a", "Inn")]),
    ]:
        tables = project.init(data=data)
        assert tables["events"].drop("timestamp").rows() == [("u", "a", "purchase")]
        assert tables["items"].rows() == expected_items
        project.path.unlink()
    assert project.config.tables.items.url == "sqlite:///../log.db"


UNNAMED_KEYS = "who,what,time,action\n" + "".join(
    f"w{index % 7},x{index % 9},{day},view\n" for index, day in enumerate(DAYS)
)


def test_an_open_question_names_its_flag_and_its_line(project):
    with pytest.raises(TravelError, match=r"(?s)who +w0, w1, w2.*--column user_id=NAME"):
        project.init({"x.csv": UNNAMED_KEYS})
    text = project.path.read_text()
    assert 'user_id = "?"  # fill in one of: who, what' in text
    config = load_config(project.directory)
    assert (config.period, config.target) == ("day", "view")
    with pytest.raises(TravelError, match="fill in: user_id"):
        read_tables(config.tables, project.directory, "UTC")

    project.path.write_text(text.replace('user_id = "?"', 'user_id = "what"'))
    assert project.init()["events"].row(0)[:2] == ("x0", "w0")
    with pytest.raises(TravelError, match="already exists"):
        project.init()


def test_one_answer_settles_the_other_column(project):
    questions = []

    def answer(question):
        questions.append(question)
        return "who"

    assert project.init({"x.csv": UNNAMED_KEYS}, ask=answer)["events"].row(0)[:2] == ("w0", "x0")
    assert len(questions) == 1


def test_coded_event_types_take_one_flag(project):
    log = "user_id,item_id,time,behavior_type\n" + "".join(
        f"u,a,{day},{4 if index % 10 == 0 else 1}\n" for index, day in enumerate(DAYS)
    )
    with pytest.raises(TravelError, match=r"(?s)4 +6 rows.*--event VALUE=purchase"):
        project.init({"x.csv": log})
    arguments = [str(project.directory), "--data", str(project.data_directory)]
    result = CliRunner().invoke(init, [*arguments, "--event", "4=purchase"])
    assert "Events: 54 view, 6 purchase" in result.output


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (Answers({"item_id": "wat"}), "no column 'wat'. Did you mean 'what'"),
        (Answers({"itemid": "what"}), "Did you mean 'item_id'"),
        (Answers({}, {"veiw": "purchase"}), "Did you mean 'view'"),
        (Answers({}, {"view": "purchas"}), "Did you mean 'purchase'"),
    ],
)
def test_a_misspelt_answer_is_refused(project, answers, message):
    with pytest.raises(TravelError, match=message):
        project.init({"x.csv": UNNAMED_KEYS}, answers=answers)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "colour,size\nred,1\n", "b.csv": "x,y\n1,2\n"}, r"a\.csv: colour, size"),
        (
            {"ratings.csv": "User_Id,Place_Id,Score\n1,2,3\n"},
            "no time column, and a backtest needs",
        ),
    ],
)
def test_data_without_a_dated_log_is_refused(project, files, message):
    with pytest.raises(TravelError, match=message):
        project.init(files)


def test_ambiguous_dates_take_one_flag(project):
    with pytest.raises(TravelError, match="date_format"):
        project.init({"x.csv": "user,item,date\nu,a,03/04/2024\n"})
    assert project.init(date_format="%d/%m/%Y")["events"]["timestamp"][0].month == 4


@pytest.mark.parametrize(("item_count", "expected"), [(1, True), (4, False)])
def test_repeats_are_on_where_most_visits_are_returns(project, item_count, expected):
    rows = "".join(f"u,i{day.day % item_count},{day}\n" for day in DAYS)  # ten rows a day
    project.init({"events.csv": "user_id,item_id,timestamp\n" + rows})
    assert project.config.rules.repeats == expected
    uncommented = (
        project.path.read_text().replace("# [rules]", "[rules]").replace("# black", "black")
    )
    project.path.write_text(uncommented)
    assert load_config(project.directory).rules.blacklist


def test_hostile_names_stay_text(project):
    log = 'user,item,date,"order ""x"" status"\n' + "".join(
        f"u,a,{day},{('ok', chr(39) * 3 + ' cancelled')[index % 2]}\n"
        for index, day in enumerate(DAYS)
    )
    assert count_events(project.init({"x.csv": log})) == {"purchase": 30, "refund": 30}


def test_catalogue_snapshots_are_all_read(project):
    snapshots = {
        "items_9.csv": "id,name,city\na,Old,X\n",
        "items_10.csv": "id,name\na,New\n",
        "items_8.csv": "id,name,city\na,Older,X\n",
    }
    assert project.init({"events.csv": SIMPLE} | snapshots)["items"].rows() == [("a", "New")]


def test_lists_without_positions_are_in_the_order_of_their_rows(project):
    rows = "s,a,2024-01-01,0\nt,b,2024-01-01,1\ns,c,2024-01-01,1\n"
    tables = project.init({"impressions.csv": "search_id,hotel_id,time,clicked\n" + rows})
    assert tables["impressions"]["item_id", "position"].rows() == [("a", 1), ("c", 2), ("b", 1)]


def test_a_workbook_gives_a_table_for_each_sheet(project):
    project.data_directory.mkdir()
    with Workbook(project.data_directory / "export.xlsx") as workbook:
        bookings = pl.DataFrame({"Guest ID": ["u"], "Hotel ID": [7], "Date": [date(2024, 1, 1)]})
        bookings.write_excel(workbook, "Bookings")
        pl.DataFrame({"ID": [7], "Name": ["Inn"]}).write_excel(workbook, "Hotels")
    tables = project.init()
    assert tables["events"].drop("timestamp").rows() == [("u", "7", "purchase")]
    assert tables["items"].rows() == [("7", "Inn")]


def test_offers_that_link_to_no_items_are_the_items(project):
    files = {
        "orders.csv": "user,offer_id,date\nu,a,2024-01-01\n",
        "offers.csv": "id,title\na,Spa\n",
    }
    assert project.init(files)["items"].rows() == [("a", "Spa")]
