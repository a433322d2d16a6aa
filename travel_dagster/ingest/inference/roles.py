"""Assign the columns of a profile to standard columns, by name and confirmed by value."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from travel_dagster.dataset.schema import COLUMNS, DATE, FLAG, NUMBER, RANGES, TEXT, TIME
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.ingest.inference.draft import NONE, Answers, Question, TableDraft
from travel_dagster.ingest.inference.names import ROLE_WORDS, has_id_suffix, has_token, split_words
from travel_dagster.ingest.inference.profiles import (
    MIN_EVIDENCE_ROWS,
    Column,
    Profile,
    compute_share,
)
from travel_dagster.ingest.inference.timestamps import TimeSource, find_time_source
from travel_dagster.ingest.readers.cells import map_synonyms, to_flags
from travel_dagster.ingest.readers.words import EVENT_WORDS, KIND_WORDS, normalize_name

_TYPES = {role: dtype for columns in COLUMNS.values() for role, dtype in columns.items()}
_TYPES |= {"capacity": NUMBER, "available": FLAG}  # A number of units passes as a flag.
_ID_ROLES = ("user_id", "anonymous_id", "session_id", "item_id", "deal_id", "request_id")
_GROUP_TOKENS = split_words(
    "guest passenger person traveller traveler visitor client account profile"
)
# A column with a standard name is meant for its role, so the checks should report its bad values.
_MIN_VALID_SHARE, _MIN_VALID_SHARE_OF_STANDARD_NAME = 0.985, 0.5


@dataclass
class Roles:
    """The standard columns of one profile as the table `table`."""

    table: str
    profile: Profile
    columns: dict[str, Column] = field(default_factory=dict)
    time: TimeSource | None = None
    computed: dict[str, dict[str, str]] = field(default_factory=dict)
    """The settings of the roles that no single column holds."""
    answered: set[str] = field(default_factory=set)
    """The roles that the user has decided, with a column or with `none`."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For a role that was not inferred from its column's name, the evidence."""
    questions: dict[str, Question] = field(default_factory=dict)
    consumed_names: set[str] = field(default_factory=set)
    """Columns that settings other than `columns` read."""

    @property
    def used_names(self) -> set[str]:
        time_columns = self.time.columns if self.time else ()
        names = {column.name for column in (*self.columns.values(), *time_columns)}
        return names | self.consumed_names

    @property
    def unused_columns(self) -> list[Column]:
        used_names = self.used_names
        return [column for name, column in self.profile.columns.items() if name not in used_names]

    def assign(self, role: str, column: Column, reason: str) -> None:
        """Give `role` to `column`, which loses any other role."""
        self.columns = {key: other for key, other in self.columns.items() if other is not column}
        self.columns[role], self.reasons[role] = column, reason

    def ask(self, role: str, candidates: Sequence[Column], *, optional: bool = False) -> None:
        """Record a question about `role`, and assume the first of `candidates` until then."""
        choices = {column.name: column.format_examples() for column in candidates}
        if optional:
            choices[NONE] = "the rows do not say"
        key = role if self.table in ("events", "impressions") else f"{self.table}.{role}"
        text = f"Which column of {self.profile} identifies the {role.removesuffix('_id')}?"
        self.questions[role] = Question(text, choices, key)
        self.assign(role, candidates[0], "")

    def write_columns(self, draft: TableDraft) -> None:
        for role, column in self.columns.items():
            draft.add_column(role, column.name)
        if self.time:
            draft.add_column("timestamp", self.time.setting)
        for role, setting in self.computed.items():
            draft.add_column(role, setting)
        draft.comments |= self.reasons
        draft.questions |= self.questions


def match_roles(table: str, profile: Profile, answers: Answers) -> Roles:
    """Return the roles that `answers` and the column names give to `profile` as `table`."""
    roles = Roles(table, profile)
    for role, name in answers.get_columns(table).items():
        columns = [
            column
            for column in profile.columns.values()
            if normalize_name(column.name) == normalize_name(name)
        ]
        if columns and role == "timestamp":
            roles.time = TimeSource((columns[0],))
        elif columns and (role in ROLE_WORDS[table] or role in COLUMNS[table]):
            roles.columns[role] = columns[0]
        if columns or name == NONE:
            roles.answered.add(role)
    if "timestamp" in COLUMNS[table] and not roles.time:
        roles.time = find_time_source(profile)
    words = {role: words for role, words in ROLE_WORDS[table].items() if role not in roles.answered}
    roles.columns |= match_columns(profile, words, roles.used_names)
    return roles


def match_columns(
    profile: Profile, role_words: Mapping[str, Sequence[str]], excluded: Iterable[str]
) -> dict[str, Column]:
    """Return for each role the best-named column whose values fit it. Earlier roles go first."""
    matches: dict[str, Column] = {}
    excluded = set(excluded)
    for role, words in role_words.items():
        for column in profile.find_columns(words, excluded):
            if fits_role(column, role):
                matches[role] = column
                excluded.add(column.name)
                break
    return matches


def fits_role(column: Column, role: str) -> bool:
    """Return whether the values of `column` can be read as the standard column `role`."""
    is_standard_name = normalize_name(column.name) == normalize_name(role)
    if column.subsample.is_empty():
        has_no_rows = len(column.values) < MIN_EVIDENCE_ROWS
        return has_no_rows or (is_standard_name and role not in ("user_id", "item_id"))
    dtype = _TYPES.get(role, TEXT)
    if dtype == NUMBER:
        is_valid = column.numbers.abs().is_between(*RANGES.get(role, (-math.inf, math.inf)))
    elif dtype == FLAG:
        is_valid = to_flags(column.subsample).is_not_null()
    elif dtype in (TIME, DATE):
        is_valid = column.times.is_not_null()
    elif role == "kind":
        is_valid = map_synonyms(column.subsample, KIND_WORDS).is_not_null()
    elif role in _ID_ROLES and not is_standard_name:
        return _can_be_id(column)
    else:
        return True
    threshold = _MIN_VALID_SHARE_OF_STANDARD_NAME if is_standard_name else _MIN_VALID_SHARE
    return compute_share(is_valid) >= threshold


def _can_be_id(column: Column) -> bool:
    """Refute names such as `guest` for a head count, or `activity` for an event type."""
    if column.match_share(r"^[\[{].*:") >= 0.5:  # a JSON object, whose fields are columns too
        return False
    if len(column.subsample) < MIN_EVIDENCE_ROWS or has_id_suffix(column.name):
        return True
    is_event_type = compute_share(map_synonyms(column.subsample, EVENT_WORDS).is_not_null()) >= 0.5
    is_group = has_token(column.name, _GROUP_TOKENS) and column.distinct_count < 10
    return not (is_group or is_event_type or column.is_flag)


def validate_answers(answers: Answers, profiles: Sequence[Profile]) -> None:
    names = list(dict.fromkeys(name for profile in profiles for name in profile.columns))
    for key, name in answers.columns.items():
        table, _, role = key.rpartition(".")
        if table and table not in ROLE_WORDS:
            raise TravelError(
                f"--column {key}: no such table. {format_suggestion(table, list(ROLE_WORDS))}"
            )
        tables = [table] if table else ["events", "impressions"]
        known_roles = [role for each in tables for role in {**COLUMNS[each], **ROLE_WORDS[each]}]
        if role not in known_roles:
            raise TravelError(
                f"--column {key}: no such column. {format_suggestion(role, known_roles)}"
            )
        if name != NONE and normalize_name(name) not in map(normalize_name, names):
            raise TravelError(
                f"--column {key}: there is no column {name!r}. {format_suggestion(name, names)}"
            )
