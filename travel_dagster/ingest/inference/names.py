"""The names that exports use for tables and columns, in English, Chinese and Japanese."""

import re
from collections.abc import Sequence
from functools import cache

from travel_dagster.dataset.schema import COLUMNS, INPUT_TABLES, SCHEMAS
from travel_dagster.ingest.readers.words import build_synonyms, normalize_name

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_]+")
_NEUTRAL_PREFIXES = {"properties", "params", "payload", "data", "ecommerce", "items", "se", "ti"}
_NEUTRAL_PREFIXES |= {
    "lineitem",
    "products",
    "review",
    "reviews",
    "srch",
    "search",
    "dim",
    "fk",
    "events",
}
_NEUTRAL_SUFFIXES = {"utc", "local", "ms", "usd", "eur", "gbp", "cny", "hash", "hashed"}
_NEUTRAL_SUFFIXES |= {"bool", "flag", "flg", "ind", "indicator", "yn"}
_ID_SUFFIXES = "id uuid key no number code ref hash sku cluster 编号 編號 编码 号 番号"
_ID = "id uuid code 编号 編號"
_NAME_SUFFIXES = "name title 名称 名"


def split_words(text: str) -> list[str]:
    return [normalize_name(word) for word in text.split()]


@cache
def tokenize(name: str) -> tuple[str, ...]:
    """Return the lower-case words of `name`, which may be in snake case or camel case."""
    return tuple(map(normalize_name, _TOKEN.findall(name)))


def has_token(name: str, words: Sequence[str]) -> bool:
    """Return whether `name` contains one of `words`. Chinese and Japanese have no word breaks."""
    tokens, text = tokenize(name), normalize_name(name)
    return any(word in (tokens if word.isascii() else text) or word == text for word in words)


def has_id_suffix(name: str) -> bool:
    last_token = "".join(tokenize(name)[-1:])
    return any(
        last_token == suffix or (not suffix.isascii() and last_token.endswith(suffix))
        for suffix in _ID_SUFFIXES.split()
    )


def rank_name(name: str, words: Sequence[str]) -> int | None:
    """Return the priority, lowest first, with which `name` matches one of `words`, or None.

    After the whole name come the name without a neutral affix (`properties.price_usd`) and the
    end of an id's name (`external_user_id`).
    """
    tokens = list(tokenize(name))
    if tokens[:1] == ["id"]:  # id_hotel
        tokens.reverse()
    id_ending = tokens[-2:] if has_id_suffix(name) else []
    while len(tokens) > 1 and tokens[0] in _NEUTRAL_PREFIXES:
        tokens.pop(0)
    while len(tokens) > 1 and tokens[-1] in _NEUTRAL_SUFFIXES:
        tokens.pop()
    for index, variant in enumerate([normalize_name(name), "".join(tokens), "".join(id_ending)]):
        if variant in words:
            return index * len(words) + words.index(variant)
    return None


def combine_words(stems: str, suffixes: str) -> str:
    """Return each of the space-separated `stems` joined with each of `suffixes`."""
    return " ".join(stem + suffix for suffix in suffixes.split() for stem in stems.split())


def _list_id_names(entities: str) -> str:
    return f"{combine_words(entities, _ID_SUFFIXES)} {entities}"


def _build_role_words(**synonyms: str) -> dict[str, list[str]]:
    return {role: split_words(f"{role} {words}") for role, words in synonyms.items()}


TABLE_WORDS = build_synonyms(
    events="event interactions inter behavior behaviors behaviour actions activity log logs "
    "history 行为 事件 日志 用户行为 行为日志",
    items="item products catalog catalogue pois places sights attractions hotels listings tours "
    "spots properties venues business businesses restaurants accommodations "
    "商品 产品 景点 酒店",
    users="user customers members travellers travelers guests 用户 会员 客户 游客",
    deals="deal tickets offers packages 团购 门票 套餐",
    impressions="impression exposures 曝光 展示",
    weather="天气",
    availability="calendar calendars inventory 库存 房态",
) | {name: name for name in INPUT_TABLES if not SCHEMAS[name].has_named_parts}

