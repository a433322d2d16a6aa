"""travel.toml says what the user's columns mean, and its mistakes are named."""

from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers import read_candidates

LOG = """member,place,when,action,party,satisfaction,home,status
a,Old Pier,2024-01-01,1,couple,5,Oslo,ok
a,Tower,2024-02-01,2,alone,4,,ok
a,t o w e r,2024-03-01,2,alone,4,Bergen,ok
b,p,2024-03-02,1,alone,1,Oslo,ok
c,p,2024-03-03,1,alone,1,Oslo,test
"""
COLUMNS = {"user_id": "member", "item_id": "place", "timestamp": "when"}
EVENTS = {"csv": LOG, "columns": COLUMNS}
SIMPLE = "user_id,item_id,timestamp\nu,a,2024-01-01\n"


def test_columns_values_context_and_filter(inputs):
    events = EVENTS | {
        "columns": COLUMNS
        | {"event_type": "action", "city": {"constant": "Oslo"}, "group": {"sql": "UPPER(party)"}},
        "values": {"event_type": {"1": "view", "2": "purchase"}},
        "context": ["group"],
        "where": "status <> 'test'",
    }
    tables = inputs.read(events=events)
    assert tables["events"].drop("timestamp").row(0) == ("a", "Old Pier", "view", "Oslo", "COUPLE")
    assert tables["reading"].select("kept", "filtered").row(0) == (4, 1)


def test_a_file_with_standard_names_can_join_mapped_ones(inputs):
    inputs.write("a.csv", LOG)
    inputs.write("b.csv", "user_id,item_id,timestamp,event_type\nz,p,2024-03-04,view\n")
    events = inputs.read(events={"path": "*.csv", "columns": COLUMNS})["events"]
    assert events["event_type"].to_list() == [*["purchase"] * 5, "view"]


def test_items_may_be_named_by_alias(inputs):
    items = {
        "csv": "item_id,name,formerly\np,Pier,Old Pier|Tower\nt,Tower,\n",
        "aliases": ["name", "formerly"],
        "alias_separator": "|",
    }
    tables = inputs.read(events=EVENTS, items=items)
    assert tables["events"]["item_id"].to_list() == ["p", "t", "t", "p", "p"]
    assert tables["items"].columns == ["item_id", "name"]


def test_derived_users_get_a_row_for_each_change(inputs):
    users = inputs.read(
        events=EVENTS, users={"derive_from": "events", "columns": {"home_city": "home"}}
    )["users"]
    assert users.with_columns(pl.col("valid_from").dt.date()).rows()[:3] == [
        ("a", "Oslo", date(2024, 1, 1)),
        ("a", "Bergen", date(2024, 3, 1)),
        ("b", "Oslo", date(2024, 3, 2)),
    ]


def test_derived_items_are_as_first_seen(inputs):
    log = "user_id,item_id,timestamp,city,type\nu,a,2024-02-01,X,zoo\n"
    log += "u,a,2024-01-01,X,park\nu,b,never,X,zoo\n"
    tables = inputs.read(
        events=log, items={"derive_from": "events", "columns": {"category": "type"}}
    )
    assert tables["items"].rows() == [("a", "park")]
    assert tables["quarantine"]["table"].to_list() == ["events"]


def test_impressions_alone_give_events_and_items(inputs):
    impressions = """request_id,item_id,timestamp,position,clicked,purchased,score,paid
r1,a,2024-01-01,1,0,0,0.5,
r1,b,2024-01-01,2,1,1,0.4,99
"""
    tables = inputs.read(impressions={"csv": impressions, "ignore": ["pa*"]})
    assert tables["events"].drop("timestamp").rows() == [
        ("r1", "b", "purchase"),
        ("r1", "b", "view"),
    ]
    assert tables["items"]["item_id"].to_list() == ["a", "b"]
    assert tables["impressions"].columns[-2:] == ["purchased", "score"]


def test_an_order_may_name_a_deal_instead_of_an_item(inputs):
    tables = inputs.read(
        events="user_id,deal_id,timestamp\nu,d,2024-01-01\n", deals="deal_id,item_id\nd,a\nd,b\n"
    )
    assert tables["events"].select("item_id", "deal_id").rows() == [(None, "d")]
    assert tables["items"]["item_id"].to_list() == ["a", "b"]


