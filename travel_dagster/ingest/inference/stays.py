"""Infer the dates and the party of a stay from a booking window, a length and head counts."""

from travel_dagster.ingest.inference.names import has_token, list_count_names, split_words
from travel_dagster.ingest.inference.roles import Roles
from travel_dagster.ingest.inference.sql import quote_name

_LEAD_DAYS = "booking_window lead_time lead_days days_to_check_in days_to_arrival 提前天数"
_NIGHTS = f"length_of_stay stay_length los 入住天数 {list_count_names('nights')}"
_WEEK_NIGHTS = f"stays_in_week_nights {list_count_names('week_nights')}"
_WEEKEND_NIGHTS = f"stays_in_weekend_nights {list_count_names('weekend_nights')}"
_ADULTS, _CHILDREN = list_count_names("adults 成人数"), list_count_names("children kids 儿童数")


def infer_stay(log: Roles) -> None:
    """Compute those of `check_in`, `check_out` and `guests` that no column of `log` holds."""
    check_out = log.columns.get("check_out")
    has_arrival = "check_in" in log.columns or (log.time and log.time.is_stay_date)
    is_open = not has_arrival and log.answered.isdisjoint({"check_in", "check_out"})
    if check_out and is_open and has_token(check_out.name, ["departure"]):
        log.assign("check_in", check_out, "a departure without an arrival starts the trip")
    nights = _format_sum(log, _NIGHTS) or _format_sum(log, _WEEK_NIGHTS, _WEEKEND_NIGHTS)
    lead_days = _format_sum(log, _LEAD_DAYS)
    if log.time and log.time.is_stay_date:
        lead_days = "0" if nights or "check_out" in log.columns else None
    known_roles = {*log.columns, *log.answered}
    if lead_days and "check_in" not in known_roles:
        log.computed["check_in"] = {"sql": lead_days, "days_after": "timestamp"}
    if nights and "check_out" not in known_roles and "check_in" in log.columns | log.computed:
        log.computed["check_out"] = {"sql": nights, "days_after": "check_in"}
    party = _format_sum(log, _ADULTS, _CHILDREN)
    if party and "guests" not in known_roles:
        log.computed["guests"] = {"sql": party}


def _format_sum(log: Roles, *terms: str) -> str | None:
    """Return the SQL sum of the numeric columns that `terms` name. Only the first is required."""
    names = []
    for words in terms:
        columns = log.profile.find_columns(split_words(words), log.used_names)
        names += [quote_name(column.name) for column in columns if column.is_numeric][:1]
        if not names:
            return None
    if len(names) == 1:
        return names[0]
    first, *others = (f"TRY_CAST({name} AS DOUBLE)" for name in names)
    return " + ".join([first, *(f"COALESCE({number}, 0)" for number in others)])
