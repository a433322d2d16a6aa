"""Dates and times in locale formats, converted to the project's time zone."""

import polars as pl

from travel_dagster.dataset.schema import TIME
from travel_dagster.ingest.readers.cells import AmbiguousError, parse_distinct_values

# Polars parses these ten times faster than the regular expressions below do.
_COMMON_FORMATS = (
    *(f"%Y-%m-%d{middle}%H:%M:%S{end}" for middle in " T" for end in ("", "%.f", "%.f%#z")),
    "%Y-%m-%d",
    "%Y/%m/%d %H:%M:%S",
    "%Y/%m/%d %H:%M",
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR_AND_MONTH = r"^(\d{4})[-/年](\d\d?)月?$"
_TO_YEAR_FIRST = {
    r"^(\d\d?:[\d:]+(?: ?[ap]m)?),? (.*\d{4}.*)$": "$2 $1",
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ": "",
    rf"^(\d\d?)(?:st|nd|rd|th)?[- ]{_MONTH}[-, ]+(\d{{4}})": "$3-$2-$1",
    rf"^{_MONTH} (\d\d?)(?:st|nd|rd|th)?,? (\d{{4}})": "$3-$1-$2",
    rf"^{_MONTH} (\d\d?) (\d\d:.+) (\d{{4}})$": "$4-$1-$2 $3",
    rf"^{_MONTH}[-, ]+(\d{{4}})$": "$2-$1-1",
    _YEAR_AND_MONTH: "$1-$2-1",
    r"^(\d{4}-\d\d-\d\d[t ]\d\d)$": "${1}:00",
    r"^(\d{4}) ?年 ?(\d\d?) ?月 ?(\d\d?) ?[日号] ?": "$1-$2-$3 ",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)[t ]?(\d\d)(\d\d)(\d\d)?(z|[-+]\d{4})?$": "$1-$2-$3 $4:$5:$6$7",
    r"^(\d{4})(\d\d)(\d\d)(?:\.0+)?$": "$1-$2-$3",
} | {f"-{month}-": f"-{number}-" for number, month in enumerate(_MONTHS, 1)}
_FORMATTED_TIME = (
    r"^(?P<left>[0-9]{1,4})(?P<mark>[-/.])(?P<middle>[0-9]{1,2})[-/.](?P<right>[0-9]{1,4})"
    r"(?:[t, ]+(?P<period>上午|下午|晚上|午前|午後)? ?(?P<hour>[0-9]{1,2})[:时時点]"
    r"(?:(?P<minute>[0-9]{1,2})[:分]?)?(?:(?P<second>[0-9]{1,2})(?P<fraction>[.,][0-9]+)?秒?)?"
    r" ?(?P<am_pm>am|pm)?)? ?(?P<utc>z|utc|gmt)?"
    r" ?(?:(?P<sign>[-+])(?P<offset_hours>[0-9]{1,2}):?(?P<offset_minutes>[0-9]{2})?)?$"
)
_EXCEL_EPOCH_DAYS = 25_569


def to_times(values: pl.Series, timezone: str, date_format: str | None = None) -> pl.Series:
    """Parse `values` as times in `timezone`, with null for what is not a time."""
    if values.dtype == pl.Date or isinstance(values.dtype, pl.Datetime):
        return _localize_times(values, timezone)
    texts = values.cast(pl.String)
    times = pl.Series(values.name, dtype=pl.Datetime("us", timezone)).clear(len(values))
    for pattern in filter(None, (date_format, *_COMMON_FORMATS)):
        unparsed = texts.drop_nulls()
        if unparsed.is_empty():
            return times
        if pattern == date_format or _parse_pattern(unparsed.head(20), pattern).count():
            parsed = _parse_pattern(texts, pattern)
            times = times.fill_null(_localize_times(parsed, timezone))
            texts = texts.set(parsed.is_not_null(), None)
    return times.fill_null(
        parse_distinct_values(
            texts, lambda distinct: _parse_formatted(distinct, timezone, bool(date_format))
        )
    )


