"""Every backtest that a project has run, stored in PROJECT/results with its settings."""

import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from travel_dagster.errors import TravelError
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.experiments.recipes import hash_recipe, resolve_settings
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.store.artifact import Artifact, compute_digest
from travel_dagster.store.files import read_json, write_atomically, write_json, write_parquet
from travel_dagster.store.fingerprint import fingerprint
from travel_dagster.store.store import FORMAT, validate_format

RESULTS_ASSET = "experiments"
UNMEASURED_SECTIONS = {"export", "scenarios", "promotion", "automation", "service", "cluster"}
"""These change no result, and may hold addresses with secrets."""
UNVERIFIED_NOTE = (
    "{} is not verified against leakage: its scores were imported, so nothing shows that they "
    "used only events from before each request."
)


@dataclass(frozen=True)
class Result:
    directory: Path
    facts: dict[str, Any]

    @property
    def number(self) -> int:
        return int(self.directory.name.split("-")[0])

    @property
    def is_run(self) -> bool:
        """Whether `run` stored it. The others come from a notebook or from imported scores."""
        return "experiment" not in self.facts

    @property
    def is_imported(self) -> bool:
        return self.facts.get("experiment", {}).get("imported", False)

    def annotate(self, **facts: str) -> "Result":
        """Store `facts`, such as a name or a note, and return the updated result."""
        write_json(self.directory / "result.json", self.facts | facts)
        return Result(self.directory, self.facts | facts)

    def list_tracks(self, strategy: str) -> list[str]:
        return [
            name for name, track in self.facts["tracks"].items() if strategy in track["strategies"]
        ]

    def read_table(self, track: str, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.directory / f"{track}_{name}.parquet", glob=False)


def get_measured_settings(project: ProjectFolder) -> dict[str, Any]:
    """Return the settings in travel.toml that can change a result, without defaults."""
    return project.config.model_dump(
        mode="json", exclude=UNMEASURED_SECTIONS, exclude_unset=True, exclude_none=True
    )


def build_record(
    project: ProjectFolder, tracks: Mapping[str, BacktestResults], data_version: str
) -> Artifact:
    """Return a result's `facts` and `tables`. Users are numbered, so that no id is retained."""
    plan, tables = project.plan, {}
    for track, pooled in tracks.items():
        tables[f"{track}_requests"] = pooled.requests.select(
            "period", "request", pl.col("traveller").rank("dense"), pl.col("^segment\\..*$")
        )
        scores = pooled.results.select("strategy", "period", "request", *pooled.interval_metrics)
        tables[f"{track}_results"] = scores.sort("strategy", "period", "request")
    facts = {
        "data": data_version[:8],
        "last_day": str(plan.manifest.last_day),
        "seed": project.config.seed,
        "k": project.config.evaluation.k,
        "settings": get_measured_settings(project),
        "resolved": resolve_settings(project),
        "tracks": {track: _describe_track(project, pooled) for track, pooled in tracks.items()},
    }
    return {"facts": facts, "tables": tables}


def _describe_track(project: ProjectFolder, pooled: BacktestResults) -> dict[str, Any]:
    means = pooled.get_metric_values("ndcg").mean(axis=0).tolist()
    debiased = [] if pooled.position_bias is None else ["debiased"]
    request_keys = pooled.requests.select(
        "period", "timestamp", "traveller", pl.col("^(target|request_id)$")
    )
    return {
        "requests": request_keys.height,
        # Two results can be paired on the periods whose requests hash alike.
        "periods": {
            period: fingerprint(project.config.evaluation.k, rows.write_csv(), *debiased)
            for (period,), rows in request_keys.partition_by("period", as_dict=True).items()
        },
        "strategies": {
            name: {"recipe": _get_recipe_id(project, name), "ndcg": mean}
            for name, mean in zip(pooled.strategies, means, strict=True)
        },
    }


def _get_recipe_id(project: ProjectFolder, name: str) -> str:
    return hash_recipe(project, name)[:8] if name in project.plan.strategies else name


