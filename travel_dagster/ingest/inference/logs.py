"""Tell which sources are logs of events, which are logs of impressions, and which are neither."""

from collections.abc import Sequence

from travel_dagster.dataset.schema import LOGS
from travel_dagster.errors import TravelError
from travel_dagster.ingest.inference.draft import MAX_LISTED, Answers, format_names
from travel_dagster.ingest.inference.event_names import SKIP
from travel_dagster.ingest.inference.keys import LISTINGS, compute_overlap, infer_log_keys
from travel_dagster.ingest.inference.names import ORDER_ID_WORDS, ROLE_WORDS
from travel_dagster.ingest.inference.profiles import Profile
from travel_dagster.ingest.inference.roles import Roles, match_roles

VISITOR_ROLES = {"user_id", "anonymous_id", "session_id"}
_ITEM_ROLES = {"item_id", "deal_id"}
_MAX_ROWS_PER_ID = 1.2


def find_logs(profiles: Sequence[Profile], answers: Answers) -> dict[str, list[Roles]]:
    """Return the sources of `events` and of `impressions`, the main one of each first."""
    candidates = [_match_as_log(profile, answers) for profile in profiles]
    if len(profiles) > 1:
        candidates = [roles for roles in candidates if not _is_listing(roles)]
    # A source that merely has a date is the log only for want of a more evident one.
    candidates = list(filter(_is_evident_log, candidates)) or candidates
    dated = sorted((roles for roles in candidates if roles.time), key=_rank_log)
    if not dated:
        raise _build_no_log_error(candidates, profiles)
    logs = {}
    for table in LOGS:
        if sources := [roles for roles in dated if roles.table == table]:
            main, *others = sources
            logs[table] = [main, *(log for log in others if _continues(log, main))]
    all_logs = [log for sources in logs.values() for log in sources]
    log_profiles = [log.profile for log in all_logs]
    for log in all_logs:
        infer_log_keys(log, [profile for profile in profiles if profile not in log_profiles])
    return logs


def is_event_log(profile: Profile) -> bool:
    roles = match_roles("events", profile, Answers())
    return bool(roles.time) and _count_keys(roles) == 2


def _match_as_log(profile: Profile, answers: Answers) -> Roles:
    """Impressions have positions and labels. A source that is named so may lack one of them."""
    roles = match_roles("impressions", profile, answers)
    names = roles.columns.keys()
    is_named = profile.table_by_name == "impressions" and names & {"position", "request_id"}
    is_labelled = "position" in names and names & {"clicked", "purchased"}
    return roles if is_named or is_labelled else match_roles("events", profile, answers)


def _count_keys(roles: Roles) -> int:
    """Return how many of the visitor and the item have a column."""
    return sum(not keys.isdisjoint(roles.columns) for keys in (VISITOR_ROLES, _ITEM_ROLES))


def _is_named(roles: Roles) -> bool:
    profile = roles.profile
    return profile.table_by_name == roles.table or profile.event_by_name not in (None, SKIP)


def _is_evident_log(roles: Roles) -> bool:
    is_named = _is_named(roles) and roles.time is not None
    return roles.table == "impressions" or _count_keys(roles) == 2 or is_named


def _is_listing(roles: Roles) -> bool:
    """Return whether the source is named for another table, and nothing refutes that.

    A listing has a row for each id, so `user_history` with many dated rows a user is none.
    """
    table = roles.profile.table_by_name
    key = next((roles.columns.get(role) for role in LISTINGS if LISTINGS[role] == table), None)
    max_row_count = (
        _MAX_ROWS_PER_ID * len(roles.profile.sources) * (key.distinct_count if key else 0)
    )
    has_repeats = key and roles.time and len(key.non_null) > max_row_count
    is_history = has_repeats and not roles.profile.find_columns(
        ROLE_WORDS["features"]["valid_from"]
    )
    return table not in (None, *LOGS) and not is_history and not _is_evident_log(roles)


def _rank_log(roles: Roles) -> tuple[int, ...]:
    is_skipped = roles.profile.event_by_name == SKIP
    return -_count_keys(roles), is_skipped, -_is_named(roles), -roles.profile.rows.height


def _continues(log: Roles, main: Roles) -> bool:
    """Return whether `log` has further rows of the table whose main source is `main`."""
    assert log.time and main.time
    shared_settings = [
        (roles.profile.format_settings.get("sheet"), roles.profile.has_header)
        for roles in (log, main)
    ]
    if shared_settings[0] != shared_settings[1] or log.time.sql != main.time.sql:
        return False
    if not log.profile.has_header:  # all files share one mapping, by position
        return _is_named(log) and log.time.setting == main.time.setting
    if log.table == "impressions":
        return "item_id" in log.columns
    if log.profile.event_by_name == main.profile.event_by_name and _repeats_orders(log, main):
        return False
    is_unnamed_part = not _is_named(main) and log.profile.event_by_name != SKIP
    return _count_keys(log) == 2 and (_is_named(log) or is_unnamed_part)


def _repeats_orders(log: Roles, main: Roles) -> bool:
    """Return whether `log` is about the orders of `main`, as their amendments or payments are."""
    return any(
        compute_overlap(column.non_null, main.profile.columns[column.name].non_null) > 0.9
        for column in log.profile.find_columns(ORDER_ID_WORDS)
        if column.name in main.profile.columns
    )


def _build_no_log_error(candidates: Sequence[Roles], profiles: Sequence[Profile]) -> TravelError:
    if candidates and (len(profiles) == 1 or _is_evident_log(candidates[0])):
        profile = candidates[0].profile
        return TravelError(
            f"{profile} has no time column, and a backtest needs one: it trains on the past and "
            "measures on what followed. Export the time of each row too, or name its column with "
            f"--column timestamp=NAME. The columns are: {format_names(profile.columns)}."
        )
    headers = "".join(
        f"\n  {profile}: {format_names(profile.columns)}" for profile in profiles[:MAX_LISTED]
    )
    return TravelError(
        "No source looks like a log, with a user, an item and a time. Name its columns with "
        f"--column, as in --column timestamp=NAME. The columns are:{headers}"
    )