_USER_ENTITIES = (
    "user customer member reviewer visitor guest traveller traveler tourist booker buyer client "
    "account cust author person passenger profile cliente usuario kunde "
    "用户 用戶 会员 會員 会員 客户 顧客 游客 买家"
)
_ITEM_ENTITIES = (
    "item product prod poi hotel property prop listing accommodation attraction sight spot "
    "place venue business restaurant tour route activity experience offering package airline "
    "goods stock article "
    "商品 产品 產品 物品 景点 景點 景区 酒店 线路 商家 施設"
)
PERSON_ID_WORDS = split_words(combine_words(_USER_ENTITIES, "unique_id"))
"""Names of the id of a person, in an export whose `customer_id` is new for each order."""
_USER = (
    f"{' '.join(PERSON_ID_WORDS)} uid {_list_id_names(_USER_ENTITIES)} "
    f"{combine_words(_USER_ENTITIES, 'email name')} email"
)
_ITEM_NAME = combine_words(_ITEM_ENTITIES, _NAME_SUFFIXES)
_ITEM_ID = f"iid {combine_words(_ITEM_ENTITIES, _ID_SUFFIXES)} sku_id sku asin"
_ITEM = f"{_ITEM_ID} {_ITEM_NAME} {_ITEM_ENTITIES}"
_SESSION = "session session_key session_uuid user_session domain_sessionid visit_id 会话id"
_TIME = (
    "event_time event_timestamp datetime time ts derived_tstamp collector_tstamp created_at "
    "create_time occurred_at order_time booked_at booking_time purchased_at visited_at visit_time "
    "event_date order_date booking_date purchase_date invoice_date review_date visit_date "
    "时间 時間 时间戳 行为时间 操作时间 事件时间 发生时间 下单时间 订单时间 购买时间 访问时间 "
    "浏览时间 创建时间 日時 date dt day 日期"
)
_CITY = "city_name city_id destination dest destination_id 城市 城市名称 所在城市 目的地"
_CATEGORY = (
    "category_name categories item_category product_category venue_category category_code "
    "category_id genres theme product_type_name 类别 類別 分类 类目 品类"
)
_HOME = (
    "hometown residence resident_city user_city origin_city "
    "常住地 常住城市 居住地 居住城市 家乡 用户城市"
)
_PRICE = "unit_price sales_price sale_price selling_price prices fare 价格 價格 単価 单价 售价 票价"
_ON_SALE = "is_on_sale active is_active is_open 在售 是否在售 上架 是否上架"
_DEAL = _list_id_names("deal offer 团购 团单 套餐")
_COORDINATES = {"lat": "latitude 纬度 緯度", "lon": "longitude lng long 经度 經度 経度"}
_CLICKED = "click clicks clk is_click is_clicked was_clicked label 点击 是否点击"
_PURCHASED = (
    "purchase booked booking is_booking is_booked is_purchase is_purchased ordered is_order "
    "bought converted conversion 购买 下单 是否购买 是否下单"
)
_VALID_FROM = (
    "dbt_valid_from effective_from as_of as_of_date snapshot_date snapshot_at computed_at "
    "updated_at scraped_at 生效时间"
)
_COUNT_PREFIXES, _COUNT_SUFFIXES = "no no_of num num_of number_of nb n total", "cnt count"


def list_count_names(nouns: str) -> str:
    """Return the names of a number of the space-separated `nouns`: `no_of_adults`, `adults_cnt`."""
    prefixed = combine_words(_COUNT_PREFIXES, nouns)
    return f"{nouns} {combine_words(nouns, _COUNT_SUFFIXES)} {prefixed}"


_STAY = {
    "check_in": "check_in_date ci arrival arrival_date date_in stay_start 入住日期 入住时间",
    "check_out": "check_out_date co departure departure_date date_out stay_end 离店日期 退房日期",
    "guests": f"{list_count_names('guests persons people travellers travelers')} guest_count "
    "party_size pax 入住人数 人数",
}

