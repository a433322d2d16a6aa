"""Find the dated tables of precomputed features, and draft a section for each."""

import re
from collections.abc import Sequence

from travel_dagster.ingest.inference.draft import Answers, TableDraft
from travel_dagster.ingest.inference.further_columns import find_unusable_reason, leave_out
from travel_dagster.ingest.inference.names import has_token
from travel_dagster.ingest.inference.profiles import Profile
from travel_dagster.ingest.inference.roles import Roles, match_roles


def find_feature_tables(profiles: Sequence[Profile], answers: Answers) -> dict[str, list[Roles]]:
    """Return, by section, the sources that are named as features and have a key and a date."""
    sections: dict[str, list[Roles]] = {}
    for profile in profiles:
        labels = [label for label in profile.labels if has_token(label, ["feature", "features"])]
        roles = match_roles("features", profile, answers) if labels else None
        if roles and "valid_from" in roles.columns and len(roles.columns) > 1:
            name = "_".join(re.findall("[a-z]+", labels[0].lower()))[:60]
            sections.setdefault(f"features.{name}", []).append(roles)
    return sections


def draft_feature_table(section: str, sources: Sequence[Roles]) -> TableDraft:
    draft = TableDraft(section)
    for roles in sources:
        roles.write_columns(draft)
        for column in roles.unused_columns:
            if reason := find_unusable_reason(column):
                leave_out(draft, column, reason)
    return draft
