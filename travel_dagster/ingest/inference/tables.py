"""Assign every source to an input table, and assemble the drafts of all tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from travel_dagster.dataset.schema import INPUT_TABLES, LOGS, REQUIRED, Event
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.ingest.file_config import Source, format_source
from travel_dagster.ingest.inference.draft import (
    Answers,
    Question,
    TableDraft,
    format_comment,
    format_names,
)
from travel_dagster.ingest.inference.event_names import SKIP
from travel_dagster.ingest.inference.event_types import infer_event_types
from travel_dagster.ingest.inference.events import draft_events, resolve_visitor_columns
from travel_dagster.ingest.inference.feature_tables import draft_feature_table, find_feature_tables
from travel_dagster.ingest.inference.impressions import draft_impressions, draft_packed_impressions
from travel_dagster.ingest.inference.keys import LISTINGS
from travel_dagster.ingest.inference.listings import draft_listing, find_listings
from travel_dagster.ingest.inference.locations import locate_data
from travel_dagster.ingest.inference.logs import find_logs
from travel_dagster.ingest.inference.names import ROLE_WORDS, split_words
from travel_dagster.ingest.inference.profiles import Profile, build_profiles
from travel_dagster.ingest.inference.reshaping import reshape_profiles
from travel_dagster.ingest.inference.roles import Roles, match_roles, validate_answers
from travel_dagster.ingest.inference.stays import infer_stay

# An `id` and an item, or a city and a date, are too common to identify an unnamed source.
_TYPICAL_COLUMNS = {
    "deals": split_words("deal_id offer_id ticket_id"),
    "weather": split_words("temperature temp rain precipitation 气温"),
    "availability": ROLE_WORDS["availability"]["available"],
}
_AUXILIARY_TABLES = [
    name for name in INPUT_TABLES if name not in (*LOGS, *LISTINGS.values(), "features")
]


@dataclass(frozen=True)
class InferredTables:
    drafts: list[TableDraft]
    unused_sources: list[str]
    has_offsets: bool
    """Whether the log's times are instants. If not, the project's time zone decides them."""

    @property
    def questions(self) -> list[Question]:
        return [question for draft in self.drafts for question in draft.questions.values()]

    def format_toml(self, *, mark_questions: bool = True) -> str:
        sections = [draft.format_toml(mark_questions=mark_questions) for draft in self.drafts]
        if self.unused_sources:
            sections.append(format_comment(f"Not used: {format_names(self.unused_sources)}") + "\n")
        return "\n".join(sections)


class TableInference:
    """Samples the sources once, and infers the tables again after each answer."""

    def __init__(
        self, data: str | Path, project_directory: Path, encoding: str | None = None
    ) -> None:
        self._location = locate_data(data, project_directory)
        sources, root = self._location.sources, self._location.root
        profiles, self._read_errors = build_profiles(sources, root, encoding)
        self._profiles = reshape_profiles(profiles)

    def infer_tables(self, answers: Answers | None = None) -> InferredTables:
        answers = answers or Answers()
        validate_answers(answers, self._profiles)
        feature_tables = find_feature_tables(self._profiles, answers)
        try:
            tables = find_logs(self._list_unused(feature_tables), answers)
        except TravelError as error:  # the log may be a .txt file that could not be read
            raise next(iter(self._read_errors), error) from None
        main_log = next(iter(tables.values()))[0]
        for log in tables.get("events", ()):
            resolve_visitor_columns(log)
        for log in chain.from_iterable(tables.values()):
            infer_stay(log)
        tables |= feature_tables
        for name in _AUXILIARY_TABLES:
            tables[name] = _find_by_required_columns(name, self._list_unused(tables), answers)
        for role, name in LISTINGS.items():
            tables[name] = find_listings(role, main_log, self._list_unused(tables), answers)
        tables = {name: sources for name, sources in tables.items() if sources}
        drafts = self._draft_tables(tables, main_log, answers)
        for name, sources in tables.items():
            drafts[name].settings = self._build_source_settings(sources) | drafts[name].settings
        used = _list_sources([roles for group in tables.values() for roles in group])
        used += [source for other, *_ in main_log.profile.list_joins() for source in other.sources]
        unused = [source for source in self._location.sources if source not in used]
        return InferredTables(
            sorted(drafts.values(), key=lambda draft: INPUT_TABLES.index(draft.name.split(".")[0])),
            [format_source(source, self._location.root) for source in unused],
            has_offsets=bool(main_log.time and main_log.time.has_offset),
        )

    def _list_unused(self, tables: dict[str, list[Roles]]) -> list[Profile]:
        used = [roles.profile for sources in tables.values() for roles in sources]
        return [profile for profile in self._profiles if profile not in used]

    def _draft_tables(
        self, tables: dict[str, list[Roles]], main_log: Roles, answers: Answers
    ) -> dict[str, TableDraft]:
        """Return the drafts by table. Adds impressions to `tables` if the event log packs them."""
        drafts = []
        logs = [(log, infer_event_types(log, answers)) for log in tables.get("events", ())]
        _validate_event_answers(answers, [value for _, types in logs for value in types.values])
        if "impressions" in tables:
            drafts.append(draft_impressions(tables["impressions"]))
        elif packed_impressions := draft_packed_impressions(*logs[0]):
            drafts.append(packed_impressions)
            tables["impressions"] = [main_log]
        if logs:
            derived_tables = [name for name in LISTINGS.values() if name not in tables]
            drafts += draft_events(logs, self._location.root, derived_tables)
        for role, name in LISTINGS.items():
            if name in tables:
                drafts.append(draft_listing(role, tables[name], main_log))
        for name in tables.keys() & _AUXILIARY_TABLES:
            drafts.append(TableDraft(name))
            for roles in tables[name]:
                roles.write_columns(drafts[-1])
        drafts += [draft_feature_table(name, tables[name]) for name in tables if "." in name]
        return {draft.name: draft for draft in drafts}

    def _build_source_settings(self, group: Sequence[Roles]) -> dict[str, Any]:
        settings = self._location.build_settings(_list_sources(group))
        for roles in group:
            settings |= roles.profile.format_settings | self._build_reshaping_settings(
                roles.profile
            )
        return settings

    def _build_reshaping_settings(self, profile: Profile) -> dict[str, Any]:
        if not profile.reshaping:
            return {}
        joins = [
            self._location.build_settings(other.sources)
            | other.format_settings
            | {"on": column_name}
            | ({"key": key} if key != column_name else {})
            for other, key, column_name in profile.list_joins()
        ]
        if not joins:
            return {"explode": [profile.reshaping.column_name]}
        return {"join": joins if len(joins) > 1 else joins[0]}


def _list_sources(group: Sequence[Roles]) -> list[Source]:
    return [source for roles in group for source in roles.profile.sources]


def _find_by_required_columns(
    table: str, profiles: Sequence[Profile], answers: Answers
) -> list[Roles]:
    """Return the sources named for `table`, or else unnamed ones, that have its columns."""
    profiles = [profile for profile in profiles if profile.table_by_name in (table, None)]
    candidates = [match_roles(table, profile, answers) for profile in profiles]
    matches = [roles for roles in candidates if set(REQUIRED[table]) <= roles.columns.keys()]
    named = [roles for roles in matches if roles.profile.table_by_name]
    return named or [
        roles for roles in matches if roles.profile.find_columns(_TYPICAL_COLUMNS.get(table, ()))
    ]


def _validate_event_answers(answers: Answers, values: list[str]) -> None:
    event_types = [*Event.__members__, SKIP]
    for value, event_type in answers.event_types.items():
        if value not in values:
            raise TravelError(
                f"--event {value}: the log has no such event. {format_suggestion(value, values)}"
            )
        if event_type not in event_types:
            hint = format_suggestion(event_type, event_types)
            raise TravelError(f"--event {value}: {event_type!r} is no event type. {hint}")