def to_dates(values: pl.Series, timezone: str, date_format: str | None = None) -> pl.Series:
    """Parse `values` as calendar dates, which no time zone may move to the previous day."""
    if values.dtype == pl.Date:
        return values
    if values.dtype == pl.String and not date_format:
        values = values.str.replace(r"^(\d{4}-\d\d-\d\d)[T ].*", "$1")
    times = to_times(values, timezone, date_format)
    # Databases and epoch numbers hold a date as its midnight in UTC.
    utc_times = times.dt.convert_time_zone("UTC")
    is_utc_midnight = utc_times.dt.truncate("1d") == utc_times
    return utc_times.dt.date().zip_with(is_utc_midnight.fill_null(False), times.dt.date())


def extend_dates(times: pl.Series, cells: pl.Series) -> pl.Series:
    """Move each of `times` whose cell has no time of day to the end of its day, or month."""
    texts = cells.cast(pl.String).str.to_lowercase()
    is_date = ~texts.str.contains(r"[:：时時点]|\d{9}|\d[t ]\d\d") & (
        times.dt.time() == pl.time(0, 0)
    )
    is_month = texts.str.contains(rf"{_YEAR_AND_MONTH}|^{_MONTH}[-, ]+\d{{4}}$")
    wall_times = times.dt.replace_time_zone(None)
    ends = wall_times.dt.offset_by(pl.when(is_month).then(pl.lit("1mo")).otherwise(pl.lit("1d")))
    ends = _localize_times(ends.dt.offset_by("-1us"), str(getattr(times.dtype, "time_zone", "")))
    return pl.select(pl.when(is_date).then(ends).otherwise(times).alias(times.name)).to_series()


def _parse_pattern(texts: pl.Series, pattern: str) -> pl.Series:
    times = texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    # %Y also accepts the 24 of 24/03/05.
    return times.set((times.dt.year() < 1000).fill_null(False), None)


def _localize_times(times: pl.Series, timezone: str) -> pl.Series:
    """An hour that a clock change repeats is its first occurrence; a skipped one is the next."""
    if getattr(times.dtype, "time_zone", None):
        return times.dt.convert_time_zone(timezone).dt.cast_time_unit("us")

    def attach_zone(wall_times: pl.Series) -> pl.Series:
        return wall_times.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")

    times = times.cast(TIME)
    localized = attach_zone(times)
    if localized.null_count() == times.null_count():
        return localized
    return localized.fill_null(attach_zone(times.dt.offset_by("1h")))


def _parse_formatted(texts: pl.Series, timezone: str, has_date_format: bool) -> pl.Series:
    is_compact_date = texts.str.contains(r"^(?:\d{8}|(?:19|20)\d{10}(?:\d\d)?)(?:\.0+)?$")
    times = _parse_epochs(texts.set(is_compact_date, None), timezone)
    if not times.has_nulls():
        return times
    dates = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    for pattern, replacement in _TO_YEAR_FIRST.items():
        dates = dates.str.replace(pattern, replacement)
    parts = dates.str.extract_groups(_FORMATTED_TIME).struct.unnest().with_columns(text=texts)
    numbers = pl.col("left", "middle", "right", "hour", "minute", "second", "^offset_.*$")
    parts = parts.with_columns(numbers.cast(pl.Int64))
    # A date that did not match `date_format` is accepted only if its year comes first.
    date = map(pl.col, ("left", "middle", "right")) if has_date_format else _infer_date_order(parts)
    period = pl.coalesce("period", "am_pm")
    hour_of_period = pl.col("hour") % 12 + 12 * period.is_in(["pm", "下午", "晚上", "午後"])
    hour = pl.when(period.is_null()).then("hour").otherwise(hour_of_period)
    clock = [part.fill_null(0) for part in (hour, pl.col("minute"), pl.col("second"))]
    fraction = pl.col("fraction").str.replace(",", ".", literal=True).fill_null("")
    iso_texts = parts.select(pl.format("{}-{}-{} {}:{}:{}{}", *date, *clock, fraction)).to_series()
    wall_times = _parse_pattern(iso_texts, "%Y-%m-%d %H:%M:%S%.f")
    minutes = pl.col("offset_hours").fill_null(0) * 60 + pl.col("offset_minutes").fill_null(0)
    offset = pl.duration(minutes=pl.when(sign="-").then(-minutes).otherwise(minutes))
    has_offset = pl.coalesce("utc", "sign").is_not_null()
    utc_times = parts.select(pl.when(has_offset).then(pl.lit(wall_times) - offset)).to_series()
    times = times.fill_null(_localize_times(utc_times.dt.replace_time_zone("UTC"), timezone))
    return times.fill_null(_localize_times(wall_times, timezone))