def save_result(project: ProjectFolder, record: Artifact) -> None:
    """Store `record` as the next result, unless an equal one is stored already."""
    if record["tables"]:
        _store_record(project, record)


def save_experiment(
    project: ProjectFolder, track: str, paired: BacktestResults, note: str, **details: Any
) -> Result:
    """Store `paired`: a strategy as it is, then the experiment, whose settings `project` has.

    `details` are JSON values that describe the experiment.
    """
    rival, name = paired.strategies
    record = build_record(project, {track: paired}, project.get_entry("dataset").digest)
    strategies = record["facts"]["tracks"][track]["strategies"]
    # A notebook's code has no stable digest, so the scores identify what was tried.
    strategies[name]["recipe"] = compute_digest(
        paired.results.filter(strategy=name)["ndcg"].to_numpy()
    )[:8]
    del strategies[rival]["recipe"]
    record["facts"] |= {"name": name, "experiment": {"row": name, **details}}
    result = _store_record(project, record)
    return result.annotate(note=note) if note else result


def list_recipes(results: list[Result], track: str, periods: set[tuple[str, str]]) -> set[str]:
    """Return the distinct recipes that `results` measured on any of `periods` of `track`."""
    summaries = [result.facts["tracks"].get(track) for result in results]
    return {
        strategy["recipe"]
        for summary in summaries
        if summary and periods & set(summary["periods"].items())
        for strategy in summary["strategies"].values()
        if "recipe" in strategy
    }


def count_experiments(project: ProjectFolder, result: Result) -> int:
    """Return how many distinct experiments were measured on the requests of `result`."""
    ((track, summary),) = result.facts["tracks"].items()
    experiments = [each for each in list_all_results(project) if not each.is_run]
    return len(list_recipes(experiments, track, set(summary["periods"].items())))


def _store_record(project: ProjectFolder, record: Artifact) -> Result:
    key, results = _hash_record(record), list_all_results(project)
    for result in results:
        if result.directory.name.endswith(key):
            return result
    number = max((result.number for result in results), default=0) + 1
    directory = project.path / "results" / f"{number:04}-{key}"
    header = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "code": project.code_version[:8],
        "commit": _read_git_commit(project.path),
    }
    with write_atomically(directory) as draft:
        write_json(draft / "result.json", header | record["facts"])
        for name, table in record["tables"].items():
            write_parquet(table, draft / f"{name}.parquet", compression="zstd", statistics=False)
    return Result(directory, header | record["facts"])


def _read_git_commit(directory: Path) -> str | None:
    """Return the commit of the repository around `directory`, plus `-dirty` if it has changes."""
    if shutil.which("git") is None:
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    return process.stdout.strip() or None


def _hash_record(record: Artifact) -> str:
    return compute_digest({part: record[part] for part in ("facts", "tables")})[:12]


def list_results(project: ProjectFolder) -> list[Result]:
    """Return the results of runs, oldest first."""
    return [result for result in list_all_results(project) if result.is_run]


def list_all_results(project: ProjectFolder) -> list[Result]:
    """Return the results of runs and of experiments, oldest first."""
    results = [
        Result(path.parent, read_json(path))
        for path in project.path.glob("results/[0-9]*-*/result.json")
    ]
    for result in results:
        validate_format(result.facts["format"], result.directory)
    return sorted(results, key=lambda result: result.number)


def find_result(project: ProjectFolder, number: int | None = None) -> Result:
    """Return the result `number`, or by default that of the latest run."""
    results = list_results(project) if number is None else list_all_results(project)
    if not results:
        raise TravelError(
            f"Nothing has been measured yet. `travel-dagster run {project.path}` keeps a result."
        )
    if number is None:
        entry = project.store.get_current(RESULTS_ASSET)
        key = _hash_record(project.store.load(entry)) if entry else ""
        return next(
            (result for result in reversed(results) if result.directory.name.endswith(key)),
            results[-1],
        )
    for result in results:
        if result.number == number:
            return result
    raise TravelError(
        f"There is no result {number}. `travel-dagster history {project.path}` lists them."
    )
