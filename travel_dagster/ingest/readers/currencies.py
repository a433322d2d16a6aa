"""The currencies of a price column. Amounts in different currencies cannot be compared."""

import re

import polars as pl

from travel_dagster.dataset.compact import map_distinct
from travel_dagster.errors import TravelError
from travel_dagster.ingest.mapping import Computed
from travel_dagster.ingest.readers.cells import clean_cells, to_text
from travel_dagster.ingest.readers.columns import Mapper
from travel_dagster.ingest.readers.numbers import CURRENCY_PATTERN, CURRENCY_SYMBOLS
from travel_dagster.ingest.readers.sheet import LINE
from travel_dagster.ingest.readers.words import normalize_name

CURRENCY_COLUMNS = ("currency", "currencycode", "pricecurrency", "币种", "货币", "通貨")


def find_currencies(rows: pl.DataFrame, mapped: pl.DataFrame, mapper: Mapper) -> dict[str, int]:
    """Map each currency of the prices to its first line.

    It is written in the price's cell, or else in a currency column of the unmapped `rows`.
    """
    if "price" not in mapped or "price" in mapper.config.values:
        return {}
    prices = mapped.select(LINE, "price").drop_nulls()
    column = next((name for name in rows.columns if normalize_name(name) in CURRENCY_COLUMNS), None)
    if not column:
        prices = prices[prices["price"].arg_unique()]
    currencies = map_distinct(prices["price"], _extract_currencies)
    if column and not _is_converted(mapper):
        declared = rows.select(LINE, currency=to_text(clean_cells(rows[column])).str.to_uppercase())
        declared = prices.join(declared, on=LINE, how="left", maintain_order="left")
        currencies = currencies.cast(pl.String).fill_null(declared["currency"])
    lines = pl.DataFrame({"currency": currencies, LINE: prices[LINE]}).drop_nulls()
    return dict(lines.unique("currency", keep="first", maintain_order=True).iter_rows())


def validate_currencies(locations: dict[str, str], table: str) -> None:
    """Refuse the keys of `locations` unless they can all mean one currency, as ¥ and CNY can."""
    meanings = [
        {code for code, symbols in CURRENCY_SYMBOLS.items() if name in (code, *symbols.split())}
        or {name}
        for name in locations
    ]
    if meanings and not set.intersection(*meanings):
        examples = ", ".join(f"{name} ({line})" for name, line in list(locations.items())[:10])
        raise TravelError(
            f"The prices of {table} are in several currencies: {examples}. Convert them to one, in "
            f'the export or with `price = {{ sql = "..." }}` under [tables.{table}.columns], or '
            f'leave them out with `ignore = ["price"]` under [tables.{table}].'
        )


def _extract_currencies(prices: pl.Series) -> pl.Series:
    if prices.dtype != pl.String or prices.cast(pl.Float64, strict=False).count() == prices.count():
        return pl.Series(dtype=pl.String).clear(len(prices))
    amounts = prices.str.normalize("NFKC")
    amounts = amounts.set(~amounts.str.contains("[0-9]").fill_null(False), None)
    return amounts.str.extract(CURRENCY_PATTERN, 0)


def _is_converted(mapper: Mapper) -> bool:
    """Return whether the price is computed, or comes from a column such as `price_usd`."""
    source = mapper.config.columns.get("price")
    if source is None or isinstance(source, Computed):
        return source is not None
    words = re.findall("[A-Z]+", " ".join(mapper.list_sources("price")).upper())
    return any(word in CURRENCY_SYMBOLS for word in words)
