"""The stored results as a table, each with its changes from the previous one."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.experiments.results import Result, find_result, list_all_results
from travel_dagster.project.folder import ProjectFolder


def build_history(project: ProjectFolder, strategy: str) -> pl.DataFrame:
    """Return a row for each result, oldest first, with the NDCG of `strategy` and of the best."""
    latest, results, rows = find_result(project), list_all_results(project), []
    known_strategies = {
        name
        for result in results
        for track in result.facts["tracks"].values()
        for name in track["strategies"]
    }
    if strategy not in known_strategies:
        suggestion = format_suggestion(strategy, sorted(known_strategies))
        raise TravelError(f"No result has a strategy {strategy!r}. {suggestion}")
    last_run: Result | None = None
    for result in results:
        facts = result.facts
        track = facts["tracks"][next(iter(result.list_tracks(strategy) or facts["tracks"]))]
        ndcg = {name: metrics["ndcg"] for name, metrics in track["strategies"].items()}
        changes: list[str] = list_changes(last_run, result) if last_run else []
        rows.append(
            {
                "result": result.number,
                "current": result.number == latest.number,
                "time": facts["time"],
                "last_day": facts["last_day"],
                "data": facts["data"],
                "seed": facts["seed"],
                "requests": track["requests"],
                "ndcg": ndcg.get(strategy),
                "leader": max(ndcg, key=ndcg.__getitem__),
                "leader_ndcg": max(ndcg.values()),
                "changed": "; ".join([*_describe_experiment(result), *changes]),
                **{key: facts.get(key) for key in ("name", "note", "commit")},
            }
        )
        last_run = result if result.is_run else last_run
    return pl.DataFrame(rows, infer_schema_length=None)


def _describe_experiment(result: Result) -> list[str]:
    if result.is_imported:
        return ["imported scores, not verified against leakage"]
    return [] if result.is_run else ["backtest from Python"]


def build_standings(facts: dict[str, Any]) -> pl.DataFrame:
    rows = [
        (name, track, summary["requests"], metrics["ndcg"], metrics.get("recipe"))
        for track, summary in facts["tracks"].items()
        for name, metrics in sorted(
            summary["strategies"].items(), key=lambda pair: -pair[1]["ndcg"]
        )
    ]
    schema = {"strategy": str, "track": str, "requests": int, "ndcg": float, "recipe": str}
    return pl.DataFrame(rows, schema, orient="row")


def list_changes(before: Result, after: Result) -> list[str]:
    old, new = (dict(flatten_settings(result.facts["settings"])) for result in (before, after))
    return [
        *(
            f"{key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in new.items()
            if old.get(key) != value
        ),
        *(f"{key} unset" for key in old if key not in new),
        *(f"new {part}" for part in ("data", "code") if before.facts[part] != after.facts[part]),
    ]


def flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
