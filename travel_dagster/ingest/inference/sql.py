"""Build the Polars SQL that `init` writes. The user's names and values are always quoted."""

from collections.abc import Iterable


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_value(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def format_membership(name: str, values: Iterable[str], *, negate: bool = False) -> str:
    operator = "NOT IN" if negate else "IN"
    return f"{quote_name(name)} {operator} ({', '.join(map(quote_value, sorted(values)))})"


def format_concatenation(separator: str, *names: str) -> str:
    return f"CONCAT_WS({quote_value(separator)}, {', '.join(map(quote_name, names))})"


def format_any(conditions: list[str]) -> str:
    """Return the disjunction of `conditions`, as an operand of AND."""
    return conditions[0] if len(conditions) == 1 else f"({' OR '.join(conditions)})"
