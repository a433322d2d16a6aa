"""Numbers in locale formats: 1.234,5 and ¥1,280 and 18.2万人."""

import polars as pl

from travel_dagster.ingest.readers.cells import AmbiguousError, parse_distinct_values

CURRENCY_SYMBOLS = {
    "USD": "$ US$",
    "EUR": "€ euro euros Euro Euros EURO",
    "GBP": "£",
    "CNY": "¥ CN¥ RMB 元 块 yuan Yuan",
    "JPY": "¥ JP¥ 円 yen Yen",
    "KRW": "₩",
    "INR": "₹",
    "THB": "฿",
    "HKD": "$ HK$ 元",
    "TWD": "$ NT$ 元",
    "AUD": "$ A$ AU$",
    "CAD": "$ C$ CA$",
    "NZD": "$ NZ$",
    "SGD": "$ S$",
    "MXN": "$ MX$",
    "BRL": "R$",
} | dict.fromkeys(["CHF", "SEK", "NOK", "DKK", "PLN", "CZK", "TRY", "AED", "IDR", "MYR", "ZAR"], "")
CURRENCY_PATTERN = (
    rf"(?:[A-Z]{{0,2}}\p{{Sc}}|(?:[Ee]uros?|EURO|[Yy]uan|[Yy]en)|{'|'.join(CURRENCY_SYMBOLS)}"
    "|RMB|元|块|円)"
)
_UNIT = rf"(?:{CURRENCY_PATTERN}|人|次|条|星级?|级|A级?|分|岁|歳|秒|%|°|s|sec|seconds?|(?i:stars?))"
_EXPONENTS = {"千": 3, "k": 3, "K": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_FORMATTED_NUMBER = (
    rf"^(?P<sign>[-+])? ?(?P<currency>{CURRENCY_PATTERN})? ?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<exponent>[eE][-+]?[0-9]{1,3})?"
    rf" ?(?P<scale>[{''.join(_EXPONENTS)}])?\+? ?(?P<unit>{_UNIT})?(?:/[人晚])?起?$"
)
_DIGITS_BY_DECIMAL_MARK = {
    mark: rf"^(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+)(?:[{mark}][0-9]+)?$"
    for mark, group in ((".", ","), (",", "."))
}


def to_numbers(
    values: pl.Series, decimal: str | None = None, *, semicolons: bool = False, small: bool = False
) -> pl.Series:
    """Parse `values` as floats, with null for what is not a finite number.

    `small` numbers, such as latitudes, are below 1,000, so any mark in them is the decimal mark.
    """
    if values.dtype.is_temporal():
        return pl.Series(values.name, dtype=pl.Float64).clear(len(values))
    if values.dtype == pl.Float32:  # Through text, 0.1 stays the 0.1 of a CSV file.
        return to_numbers(values.cast(pl.String), ".")
    numbers = values.cast(pl.Float64, strict=False)
    is_formatted = numbers.null_count() > values.null_count() or decimal == "," or semicolons
    if values.dtype == pl.String and is_formatted:
        numbers = parse_distinct_values(
            values, lambda texts: _parse_formatted(texts, decimal, semicolons, small)
        )
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def _parse_formatted(
    texts: pl.Series, decimal: str | None, semicolons: bool, small: bool
) -> pl.Series:
    normalized = texts.str.normalize("NFKC").str.replace_all("−", "-")
    parts = normalized.str.extract_groups(_FORMATTED_NUMBER).struct.unnest()
    digits = parts["digits"]
    by_point, by_comma = (_remove_grouping(digits, mark) for mark in ".,")
    if small and decimal is None:
        by_point = by_comma = digits.str.replace(",", ".", literal=True)
    is_ambiguous = (by_point != by_comma).fill_null(False)
    if decimal is None and is_ambiguous.any():
        point_votes = int((by_point.is_not_null() & by_comma.is_null()).sum())
        comma_votes = int((by_comma.is_not_null() & by_point.is_null()).sum())
        # Prices have no third decimal, so in "€1.280" and "¥1,280" the mark groups thousands.
        is_price = parts["currency"].is_not_null() | parts["unit"].str.contains(CURRENCY_PATTERN)
        prices = digits.filter(is_ambiguous & is_price)
        point_votes += int(prices.str.contains(",", literal=True).sum())
        comma_votes += int(prices.str.contains(".", literal=True).sum())
        if point_votes == comma_votes and (semicolons or point_votes):
            raise AmbiguousError(
                texts.filter(is_ambiguous)[0],
                "could hold a decimal mark or a thousands mark. "
                'Set `decimal = "."` or `decimal = ","`',
            )
        decimal = "," if comma_votes > point_votes else "."
    mantissa = by_comma.fill_null(by_point) if decimal == "," else by_point.fill_null(by_comma)
    scale = parts["scale"].replace_strict(_EXPONENTS, default=0, return_dtype=pl.Int64)
    exponent = parts["exponent"].str.slice(1).cast(pl.Int64).fill_null(0) + scale.fill_null(0)
    sign = parts["sign"].fill_null(parts["inner_sign"]).fill_null("")
    # Scaling in text keeps 18.2万 at exactly 182000.
    return (sign + mantissa + "e" + exponent.cast(pl.String)).cast(pl.Float64, strict=False)


def _remove_grouping(digits: pl.Series, decimal_mark: str) -> pl.Series:
    """Return `digits` with only a decimal point, or null if `decimal_mark` cannot be theirs."""
    number = digits.str.replace_all(f"[^0-9{decimal_mark}]", "").str.replace(",", ".", literal=True)
    is_valid = digits.str.contains(_DIGITS_BY_DECIMAL_MARK[decimal_mark]).fill_null(False)
    return number.set(~is_valid, None)