def _parse_epochs(texts: pl.Series, timezone: str) -> pl.Series:
    """Parse Excel's day numbers and Unix seconds to nanoseconds, whose ranges do not overlap."""
    integer = pl.lit(texts.cast(pl.Int64, strict=False))
    number = pl.lit(texts.str.replace(",", ".").cast(pl.Float64, strict=False))
    microseconds = pl.coalesce(
        *(
            pl.when(number.is_between(1e14 / unit, 5e15 / unit)).then(
                pl.coalesce(integer * unit, (number * unit).round().cast(pl.Int64, strict=False))
            )
            for unit in (1_000_000, 1_000, 1)
        ),
        pl.when(number.is_between(1e17, 5e18)).then(integer // 1000),
    )
    is_excel_day = number.is_between(_EXCEL_EPOCH_DAYS, 80_000)
    excel_seconds = pl.when(is_excel_day).then((number - _EXCEL_EPOCH_DAYS) * 86_400).round()
    unix_times, excel_times = pl.select(
        unix=microseconds.cast(pl.Datetime("us", "UTC")),
        excel=(excel_seconds.cast(pl.Int64) * 1_000_000).cast(TIME),
    )
    return _localize_times(unix_times, timezone).fill_null(_localize_times(excel_times, timezone))


def _infer_date_order(parts: pl.DataFrame) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """Return year, month and day. If the year is last, the days above 12 show the order."""
    left, middle, right = pl.col("left"), pl.col("middle"), pl.col("right")
    year_last = parts.filter(left < 100)
    day_first_count = year_last.filter(right >= 100, (left > 12) | (pl.col("mark") == ".")).height
    month_first_count = year_last.filter(middle > 12).height
    low_count, high_count = sorted((day_first_count, month_first_count))
    if high_count > 20 * low_count:  # 24/03/05 stays ambiguous even if days come first.
        ambiguous = year_last.filter((right < 100) & (day_first_count >= month_first_count))
    else:
        ambiguous = year_last.filter(left != middle)
    # A few ambiguous dates among many others are bad rows, and go to the quarantine.
    if ambiguous.height > parts.height / 2:
        raise _make_order_error(ambiguous)
    is_readable = ~pl.col("text").is_in(ambiguous["text"].implode())
    month, day = (middle, left) if day_first_count > month_first_count else (left, middle)
    full_year = pl.when(right < 100).then(right + 2000).otherwise(right)
    return (
        pl.when(left >= 100).then(left).when(is_readable).then(full_year),
        pl.when(left >= 100).then(middle).otherwise(month),
        pl.when(left >= 100).then(right).otherwise(day),
    )


def _make_order_error(ambiguous: pl.DataFrame) -> AmbiguousError:
    example = ambiguous.row(0, named=True)
    year = "%y" if example["right"] < 100 else "%Y"
    clock = " %H:%M" * (example["hour"] is not None) + ":%S" * (example["second"] is not None)
    orders = [("%d", "%m", year), ("%m", "%d", year), *[(year, "%m", "%d")] * (year == "%y")]
    settings = [f'`date_format = "{example["mark"].join(order)}{clock}"`' for order in orders]
    return AmbiguousError(
        example["text"],
        f"is ambiguous: the order of day and month cannot be told. Set {' or '.join(settings)}",
    )
