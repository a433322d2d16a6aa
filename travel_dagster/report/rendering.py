"""The Jinja environment of the report's templates, with their filters for text and numbers."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


def create_environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": _format_cell,
        "code": _mark_code,
        "fixed": _format_fixed,
        "signed": lambda value: _format_fixed(value, sign="+"),
        "percent": "{:.1%}".format,
        "signed_percent": lambda value: f"{value:+.1%}".replace("-", "−"),
    }
    return environment


def format_number(value: float) -> str:
    """Return `value` with about three significant digits, and without an exponent."""
    if not math.isfinite(value):
        return ""
    if abs(value) >= 100 or value == round(value):
        return f"{value:,.0f}"
    decimals = 2 + (abs(value) < 1) + (abs(value) < 0.01)
    return f"{value:,.{decimals}f}"


def _format_fixed(value: float | None, sign: str = "") -> str:
    if value is None:
        return "–"
    decimals = 3 if abs(value) < 10 else 1
    return f"{value:{sign},.{decimals}f}".replace("-", "−")


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return ", ".join(map(str, value))
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return format_number(value) if is_number else str(value)


def _mark_code(text: str) -> str:
    """Return `text` escaped, with each part in backticks as a <code> element."""
    from markupsafe import Markup

    parts = text.split("`")
    if len(parts) % 2 == 0:
        return text
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )
