"""Infer ids from values: which columns identify the user and the item, and which list them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from travel_dagster.errors import TravelError
from travel_dagster.ingest.inference.draft import format_names
from travel_dagster.ingest.inference.names import (
    ATTRIBUTE_WORDS,
    CONTEXT_WORDS,
    EVENT_TYPE_WORDS,
    ID_WORDS,
    ORDER_ID_WORDS,
    ROLE_WORDS,
    has_id_suffix,
    has_token,
    rank_name,
    split_words,
    tokenize,
)
from travel_dagster.ingest.inference.profiles import (
    MIN_EVIDENCE_ROWS,
    Column,
    Profile,
    compute_share,
)
from travel_dagster.ingest.inference.roles import Roles, match_columns
from travel_dagster.ingest.readers.cells import AmbiguousError, to_ids
from travel_dagster.ingest.readers.linking import normalize_alias
from travel_dagster.ingest.readers.times import to_times
from travel_dagster.ingest.readers.words import normalize_name

LISTINGS = {"item_id": "items", "user_id": "users"}
# Words that make a column a measurement, a description or the id of something else.
_NON_KEY_TOKENS = split_words(
    "count counts cnt total num quantity qty amount price value revenue score rating ratings age "
    "days nights duration distance length time date year month week day step rank position index "
    "type status category class segment country continent region state nationality language "
    "gender currency text title address tags filters version browser os source medium campaign "
    "order invoice booking transaction review event row session trip utrip affiliate agent site "
    "cost billing shipping host previous postal zip 数量 金额 状态 类型"
)
_ORDER_WORDS = [*ORDER_ID_WORDS, *split_words("order invoice transaction basket receipt")]
_MIN_OVERLAP = 0.5
_MIN_UNIQUE_SHARE = 0.7
_MAX_SERIAL_DIGITS = 5
_MIN_BURST_RATIO = 3


@dataclass(frozen=True)
class Link:
    """The column `key` of `profile` lists the ids that a column of the log refers to."""

    profile: Profile
    key: Column
    overlap: float
    """The share of the log's sampled rows whose id is listed."""


def infer_log_keys(log: Roles, others: Sequence[Profile]) -> None:
    """Assign `user_id` and `item_id` where no name did, or record a question about them."""
    if not log.profile.has_header:
        _infer_by_position(log, others)
    _prefer_user_id(log)
    _confirm_item(log)
    _prefer_listed_item(log, others)
    deal = log.columns.get("deal_id")
    if deal and "item_id" not in log.columns and not any(map(_links_deals, others)):
        log.assign("item_id", deal, "no table links the deals to other items")
    has_user = {"user_id", "anonymous_id", "session_id"} & {*log.columns, *log.answered}
    for role in ("item_id", "user_id"):
        is_known = has_user if role == "user_id" else log.columns.keys() & {role, "deal_id"}
        if not is_known:
            _infer_from_listings(log, role, others)
    needs_user = not has_user and "user_id" not in log.columns and log.table == "events"
    if needs_user:
        users = list(
            filter(_is_named_after_user, filter(_is_named_as_id, _list_key_candidates(log)))
        )
        if len(users) == 1:
            log.assign("user_id", users[0], "the only id that is named after the user")
            needs_user = False
    if not log.columns.keys() & {"item_id", "deal_id"}:
        _infer_item(log, needs_user=needs_user)
    needs_user &= "user_id" not in log.columns
    if needs_user and (candidates := _list_user_candidates(log)):
        log.ask("user_id", candidates, optional=True)


def _list_user_candidates(log: Roles) -> list[Column]:
    """Return what may identify the user: an object as text, any key, or the order of a row."""
    named = log.profile.find_columns(ROLE_WORDS["events"]["user_id"], log.used_names)
    objects = [column for column in named if column.match_share(r"^\{") >= 0.5]
    item = log.columns.get("item_id") or log.columns["deal_id"]
    # With `end_station_id` as the item, `start_station_id` is another item and no user.
    item_words = [word for word in tokenize(item.name)[1:] if not has_id_suffix(word)]
    keys = [
        column
        for column in _list_key_candidates(log)
        if not has_token(column.name, item_words)
        and rank_name(column.name, ROLE_WORDS["events"]["item_id"]) is None
    ]
    orders = filter(_has_key_values, log.profile.find_columns(_ORDER_WORDS, log.used_names))
    return list(dict.fromkeys([*objects, *keys, *orders]))


