"""Parsers of text, ids, flags and enumerations. Each returns null for what it cannot parse."""

import re
from collections.abc import Callable, Mapping

import polars as pl

from travel_dagster.dataset.compact import is_categorical, map_distinct
from travel_dagster.ingest.readers.words import FLAG_WORDS, normalize_name

PADDING = " \t\n\r\x00\xa0\u2002\u2003\u2009\u200b\u202f\u3000\ufeff"
# The nulls of databases, pandas and spreadsheets. "NA" and "None" may be real ids or names.
MISSING = ["", "\\N", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "N/A", "n/a", "#N/A"]
MISSING_NUMBERS = ["NA", "None", "none", "-", "--", "—", "/", "暂无", "未知"]
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_CHINESE_WEEKDAYS = ("一", "二", "三", "四", "五", "六", "[日天]")
_DAY_SETS = {
    "12345": "weekdays?|工作日|平日",
    "67": "weekends?|周末",
    "1234567": "all|daily|every ?day|每天|通用",
}


class AmbiguousError(Exception):
    """A value has two interpretations, and no other value in its column shows which applies."""

    def __init__(self, value: str, advice: str) -> None:
        super().__init__(advice)
        self.value = value


def parse_distinct_values(values: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply the slow function `parse` once to each distinct value."""
    distinct = values.drop_nulls().unique(maintain_order=True)
    parsed = parse(distinct)
    if distinct.is_empty():
        return parsed.clear(len(values)).alias(values.name)
    return values.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype)


def nullify_tokens(values: pl.Series, null_tokens: list[str]) -> pl.Series:
    is_missing = values.is_in(null_tokens)
    return values.set(is_missing.fill_null(False), None) if is_missing.any() else values


def translate_values(values: pl.Series, mapping: Mapping[str, object] | None) -> pl.Series:
    """Apply a column's `values` setting, in which an empty string stands for null."""
    if not mapping:
        return values
    replacements = {old.strip(): str(new) for old, new in mapping.items()}
    return nullify_tokens(to_text(values).replace(replacements), [""])


def clean_cells(values: pl.Series) -> pl.Series:
    """Trim `values`, compose their accents, and turn the tokens of `MISSING` into nulls."""
    if values.dtype.is_float():
        return values.fill_nan(None)
    if is_categorical(values):
        return map_distinct(values, clean_cells)
    if values.dtype != pl.String:
        return values
    if (values.str.len_bytes() != values.str.len_chars()).any():
        values = parse_distinct_values(
            values, lambda texts: texts.str.strip_chars(PADDING).str.normalize("NFC")
        )
    else:  # ASCII needs no normalization.
        values = values.str.strip_chars().str.strip_chars_end("\x00")
    return nullify_tokens(values, MISSING)


def to_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_float() or values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0+$", "")
    return values.cast(pl.String)


def is_id_name(name: str) -> bool:
    return name.lower() == "id" or name.lower().endswith(("_id", " id", "编号"))


def to_ids(values: pl.Series) -> pl.Series:
    """Return `values` as text. An id that was rounded is null, since it may equal another."""
    if values.dtype.is_float():
        max_exact = 2**24 if values.dtype == pl.Float32 else 2**53
        return to_text(values.set((values.abs() > max_exact).fill_null(False), None))
    ids = to_text(values)
    if not ids.str.contains_any([".", "="]).any():
        return ids
    ids = ids.str.replace(r'^="(.+)"$', "$1").str.replace(r"^(-?[0-9]+)\.0+$", "$1")
    return ids.set(ids.str.contains(r"^\d\.\d+[eE]\+\d\d$").fill_null(False), None)


def map_synonyms(values: pl.Series, synonyms: Mapping[str, str]) -> pl.Series:
    return parse_distinct_values(
        to_text(values),
        lambda words: pl.Series(
            [synonyms.get(normalize_name(word)) for word in words], dtype=pl.String
        ),
    )


def to_flags(values: pl.Series) -> pl.Series:
    """Parse `values` as booleans. A count, such as of clicks, is true above zero."""
    if values.dtype == pl.Boolean:
        return values
    counts = values.cast(pl.Float64, strict=False)
    flags = (counts > 0).set((counts < 0).fill_null(False), None)
    if counts.null_count() == values.null_count():
        return flags
    return flags.fill_null(map_synonyms(values, FLAG_WORDS) == "true")


def to_units(values: pl.Series) -> pl.Series:
    """Parse `values` as numbers of free units. A flag is 1 or 0, and an overbooked date is 0."""
    units = values.cast(pl.Float64, strict=False).fill_nan(None).clip(lower_bound=0)
    return units.fill_null(to_flags(values).cast(pl.Float64))


def to_weekdays(values: pl.Series) -> pl.Series:
    return parse_distinct_values(
        to_text(values),
        lambda texts: pl.Series([_parse_weekdays(text) for text in texts], dtype=pl.String),
    )


def _parse_weekdays(text: str) -> str | None:
    """Return the ISO weekday digits of "567", "5,6,7", "Fri-Sun", "weekends" or "周一至周五"."""
    text = text.lower()
    for digits, words in _DAY_SETS.items():
        text = re.sub(words, digits, text)
    for number, (english, chinese) in enumerate(zip(_WEEKDAYS, _CHINESE_WEEKDAYS, strict=True), 1):
        text = re.sub(rf"{english}[a-z]*|(?:周|星期){chinese}", str(number), text)
    text = re.sub(r"([1-7]) *(?:[-–~至到]|to) *([1-7])", _expand_day_range, text)
    days = set(re.sub(r"""[\s,;|/、，&\[\]"']|and""", "", text))
    return "".join(sorted(days)) if days and days <= set("1234567") else None


def _expand_day_range(match: re.Match[str]) -> str:
    first, last = int(match[1]), int(match[2])
    return ("1234567" * 2)[first - 1 : last if last >= first else last + 7]
