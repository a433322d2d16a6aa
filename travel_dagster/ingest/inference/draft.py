"""Inferred settings with their reasons, the open questions, and their text in travel.toml."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from travel_dagster.ingest.mapping import UNKNOWN

MAX_LISTED = 30
NONE = "none"
"""The answer for a column or an event type that the data does not have."""
FILL_IN = "fill in one of:"
_ORIGIN_KEYS = ("path", "table", "derive_from")
_SUMMARIZED_KEYS = (
    *("header", "join", "explode", "default_event", "where", "refund_where"),
    *("aliases", "context", "categorical"),
)


@dataclass
class Answers:
    """What the user has specified, which inference must not override."""

    columns: dict[str, str] = field(default_factory=dict)
    """`item_id` for a column of the log, or `items.item_id` for another table's, to its name."""
    event_types: dict[str, str] = field(default_factory=dict)
    """A value of the event type column to an event type or `skip`."""

    def get_columns(self, table: str) -> dict[str, str]:
        """Return the answers for `table` by standard column."""
        prefixes = (table, "") if table in ("events", "impressions") else (table,)
        keys = {key: key.rpartition(".") for key in self.columns}
        return {
            role: self.columns[key] for key, (prefix, _, role) in keys.items() if prefix in prefixes
        }


@dataclass(frozen=True)
class Question:
    text: str
    choices: dict[str, str]
    """Each possible answer, with sample values."""
    column_key: str | None = None
    """The key of `Answers.columns` that it asks for. None asks which event is the purchase."""

    @property
    def flag(self) -> str:
        """The option of `init` that answers it."""
        return f"--column {self.column_key}=NAME" if self.column_key else "--event VALUE=purchase"

    def record_answer(self, answers: Answers, choice: str) -> None:
        if self.column_key:
            answers.columns[self.column_key] = choice
        elif choice == NONE:
            answers.event_types |= dict.fromkeys(self.choices.keys() - {NONE}, "view")
        else:
            answers.event_types[choice] = "purchase"

    def format_choices(self) -> str:
        choices = list(self.choices.items())[:MAX_LISTED]
        width = max(len(choice) for choice, _ in choices)
        lines = (f"  {choice:{width}}  {examples}" for choice, examples in choices)
        return "\n".join(map(replace_unprintable, [self.text, *lines]))


@dataclass
class TableDraft:
    """The section of one table. Where a question is open, it holds the likeliest answer."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    event_types: dict[str, str] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    """The reason for a key of `settings` or `columns`."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Each column of the source that is not used, with the reason."""
    questions: dict[str, Question] = field(default_factory=dict)
    """By standard column."""

    def set_setting(self, key: str, value: Any, comment: str) -> None:
        """Record a setting, unless `value` is empty."""
        if value:
            self.settings[key], self.comments[key] = value, comment

    def add_column(self, role: str, source: str | dict[str, Any]) -> None:
        """Map `role` to `source`, or to a list of names where the table's files differ."""
        previous = self.columns.setdefault(role, source)
        if isinstance(source, str) and not isinstance(previous, dict):
            names = _to_list(previous)
            self.columns[role] = previous if source in names else [*names, source]

    def group_left_out(self) -> dict[str, list[str]]:
        names_by_reason = defaultdict(list)
        for name, reason in self.left_out.items():
            names_by_reason[reason].append(name)
        return names_by_reason

    def _needs_line(self, role: str) -> bool:
        """A column with its standard name is found without a line, except in a derived table."""
        return self.columns[role] != role or "derive_from" in self.settings

    def describe(self) -> Iterator[str]:
        """Yield the lines of the summary that `init` prints."""
        origin = next(self.settings[key] for key in _ORIGIN_KEYS if key in self.settings)
        yield f"{self.name}, from {format_names(_to_list(origin))}"
        for role, source in self.columns.items():
            if self._needs_line(role):
                text = source.get("sql", "the row") if isinstance(source, dict) else source
                if isinstance(source, dict) and "days_after" in source:
                    text += f" days after {source['days_after']}"
                reason = f" ({self.comments[role]})" if self.comments.get(role) else ""
                yield f"  {role} = {format_names(_to_list(text), max_length=200)}{reason}"
        if self.event_types:
            pairs = (f"{value} = {name}" for value, name in self.event_types.items())
            yield f"  event types: {format_names(pairs)}"
        for key in _SUMMARIZED_KEYS:
            if key in self.settings:
                yield f"  {key}: {self.settings[key]}"
        for reason, names in self.group_left_out().items():
            yield f"  left out, {reason}: {format_names(names)}"

    def format_toml(self, *, mark_questions: bool) -> str:
        """Return the section. With `mark_questions`, an open question's value is `"?"`."""
        questions = self.questions if mark_questions else {}
        settings = [
            format_setting(key, value, self.comments.get(key))
            for key, value in self.settings.items()
        ]
        settings += [
            format_comment(f"Left out, {reason}: {format_names(names)}")
            for reason, names in self.group_left_out().items()
        ]
        columns = []
        for role, source in self.columns.items():
            if role in questions and questions[role].column_key:
                names = (name for name in questions[role].choices if name != NONE)
                comment = f"{FILL_IN} {format_names(names)}"
                columns.append(format_setting(role, UNKNOWN, comment))
            elif self._needs_line(role):
                columns.append(format_setting(role, source, self.comments.get(role)))
        open_values = questions["event_type"].choices if "event_type" in questions else {}
        event_types = [
            format_setting(value, UNKNOWN, f"{FILL_IN} purchase, view, cart, favorite, ...")
            if value in open_values
            else format_setting(value, event_type)
            for value, event_type in self.event_types.items()
        ]
        parts = {"": settings, ".columns": columns, ".values.event_type": event_types}
        return "\n".join(
            "\n".join([f"[tables.{self.name}{suffix}]", *lines, ""])
            for suffix, lines in parts.items()
            if lines
        )


def format_setting(key: str, value: Any, comment: str | None = None) -> str:
    line = tomlkit.dumps({key: _format_literal(value)}).rstrip()
    return f"{line}  {format_comment(comment)}" if comment else line


def _format_literal(value: Any) -> Any:
    """Keep the quoted identifiers of SQL readable, and put long lists on several lines."""
    if isinstance(value, Mapping):
        inline_table = tomlkit.inline_table()
        inline_table.update({name: _format_literal(item) for name, item in value.items()})
        return inline_table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_format_literal, value))
        return array.multiline(len(str(value)) > 80)
    if isinstance(value, str) and '"' in value and value.isprintable() and "'''" not in value:
        return tomlkit.string(value, literal=True, multiline=True)
    return value


def format_comment(text: str) -> str:
    return f"# {replace_unprintable(text)}"


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def format_names(names: Iterable[str], max_length: int = 100) -> str:
    names = [name[:max_length] for name in names]
    return ", ".join(names[:MAX_LISTED]) + ", ..." * (len(names) > MAX_LISTED)


def _to_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