def test_further_columns_are_numbers_only_if_all_are(inputs):
    items = """item_id,sold,zip,owner_id,pool,note,nothing,available_until
a,1.2万,0870,12,true,3,,9999-12-31
b,90,1234,13,false,wide,,
"""
    assert inputs.read(events=SIMPLE, items=items)["items"].row(0, named=True) == {
        "item_id": "a",
        "sold": 12_000,
        "zip": "0870",
        "owner_id": "12",
        "pool": 1,
        "note": "3",
    }


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"columns": COLUMNS | {"user_id": "membre"}}, "columns.user_id.*Did you mean 'member'"),
        ({"columns": COLUMNS | {"city": "hom"}}, "columns.city.*Did you mean 'home'"),
        ({"columns": COLUMNS | {"ratng": "satisfaction"}}, "columns.ratng.*Did you mean 'rating'"),
        ({"columns": COLUMNS | {"user_id": "?"}}, "columns are: member, place.*fill in: user_id ="),
        ({"columns": COLUMNS | {"price": {"sql": "1 +"}}}, "columns.price.*not a Polars SQL"),
        (
            {"columns": COLUMNS | {"price": {"sql": "CAST(party AS INT)"}}},
            "columns.price.*failed on.*TRY_CAST",
        ),
        ({"context": ["partie"]}, "context.*Did you mean 'party'"),
        ({"ignore": ["satisfation"]}, "ignore.*Did you mean 'satisfaction'"),
        ({"values": {"item": {"a": "b"}}}, "values.item.*Did you mean 'item_id'"),
        ({"where": "state = 'ok'"}, "where.*Did you mean 'status'"),
        ({"where": {"evnts*": "status = 'ok'"}}, "where.*no file matches 'evnts"),
        ({"where": "status"}, "where must be a condition"),
        ({"encoding": "utf-9"}, "encoding = 'utf-9'"),
        ({"date_format": "%H"}, "date_format"),
    ],
)
def test_a_mistake_names_the_key_and_the_near_one(inputs, mistake, message):
    with pytest.raises(TravelError, match=message):
        inputs.read(events=EVENTS | mistake)


def test_a_path_that_matches_nothing_is_named(inputs):
    with pytest.raises(TravelError, match=r"evnts\.csv does not exist"):
        inputs.read(events={"path": "evnts.csv"})
    with pytest.raises(TravelError, match="No file matches"):
        inputs.read(events={"path": "log/*.csv"})


def read_example(inputs, name):
    (project := inputs.root / "project").mkdir()
    text = (Path(__file__).parents[2] / "examples" / name).read_text(encoding="utf-8")
    return inputs.read_toml(text, project)


def test_the_fukui_example(inputs):
    areas = "id,市町名,親番号,エリア名,エリア説明文,通し番号,緯度,経度,旧エリア名\n"
    areas += "1,北町,7,港 エリア,海,1,36,136,浜 エリア\n"
    answers = "会員ID,年代,都道府県,回答日時,回答エリア,同行者,満足度\n"
    answers += "1,20代,滋賀県,2022-04-28 20:50:00,浜 エリア,友人,満足\n"
    inputs.write("fukui-kanko-survey/area.csv", areas)
    inputs.write("fukui-kanko-survey/monthly/202204.csv", answers)
    tables = read_example(inputs, "fukui.toml")
    assert tables["events"].drop("timestamp").rows() == [("1", "7", "purchase", "友人")]
    assert tables["users"].drop("valid_from").rows() == [("1", "滋賀県", 25)]


def test_the_tours_example(inputs):
    header = ",城市,价格,出游人数,评论数,详细出游人数,满意度,"
    header += "来回交通工具,行程天数,住宿类型,行程内交通时长,目的地,编号\n"
    inputs.write(
        "data/tours-gbk.csv",
        (header + "0,北京,999,1.5万,20人,1,90,火车, , , ,大理,a\n").encode("gbk"),
    )
    inputs.write("data/events.csv", SIMPLE)
    items = read_example(inputs, "tours.toml")["items"]
    assert items.select("city", "kind", "travellers", "reviews").rows() == [
        ("大理", "route", 15_000, 20)
    ]


def test_the_sights_example(inputs):
    names = [
        "城市",
        "名称",
        "星级",
        "评分",
        "价格",
        "销量",
        "省/市/区",
        "坐标",
        "简介",
        "是否免费",
        "具体地址",
    ]
    sight = ("南城", "a", "4 A", 4.5, "40", 9, "东省·南城·西区", "121.5,31.25", "湖", False, "一号")
    inputs.write("data/events.csv", SIMPLE)
    pl.DataFrame([sight], schema=names, orient="row").write_excel(
        inputs.root / "data/旅游景点.xlsx"
    )
    items = read_example(inputs, "sights.toml")["items"]
    assert items.select("star", "lat", "lon", "district", "free").rows() == [
        (4, 31.25, 121.5, "西区", 0)
    ]