def _is_named_as_id(column: Column) -> bool:
    return has_id_suffix(column.name) or normalize_name(column.name).endswith("id")


def _is_named_after_user(column: Column) -> bool:
    return has_token(column.name, ROLE_WORDS["events"]["user_id"])


def _links_deals(profile: Profile) -> bool:
    return match_columns(profile, ROLE_WORDS["deals"], ()).keys() >= {"deal_id", "item_id"}


def _list_key_candidates(log: Roles) -> list[Column]:
    described_words = [*EVENT_TYPE_WORDS, *CONTEXT_WORDS, *ATTRIBUTE_WORDS["users"]["home_city"]]
    return [
        column
        for column in log.unused_columns
        if not has_token(column.name, _NON_KEY_TOKENS)
        and rank_name(column.name, described_words) is None
        and _has_key_values(column)
    ]


def _has_key_values(column: Column) -> bool:
    """Return whether the values are short, discrete, mostly present and sometimes repeated."""
    if not _is_discrete(column) or column.null_share > 0.7 or column.match_share("^.{0,80}$") < 0.9:
        return False
    row_count = len(column.non_null)
    min_count = 6 if row_count >= 5 * MIN_EVIDENCE_ROWS else 3
    return row_count < MIN_EVIDENCE_ROWS or min_count <= column.distinct_count < row_count


def _is_discrete(column: Column) -> bool:
    """Return False for fractions, dates and JSON."""
    return column.match_share(r"^-?\d{1,7}\.\d*[1-9]\d*$|^[\[{]") < 0.1 and not column.is_date


def _infer_item(log: Roles, *, needs_user: bool) -> None:
    """Take the only column that can be the item. With a user to find too, ask for the user."""
    candidates = [c for c in _list_key_candidates(log) if not _is_named_after_user(c)]
    candidates = [column for column in candidates if not has_token(column.name, ["origin"])]
    # A number that is not named as an id is more likely a measurement.
    likely = [column for column in candidates if _is_named_as_id(column) or not column.is_numeric]
    cities = [log.columns["city"]] if "city" in log.columns else []
    if cities and (not likely or has_token(cities[0].name, ["id", "destination", "dest"])):
        likely += cities  # a log of trips, whose items are destinations
    if not needs_user:
        likely = [c for c in likely if c.match_share("^https?://") < 0.5] or likely
        ids = list(filter(_is_named_as_id, likely))
        likely = ids + [c for c in likely if c not in ids and not any(map(c.is_determined_by, ids))]
    is_certain = "user_id" in log.answered or len(log.unused_columns) == 1
    # `room_number` may be the item, but so may `room_type`.
    is_certain |= any(not c.is_numeric or normalize_name(c.name).endswith("id") for c in likely)
    likely = likely or candidates
    if needs_user and len(likely) == 2:
        log.ask("user_id", likely)
        log.ask("item_id", likely[::-1])
    elif len(likely) == 1 and is_certain:
        log.assign("item_id", likely[0], "the only column whose values can identify an item")
    elif choices := list(dict.fromkeys([*likely, *cities, *candidates, *log.unused_columns])):
        log.ask("item_id", choices)
    else:
        raise TravelError(
            f"{log.profile} has no column for the item, so there is nothing to recommend. "
            f"Its columns are: {format_names(log.profile.columns)}."
        )


def _prefer_user_id(log: Roles) -> None:
    """Replace a user's name by an id, such as `user/userId`, that tells more users apart."""
    user = log.columns.get("user_id")
    if not user or "user_id" in log.answered or _is_named_as_id(user):
        return
    for column in log.profile.find_columns(ROLE_WORDS["events"]["user_id"], log.used_names):
        is_same_entity = tokenize(column.name)[:1] == tokenize(user.name)[:1]
        if is_same_entity and has_id_suffix(column.name) and user.is_determined_by(column):
            log.assign("user_id", column, f"several users may share a {user.name}")
            return