ROLE_WORDS = {name: _build_role_words(**dict.fromkeys(COLUMNS[name], "")) for name in INPUT_TABLES}
"""For each table and standard column, its names in order of priority."""
ROLE_WORDS |= {
    "events": _build_role_words(
        user_id=_USER,
        anonymous_id="user_pseudo_id domain_userid anon_id cookie_id client_id visitor_id "
        "full_visitor_id device_id distinct_id network_userid",
        session_id=_SESSION,
        item_id=_ITEM,
        city=f"browse_city 浏览城市 {_CITY}",
        dwell_seconds="dwell dwell_time stay_seconds 停留时长 停留时间 浏览时长",
        deal_id=_DEAL,
        price=f"{_PRICE} amount revenue total_price total_amount grand_total booking_value "
        "金额 订单金额",
        rating="ratings stars overall ratings_overall overall_rating user_rating "
        "review_rating reviewer_score review_score "
        f"{combine_words(_ITEM_ENTITIES, 'ratings')} 评分 評分 打分",
        query="keyword keywords search_term search_query 搜索词 关键词 关键字",
        review_text="review comment comments review_body text 评论 评论内容 评价内容",
        **_COORDINATES,
        **_STAY,
    ),
    "items": _build_role_words(
        item_id=f"{_ITEM_ID} {_ID} {_ITEM_ENTITIES}",
        name=f"{_ITEM_NAME} title 名称 名稱 标题 名字 {_ITEM_ENTITIES}",
        category=f"{_CATEGORY} type property_type 类型",
        city=_CITY,
        price=_PRICE,
        star="stars star_rating hotel_class 星级 星級",
        description="desc detail_desc summary introduction intro 描述 简介 簡介 介绍",
        kind="",
        on_sale=_ON_SALE,
        available_from="listed_at launch_date 上架时间 上线时间",
        available_until="delisted_at 下架时间 下线时间",
        capacity="accommodates max_guests maximum_guests max_occupancy person_capacity sleeps "
        "可住人数",
        **_COORDINATES,
    ),
    "users": _build_role_words(
        user_id=f"{combine_words(_USER_ENTITIES, _ID_SUFFIXES)} {_ID} {_USER}",
        home_city=f"{_HOME} city 城市 所在城市",
        age="年龄 年齡 年齢",
        valid_from="生效时间",
    ),
    "deals": _build_role_words(
        deal_id=f"{_DEAL} ticket_id id",
        item_id=_ITEM,
        title="deal_title name 标题 名称",
        ticket_type="票种 门票类型",
        price=_PRICE,
        on_sale=_ON_SALE,
        valid_days="可用日期 适用星期",
    ),
    "impressions": _build_role_words(
        request_id="search_id srch_id query_id list_id req_id slate_id 请求id 请求编号 搜索id",
        item_id=_ITEM,
        position="rank pos slot display_position 位置 排名 位次",
        incoming_position="",
        user_id=_USER,
        session_id=_SESSION,
        city=_CITY,
        clicked=_CLICKED,
        purchased=_PURCHASED,
        strategy="algorithm 策略",
        randomized="randomised random is_random 随机 是否随机",
        price=_PRICE,
        **_STAY,
    ),
    "weather": _build_role_words(city=_CITY, date="day dt 日期"),
    "availability": _build_role_words(
        item_id=_ITEM,
        date="stay_date night day dt 日期",
        available="is_available availability units rooms_available available_rooms rooms_left "
        "stock 库存 可订",
        price=f"{_PRICE} nightly_price nightly_rate rate",
        valid_from=_VALID_FROM,
    ),
    "features": _build_role_words(user_id=_USER, item_id=_ITEM_ID, valid_from=_VALID_FROM),
}

ATTRIBUTE_WORDS = {
    "items": {
        "name": split_words(_ITEM_NAME),
        **_build_role_words(category=_CATEGORY, star="star_rating 星级 星級"),
    },
    "users": _build_role_words(home_city=_HOME, age="年龄 年齡 年齢"),
}
"""Columns of a log that can only describe the item or the user."""

TIME_WORDS = split_words(f"timestamp 曝光时间 {_TIME}")
EVENT_TYPE_WORDS = split_words(
    "event_type event event_name action action_type behavior behavior_type behaviour "
    "behaviour_type interaction interaction_type 行为 行為 行为类型 事件 事件类型 操作 "
    "操作类型 动作"
)
ORDER_ID_WORDS = split_words(
    combine_words("order invoice booking reservation transaction 订单", _ID_SUFFIXES)
)
CONTEXT_WORDS = split_words(
    "companions channel device device_class device_type device_category platform is_mobile "
    "adults adults_cnt adults_count children children_cnt children_count trip_type "
    "同行者 同行人 渠道 设备"
)
ID_WORDS = split_words(_ID)
KNOWN_NAMES = {
    *TIME_WORDS,
    *EVENT_TYPE_WORDS,
    *(word for roles in ROLE_WORDS.values() for words in roles.values() for word in words),
}
"""The names by which a header is told from a title or a row of data."""
