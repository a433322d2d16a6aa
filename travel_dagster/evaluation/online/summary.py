"""The results of tests on live traffic as sentences, a chart and a check."""

import json
from typing import Any

import polars as pl

from travel_dagster.core.checks import Check
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.evaluation.online.ab_test import DEFAULT_EFFECT, SAMPLE_RATIO_P_VALUE
from travel_dagster.evaluation.verdicts import MIN_USERS

SAMPLE_RATIO = "sample_ratio"
NO_TESTS = (
    "The served log has no list of an A/B test for a known user yet. The service writes the log "
    "every service.log_minutes, and when it stops."
)
MAX_DAYS = 365
"""A longer extrapolation of the traffic is not worth printing."""
HEADLINE_METRICS = ("paying_rate", "click_preference")
"""That of an A/B test, and that of interleaving."""


def summarise_ab_test(results: pl.DataFrame, effect: float = DEFAULT_EFFECT) -> Summary:
    """Return `results`, which were computed for `effect`, with a verdict on each challenger."""
    if results.is_empty():
        return Summary(results, {"verdict": NO_TESTS})
    challengers = results.filter(pl.col("verdict") != "control")
    groups = challengers.partition_by("experiment", "weights", "strategy")
    verdict = " ".join(_format_verdict(rows.to_dicts(), effect) for rows in groups)
    bars = results.filter(metric="paying_rate").drop_nulls("value")
    bars = bars.select(
        "value", "low", "high", arm=pl.format("{} {}: {}", "experiment", "weights", "strategy")
    )
    title = "Paying users per visitor, with always-valid intervals"
    chart = Chart("bars", title, bars, "arm", "value", interval=("low", "high"))
    return Summary(results, {"verdict": verdict, "effect": effect}, chart if bars.height else None)


def format_test_tables(results: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return a narrow table of text for each test in `results`, by its title."""
    tables = {}
    for rows in results.partition_by("experiment", "weights"):
        first = rows.row(0, named=True)
        weights = ", ".join(f"{k} {weight:g}" for k, weight in json.loads(first["weights"]).items())
        title = f"{first['experiment']}: {weights}. Day {first['days']}"
        tables[title] = format_table(rows)
    return tables


def format_table(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the results of one test, or a plan, as text. Empty columns are left out."""
    table = pl.DataFrame(map(_format_cells, rows.to_dicts()))
    return table.select(column for column in table if (column != "").any())


def _format_cells(row: dict[str, Any]) -> dict[str, str]:
    def format_cell(template: str, column: str) -> str:
        return "" if row.get(column) is None else template.format(row[column])

    is_money = row["metric"] == "revenue_per_user"
    return {
        "metric": row["metric"],
        "strategy": format_cell("{}", "strategy"),
        "users": format_cell("{:,}", "users"),
        "value": format_cell("{:,.2f}" if is_money else "{:.2%}", "value"),
        "gain": "" if row.get("gain_low") is None else _format_gain(row),
        "verdict": format_cell("{}", "verdict"),
        "CUPED": format_cell("{:.0%}", "variance_reduction"),
        "users needed": format_cell("{:,}", "users_needed"),
        "days needed": _format_days(row["days_needed"]),
    }


def _format_verdict(rows: list[dict[str, Any]], effect: float) -> str:
    """Return a sentence on the `rows` of one challenger, which has a row for each metric."""
    headline = next(row for row in rows if row["metric"] in HEADLINE_METRICS)
    subject = f"In {headline['experiment']}, {headline['strategy']}"
    if headline["verdict"] == "too few users":
        return f"{subject} has too few users for a verdict: each arm needs {MIN_USERS}."
    if headline["verdict"] == "broken split":
        return f"{subject} has no verdict, because users are not split as the weights say."
    findings: dict[str, list[str]] = {}
    for row in rows:
        if row["verdict"] in ("better", "worse"):
            finding = f"{row['metric']} ({_format_gain(row)})"
            findings.setdefault(row["verdict"], []).append(finding)
    if findings:
        clauses = (f"{verdict} in {', '.join(each)}" for verdict, each in findings.items())
        return f"{subject} is {', but '.join(clauses)}."
    sentence = f"{subject} shows no clear difference from the control on day {headline['days']}."
    if headline["users_needed"] is None:
        return sentence
    return (
        f"{sentence} Detecting a change of {100 * effect:g}% in {headline['metric']} takes about "
        f"{headline['users_needed']:,} users and {_format_days(headline['days_needed'])} days."
    )


def _format_days(days: int | None) -> str:
    if days is None:
        return ""
    return str(days) if days <= MAX_DAYS else f"over {MAX_DAYS}"


def _format_gain(row: dict[str, Any]) -> str:
    scale, unit = (1, "") if row["metric"] == "revenue_per_user" else (100, " points")
    gain, low, high = (scale * row[name] for name in ("gain", "gain_low", "gain_high"))
    return f"{gain:+.2f}{unit}, {low:+.2f} to {high:+.2f}"


def check_sample_ratio(results: pl.DataFrame) -> Check:
    mismatches = results.filter(pl.col("sample_ratio_p") < SAMPLE_RATIO_P_VALUE)
    if mismatches.is_empty():
        return Check(SAMPLE_RATIO, True, "Users are split as the weights say.")
    experiments = ", ".join(mismatches["experiment"].unique(maintain_order=True))
    return Check(
        SAMPLE_RATIO,
        False,
        f"In {experiments}, users are not split as the weights say (p < {SAMPLE_RATIO_P_VALUE}). "
        "Look for lost lists or hosts with different settings before you trust the result.",
    )