ORDERS = """user_id,item_id,timestamp,status,quantity
a,p,2024-01-01,ok,1
b,p,2024-01-02,,2
c,p,2024-01-03,test,1
d,p,2024-01-04,cancelled,
a,p,2024-01-05,ok,-1
"""


@pytest.mark.parametrize(
    ("condition", "expected_users"),
    [
        ("status <> 'test'", "abda"),
        ("status NOT IN ('test', 'cancelled')", "aba"),
        ("status = 'ok'", "aa"),
        ("status IS NULL", "b"),
        ("CAST(quantity AS INT) > 0", "abcd"),
    ],
)
def test_where_drops_only_rows_that_fail_it(inputs, condition, expected_users):
    events = inputs.read(events={"csv": ORDERS, "where": condition})["events"]
    assert "".join(events["user_id"]) == expected_users


def test_where_refuses_a_file_that_lacks_its_column(inputs):
    inputs.write("orders.csv", ORDERS)
    inputs.write("renamed.csv", ORDERS.replace("status", "state").replace("2024-01", "2024-02"))
    with pytest.raises(TravelError, match=r"where.*renamed\.csv has no column 'status'"):
        inputs.read(events={"path": "*.csv", "where": "status <> 'test'"})
    where = {"orders*": "status <> 'test'", "renamed*": "state = 'ok'"}
    assert inputs.read(events={"path": "*.csv", "where": where})["events"].height == 6


def test_where_does_not_apply_to_the_served_log(inputs):
    inputs.write("orders.csv", ORDERS)
    inputs.write("served.csv", "user_id,item_id,timestamp,event_id,request_id\nz,p,2024-01-06,e,\n")
    events = inputs.read(events={"path": "*.csv", "where": "status = 'ok'"})["events"]
    assert "".join(events["user_id"]) == "aaz"


def test_refund_where_turns_orders_into_refunds(inputs):
    condition = "status = 'cancelled' OR TRY_CAST(quantity AS DOUBLE) < 0"
    events = inputs.read(events={"csv": ORDERS, "refund_where": condition})["events"]
    assert events["event_type"].to_list() == [*["purchase"] * 3, *["refund"] * 2]


@pytest.mark.parametrize(
    ("log_ids", "catalogue_ids", "expected_log_ids", "expected_catalogue_ids"),
    [
        (["870", "0870"], ["0870"], ["0870", "0870"], ["0870"]),
        (["0870"], ["870"], ["0870"], ["0870"]),
        (["0870", "870"], ["0870", "870"], ["0870", "870"], ["0870", "870"]),
        (["0870", "870"], ["870"], ["0870", "870"], ["0870", "870"]),
        (["870"], ["00870", "0870"], ["870"], ["00870", "0870", "870"]),
    ],
)
def test_lost_leading_zeros_are_restored_if_unambiguous(
    inputs, log_ids, catalogue_ids, expected_log_ids, expected_catalogue_ids
):
    log = "".join(f"u,{item},2024-01-0{day}\n" for day, item in enumerate(log_ids, 1))
    catalogue = "".join(f"{item},false\n" for item in catalogue_ids)
    tables = inputs.read(
        events="user_id,item_id,timestamp\n" + log, items="item_id,on_sale\n" + catalogue
    )
    assert tables["events"]["item_id"].to_list() == expected_log_ids
    assert tables["items"]["item_id"].to_list() == expected_catalogue_ids


SEARCHES = """search,timestamp,hotels,prices,chosen,country
s1,2024-01-01,a|b|a|c,10|20|10|30,b,7
s2,2024-01-02,,,,7
s3,2024-01-03,"[""c""|""d""]",5,c,8
"""
SEARCH_MAPPING = {
    "explode": ["hotels", "prices"],
    "categorical": ["country"],
    "columns": {
        "request_id": "search",
        "item_id": "hotels",
        "price": "prices",
        "clicked": {"sql": "hotels = chosen"},
    },
}


def test_list_cells_become_rows(inputs):
    impressions = inputs.read(impressions={"csv": SEARCHES} | SEARCH_MAPPING)["impressions"]
    assert impressions.select("item_id", "position", "clicked", "price", "country").rows() == [
        ("a", 1, False, 10, "7"),
        ("b", 2, True, 20, "7"),
        ("c", 4, False, 30, "7"),
        ("c", 1, True, None, "8"),
        ("d", 2, False, None, "8"),
    ]