def _confirm_item(log: Roles) -> None:
    """Ask if the item was matched by a bare noun, such as `airline`, and has a rival.

    A rival is a finer column that could be the item too, or `name` in a log named after its items.
    """
    item = log.columns.get("item_id")
    if not item or "item_id" in log.answered or _is_named_as_id(item) or log.reasons.get("item_id"):
        return
    rivals = [
        column
        for column in log.profile.find_columns([*ROLE_WORDS["events"]["item_id"], "destination"])
        if column.distinct_count > item.distinct_count and not column.is_determined_by(item)
    ]
    if log.profile.table_by_name == "items":
        rivals += log.profile.find_columns(["name"], log.used_names)
    if rivals := [column for column in dict.fromkeys(rivals) if _has_key_values(column)]:
        log.ask("item_id", [*rivals, item])


def _prefer_listed_item(log: Roles, others: Sequence[Profile]) -> None:
    """Of two ids, such as a variant's and its product's, take the one that the catalogue lists."""
    if "item_id" not in log.columns or "item_id" in log.answered:
        return
    for profile in others:
        namesakes = {c.name: c for c in log.unused_columns if c.name in profile.columns}
        link = find_link(log.columns["item_id"], "item_id", profile) if namesakes else None
        if link and link.key.name in namesakes:
            namesake_link = find_link(namesakes[link.key.name], "item_id", profile)
            if namesake_link and namesake_link.overlap > link.overlap:
                log.assign("item_id", namesakes[link.key.name], f"it is the key of {profile}")


def _infer_by_position(log: Roles, others: Sequence[Profile]) -> None:
    """Without a header, only the values can tell the user from the item. Otherwise, ask."""
    _find_coordinates(log)

    def list_candidates() -> list[Column]:
        return list(filter(_is_headerless_key, log.unused_columns))

    def list_open_roles() -> list[str]:
        return [
            role for role in ("user_id", "item_id") if role not in {*log.columns, *log.answered}
        ]

    if "item_id" not in log.columns and "lat" in log.columns and len(list_candidates()) > 1:
        for column in list(filter(log.columns["lat"].is_determined_by, list_candidates()))[:1]:
            log.assign("item_id", column, "each of its values has one latitude")
    for role in list_open_roles():
        _infer_from_listings(log, role, others)
    candidates = list_candidates()
    if len(list_open_roles()) == 2 and len(candidates) > 1:
        if log.time and _is_user_before_item(log.time.columns[0], *candidates[:2]):
            log.assign("user_id", candidates[0], "its events come in bursts, as a visitor's do")
        else:
            log.ask("user_id", candidates)
            log.ask("item_id", [*candidates[1:], candidates[0]])
    for role in list_open_roles():
        for column in list_candidates()[:1]:
            log.assign(role, column, "the first of the other columns of ids")
    may_have_ratings = log.profile.event_by_name in (None, "review")  # an order has a quantity
    for column in log.unused_columns:
        if may_have_ratings and "rating" not in log.columns and _is_star_scale(column):
            log.assign("rating", column, "its values are 1 to 5")


def _is_user_before_item(time: Column, first: Column, second: Column) -> bool:
    """Return whether the ids of `first` are far burstier than `second`'s, and no more skewed.

    Burstiness alone could also mean short-lived items, but their popularity is heavy-tailed.
    """
    try:
        seconds = to_times(time.values, "UTC").dt.epoch("s")
    except AmbiguousError:
        return False

    def compute_statistics(ids: Column) -> tuple[float, float]:
        rows = pl.DataFrame({"id": ids.values, "time": seconds}).drop_nulls().sort("time")
        # The time that an id's events would span at their median gap.
        gaps = rows.select(pl.col("time").diff().over("id") * pl.len().over("id")).drop_nulls()
        counts = rows["id"].unique_counts().to_numpy()
        if gaps.height < MIN_EVIDENCE_ROWS:
            return math.nan, math.nan
        return gaps.select(pl.median("time")).item(), counts.max() / counts.mean()

    (first_span, first_skew), (second_span, second_skew) = map(compute_statistics, (first, second))
    return _MIN_BURST_RATIO * first_span < second_span and first_skew <= second_skew


