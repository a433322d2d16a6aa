"""The SQL expressions of a table's mapping."""

from dataclasses import dataclass

import polars as pl

from travel_dagster.dataset.compact import cast_to_strings
from travel_dagster.errors import TravelError
from travel_dagster.ingest.readers.cells import to_text
from travel_dagster.ingest.readers.sheet import LINE


@dataclass(frozen=True)
class SqlExpression:
    setting: str
    """The key in travel.toml that holds `sql`, for error messages."""
    sql: str

    @property
    def input_names(self) -> list[str]:
        return self._parse().meta.root_names()

    def evaluate(self, inputs: pl.DataFrame, source_name: str) -> pl.Series:
        """Return a value for each row of `inputs`, which has the `input_names` and `LINE`.

        The same column is text in a CSV file and a number in Parquet or a JSON request. The
        expression gets the first of these representations for which it is valid.
        """
        expression, inputs = self._parse().alias(LINE), cast_to_strings(inputs)
        errors = []
        for convert in (pl.Series.clone, to_text, _parse_if_numeric):
            try:
                return pl.DataFrame(map(convert, inputs)).with_columns(expression)[LINE]
            except pl.exceptions.PolarsError as error:
                errors.append(error)
        raise self.build_error(
            f"{self.sql!r} failed on {source_name}: {_get_first_line(errors[0])}. "
            "Cells of a text file are text; TRY_CAST(x AS DOUBLE) gives a number or null."
        ) from errors[0]

    def evaluate_condition(self, inputs: pl.DataFrame, source_name: str) -> pl.Series:
        """Like `evaluate`, but missing text compares as an empty string instead of giving null."""
        results = self.evaluate(inputs, source_name)
        if results.dtype != pl.Boolean:
            raise TravelError(f"{self.setting} must be a condition, such as \"status <> 'test'\".")
        if not results.has_nulls():
            return results
        non_null_inputs = cast_to_strings(inputs).with_columns(pl.col(pl.String).fill_null(""))
        try:
            return results.fill_null(self.evaluate(non_null_inputs, source_name))
        except TravelError:  # a strict CAST refuses the empty string
            return results

    def build_error(self, problem: str) -> TravelError:
        return TravelError(f"{self.setting} in travel.toml: {problem}")

    def _parse(self) -> pl.Expr:
        try:
            return pl.sql_expr(self.sql)
        except pl.exceptions.PolarsError as error:
            raise self.build_error(
                f"{self.sql!r} is not a Polars SQL expression: {_get_first_line(error)}"
            ) from error


def _parse_if_numeric(values: pl.Series) -> pl.Series:
    if values.dtype != pl.String:
        return values
    numbers = values.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == values.null_count() else values


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
