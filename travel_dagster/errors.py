"""The errors that users see without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class TravelError(Exception):
    """An error that the user can fix. The message names the cause and the fix."""


class DamagedFileError(TravelError):
    """A file that travel-dagster wrote is missing, truncated or altered."""


class TableError(TravelError):
    """The files or the database query of an input table cannot be read."""

    table: str
    """The name of the table, without that of a subsection such as `join`."""


@contextmanager
def attribute_errors(table: str) -> Iterator[None]:
    """Convert a TravelError in the block to a TableError of `table`, with the same message."""
    try:
        yield
    except TravelError as cause:
        error = TableError(*cause.args)
        error.table = table.partition(".")[0]
        raise error from cause


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise TravelError unless `modules`, which `purpose` needs and `extra` installs, exist."""
    missing_modules = [name for name in modules if find_spec(name) is None]
    if missing_modules:
        # The package is on no index, so the hint must not name it to pip.
        raise TravelError(
            f"{purpose} needs {', '.join(missing_modules)}. "
            f'In your clone of travel-dagster, run: pip install ".[{extra}]"'
        )


def format_suggestion(word: str, choices: list[str]) -> str:
    """Return a hint for an unknown `word`: the closest of `choices`, or else all of them."""
    matches = get_close_matches(word, choices, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."