LOGGED_LIST = pl.DataFrame(
    {
        "srch": "r",
        "prop": [7, 8],
        "rank": [1, 2],
        "usd": [10.0, 30.0],
        "site": 5,
        "deal": ["y", "n"],
    }
)
LOGGED_MAPPING = {
    "path": "lists.parquet",
    "categorical": ["site"],
    "ignore": ["paid"],
    "where": "usd > 0",
    "values": {"deal": {"y": 1, "n": 0}},
    "columns": {
        "request_id": "srch",
        "item_id": "prop",
        "position": "rank",
        "price": "usd",
        "clicked": "click",
        "relative_price": {"sql": "usd / AVG(usd) OVER (PARTITION BY srch)"},
    },
}


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize(
    "renames", [{}, {"srch": "request_id", "prop": "item_id", "rank": "position", "usd": "price"}]
)
def test_candidates_are_mapped_like_impressions(inputs, renames, as_csv):
    logged = LOGGED_LIST.with_columns(timestamp=pl.lit("2024-01-01"), click=1, paid=9)
    logged.write_parquet(inputs.root / "lists.parquet")
    expected = inputs.read(impressions=LOGGED_MAPPING)["impressions"].drop("timestamp", "clicked")
    source = logged.rename(renames)
    if as_csv:
        source = inputs.write("candidates.csv", source.write_csv())
    candidates = read_candidates(source, inputs.config.impressions, "UTC")
    assert expected["relative_price"].to_list() == [0.5, 1.5]
    assert_frame_equal(candidates, expected, check_column_order=False)


def test_a_bad_candidate_is_an_error():
    candidates = pl.DataFrame({"request_id": "r", "item_id": ["a", "b"], "price": ["1", "dear"]})
    with pytest.raises(TravelError, match="line 2, column price: 'dear' is not a number"):
        read_candidates(candidates, None, "UTC", {"price": pl.Float64()})


def test_a_derived_item_does_not_reveal_that_it_will_be_clicked(inputs):
    tables = inputs.read(
        events="user_id,item_id,timestamp,city,type\nu,a,2024-01-02,Oslo,zoo\n",
        impressions="request_id,item_id,timestamp,position,city\n"
        "r,a,2024-01-01,1,Oslo\nr,b,2024-01-01,2,Oslo\n",
        items={"derive_from": "events", "columns": {"city": "city", "category": "type"}},
    )
    assert tables["items"].rows() == [("a", "Oslo"), ("b", "Oslo")]
    assert tables["findings"].is_empty()
    assert tables["unlisted_items"].is_empty()


def test_items_that_the_catalogue_lacks_are_reported(inputs):
    tables = inputs.read(events=SIMPLE, items="item_id\nb\n")
    assert tables["items"]["item_id"].to_list() == ["a", "b"]
    assert tables["unlisted_items"]["item_id"].to_list() == ["a"]


def test_the_trivago_example(inputs):
    inputs.write(
        "trivago/train.csv",
        """user_id,session_id,timestamp,step,action_type,reference,platform,city,device,\
current_filters,impressions,prices
u,s,1541000000,1,search for poi,Old Town,NO,"Oslo, Norway",mobile,,,
u,s,1541000010,2,interaction item image,12,NO,"Oslo, Norway",mobile,,,
u,s,1541000020,3,clickout item,12,NO,"Oslo, Norway",mobile,,11|12,80|95
""",
    )
    tables = read_example(inputs, "trivago.toml")
    assert tables["events"]["item_id", "event_type"].rows() == [("12", "view"), ("12", "purchase")]
    impressions = tables["impressions"]["item_id", "position", "purchased", "price", "session_id"]
    assert impressions.rows() == [("11", 1, False, 80, "s"), ("12", 2, True, 95, "s")]


def test_order_lines_take_the_columns_of_their_orders(inputs):
    orders = inputs.write("orders.csv", "id,user_id,timestamp\n1,u,2024-01-01\n2,v,2024-01-02\n")
    lines = "order,item_id\n2,a\n1,a\n1,b\n3,c\n"
    join = {"path": "orders.csv", "on": "order", "key": "id"}
    tables = inputs.read(events={"csv": lines, "join": join})
    assert tables["events"]["user_id", "item_id"].rows() == [("u", "a"), ("u", "b"), ("v", "a")]
    assert tables["quarantine"]["line"].to_list() == [5]
    assert orders in inputs.config.list_files(inputs.root)
    with pytest.raises(TravelError, match=r"events\.join.*no column 'order'"):
        inputs.read(events={"csv": lines, "join": {"path": "orders.csv", "on": "order"}})