def _is_headerless_key(column: Column) -> bool:
    is_row_id = MIN_EVIDENCE_ROWS <= column.distinct_count == len(column.values)
    is_excluded = is_row_id or _is_star_scale(column) or column.null_share >= 0.5
    return _is_discrete(column) and not is_excluded


def _is_star_scale(column: Column) -> bool:
    is_in_range = compute_share(column.numbers.is_between(0.5, 5)) == 1
    return is_in_range and column.numbers.max() == 5 and column.distinct_count <= 10


def _find_coordinates(log: Roles) -> None:
    degrees = [
        column
        for column in log.unused_columns
        if column.match_share(r"^-?\d{1,3}\.\d{3,}$") >= 0.8
        and compute_share(column.numbers.abs() <= 180) >= 0.99
    ]
    if len(degrees) == 2 and "lat" not in log.columns:
        degrees.sort(key=lambda column: compute_share(column.numbers.abs() > 90) > 0.01)
        log.assign("lat", degrees[0], "its values are degrees")
        log.assign("lon", degrees[1], "its values are degrees")


def _infer_from_listings(log: Roles, role: str, others: Sequence[Profile]) -> None:
    """Assign `role` to the one column whose values another source lists."""
    listings = [
        profile
        for profile in others
        if (profile.table_by_name or "items") == LISTINGS[role]  # few exports list their users
    ]
    matches = [
        (column, link)
        for column in _list_key_candidates(log)
        for profile in listings
        if (link := find_link(column, role, profile)) and link.overlap >= _MIN_OVERLAP
    ]
    if len({column.name for column, _ in matches}) == 1:
        column, link = matches[0]
        log.assign(role, column, f"its values are those of {link.key.name} in {link.profile}")


def find_link(reference: Column, role: str, profile: Profile) -> Link | None:
    """Return the column of `profile` that lists the ids in the log's column `reference`.

    Serial numbers overlap by chance, so they also need a matching name.
    """
    is_serial = reference.match_share(rf"^\d{{1,{_MAX_SERIAL_DIGITS}}}$") >= 0.9
    min_unique_share = _MIN_UNIQUE_SHARE / len(profile.sources)  # each may be a full snapshot
    links = []
    for key in profile.columns.values():
        is_named = _is_named_alike(reference, role, profile, key)
        is_unique = key.distinct_count >= min_unique_share * len(key.values)
        if not is_unique or not (is_named or (not is_serial and _can_match(reference, key))):
            continue
        ids = profile.read_columns(key.name).to_series()
        overlap = compute_overlap(reference.non_null, ids)
        is_unique = ids.n_unique() >= min_unique_share * len(ids)
        if is_unique and (overlap >= _MIN_OVERLAP or (is_named and overlap > 0)):
            links.append((round(overlap, 1), is_named, Link(profile, key, overlap)))
    return max(links, key=lambda link: link[:2])[2] if links else None


def _is_named_alike(reference: Column, role: str, profile: Profile, key: Column) -> bool:
    if not profile.has_header:
        return key is next(iter(profile.columns.values()))
    if normalize_name(key.name) in ID_WORDS:
        entity = "".join(tokenize(reference.name)[:1])
        is_named_for_entity = any(
            entity[:-1] in normalize_name(label) for label in profile.labels[:1]
        )
        return profile.table_by_name == LISTINGS[role] or (len(entity) > 2 and is_named_for_entity)
    is_synonym = rank_name(key.name, ROLE_WORDS[LISTINGS[role]][role]) is not None
    return is_synonym or normalize_name(key.name) == normalize_name(reference.name)


def _can_match(reference: Column, key: Column) -> bool:
    """A test on the samples, which saves reading every column of a large catalogue."""
    return compute_overlap(reference.non_null, key.non_null) > 0


def compute_overlap(references: pl.Series, keys: pl.Series) -> float:
    """Return the share of `references` that are among `keys`, as ids or as aliases."""

    def normalize(ids: pl.Series) -> pl.Series:
        unpadded = to_ids(ids).str.replace(r"^0+(\d+)$", "$1")
        return pl.select(normalize_alias(pl.lit(unpadded))).to_series()

    return compute_share(normalize(references).is_in(normalize(keys.unique()).implode()))
