"""Find the column, or the combination of columns, that holds the time of a log's rows."""

from dataclasses import dataclass
from datetime import datetime

from travel_dagster.ingest.inference.names import TIME_WORDS, has_token, split_words, tokenize
from travel_dagster.ingest.inference.profiles import Column, Profile, compute_share
from travel_dagster.ingest.inference.sql import format_concatenation, quote_name

_TIME_TOKENS = split_words("time timestamp tstamp ts date datetime at epoch 时间 日期 日時")
_STAY_TOKENS = split_words("checkin check ci arrival arrive departure start stay travel 入住 出行")
_UNRELATED_TOKENS = split_words(
    "checkout out co end until birth dob updated modified scraped since joined signup registered "
    "stop stopped ended finish finished "
    "cancelled canceled cancellation refunded status etl load loaded first last 退房 生日"
)
_DATE_PARTS = {"year": (1971, 2100), "month": (1, 12), "day": (1, 31)}
_CLOCK_PATTERN = r"^\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?$"
_MONTH_PATTERN = "(?i)^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*$"
_PLAUSIBLE_EPOCH_YEARS = (1995, 2040)


@dataclass(frozen=True)
class TimeSource:
    columns: tuple[Column, ...]
    sql: str | None = None
    """The expression that combines several `columns`."""

    @property
    def setting(self) -> str | dict[str, str]:
        return {"sql": self.sql} if self.sql else self.columns[0].name

    @property
    def is_stay_date(self) -> bool:
        """Whether the log is dated by the stay, for want of the time of the booking."""
        return has_token(self.columns[0].name, _STAY_TOKENS)

    @property
    def has_offset(self) -> bool:
        """Whether the values are instants, whose reading does not depend on the time zone."""
        if self.sql:
            return False
        column = self.columns[0]
        return column.times.dt.epoch().equals(column.parse_times("Asia/Tokyo").dt.epoch())


def find_time_source(profile: Profile) -> TimeSource | None:
    """Prefer a known name, then any date, then separate parts, and last the date of the stay."""
    named = [column for column in profile.find_columns(TIME_WORDS) if _parses_as_time(column)]
    if named:
        return _add_clock(profile, named[0])
    dates = [column for column in profile.columns.values() if _is_time(column, profile.has_header)]
    dates = [column for column in dates if not has_token(column.name, _UNRELATED_TOKENS)]
    # A booking precedes whatever else its row dates.
    dates.sort(key=lambda column: (column.null_share > 0.5, column.times.dt.epoch().median()))
    event_dates = [column for column in dates if not has_token(column.name, _STAY_TOKENS)]
    if event_dates:
        return _add_clock(profile, event_dates[0])
    if parts := _combine_date_parts(profile):
        return parts
    # Reading reports the values of a time that it cannot parse, and the setting that helps.
    dates += [
        c
        for c in profile.find_columns(TIME_WORDS)
        if c.name == "timestamp" or c.match_share(r"\d.*\d{4}|\d{4}.*\d") >= 0.9
    ]
    return _add_clock(profile, dates[0]) if dates else None


def _parses_as_time(column: Column) -> bool:
    return compute_share(column.times.is_not_null()) >= 0.5


def _is_time(column: Column, has_header: bool) -> bool:
    if column.is_date:
        return True
    if has_header:
        return has_token(column.name, _TIME_TOKENS) and _parses_as_time(column)
    is_plausible = column.times.dt.year().is_between(*_PLAUSIBLE_EPOCH_YEARS)
    return column.match_share(r"^\d{8}") == 1 and compute_share(is_plausible) >= 0.99


def _add_clock(profile: Profile, date: Column) -> TimeSource:
    """Append the time of day to `date` if another column holds it."""

    def get_subject(column: Column) -> set[str]:
        return set(tokenize(column.name)) - {*_TIME_TOKENS, "day", "clock", "hour", "of"}

    clocks = [
        column for column in profile.columns.values() if column.match_share(_CLOCK_PATTERN) >= 0.9
    ]
    matches = [clock for clock in clocks if get_subject(clock) == get_subject(date)]
    if not matches and len(clocks) == 1:
        is_related = not has_token(clocks[0].name, _STAY_TOKENS + _UNRELATED_TOKENS)
        matches = clocks * is_related
    has_time_of_day = (date.times.dt.time() != datetime.min.time()).any()
    if not matches or has_time_of_day:
        return TimeSource((date,))
    sql = format_concatenation(" ", date.name, matches[0].name)
    if date.match_share(":") > 0:  # a workbook's dates end in 00:00:00
        day = f"LEFT({quote_name(date.name)}, 10)"
        sql = f"CONCAT_WS(' ', {day}, {quote_name(matches[0].name)})"
    return TimeSource((date, matches[0]), sql)


def _combine_date_parts(profile: Profile) -> TimeSource | None:
    year, month, day = (_find_date_part(profile, part) for part in _DATE_PARTS)
    if not year or not month:
        return None
    parts = [quote_name(year.name), quote_name(month.name), quote_name(day.name) if day else "'1'"]
    if not month.is_numeric:
        parts.reverse()  # 1-July-2015
    return TimeSource(
        tuple(filter(None, (year, month, day))), f"CONCAT_WS('-', {', '.join(parts)})"
    )


def _find_date_part(profile: Profile, part: str) -> Column | None:
    for column in profile.columns.values():
        tokens = [token for token in tokenize(column.name) if token in (*_DATE_PARTS, "week")]
        if part == "day" and not tokens and has_token(column.name, ["date"]):
            tokens = [part]
        if tokens[:1] != [part] or "week" in tokens or has_token(column.name, _UNRELATED_TOKENS):
            continue
        is_in_range = compute_share(column.numbers.is_between(*_DATE_PARTS[part])) >= 0.9
        if is_in_range or (part == "month" and column.match_share(_MONTH_PATTERN) >= 0.9):
            return column
    return None
