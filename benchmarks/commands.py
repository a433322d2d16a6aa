"""Times a default run on simulated data, then the other commands and the notebook API.

python benchmarks/commands.py DIRECTORY [EVENTS [SHAPE]]

The shapes are those of shapes.py, for up to two million events.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
from shapes import reshape_logs

from travel_dagster import Project
from travel_dagster.release.recommend import recommend

LISTS, CANDIDATES = 20_000, 25


def time_command(label: str, *arguments: object) -> None:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "travel_dagster.cli", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    print(
        f"{label}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB",
        flush=True,
    )


def time_call(label: str, function: Callable[[], object]) -> None:
    times = []
    for _ in range(2):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    print(f"{label}: {times[0]:.2f} s, again {times[1]:.3f} s", flush=True)


def hold_back_last_day(data: Path) -> dict[Path, Path]:
    """Truncate the logs in `data` by a day; return each log's path with that of its full copy."""
    full_files = {}
    for path in [*data.glob("events.*"), *data.glob("impressions.*")]:
        full_files[path] = path.rename(data.parent / path.name)
        csv, day = path.suffix == ".csv", pl.col("timestamp").cast(pl.String).str.head(10)
        rows = (
            pl.scan_csv(full_files[path], infer_schema=False)
            if csv
            else pl.scan_parquet(full_files[path])
        )
        earlier = rows.filter(day < rows.select(day.max()).collect().item())
        earlier.sink_csv(path) if csv else earlier.sink_parquet(path)
    return full_files


def main(directory: Path, events: str = "1000000", shape: str | None = None) -> None:
    data, path, single_request_path, out = (
        directory / name for name in ("data", "project", "one.parquet", "out.parquet")
    )
    time_command("--help", "--help")
    time_command("simulate", "simulate", data, "--events", events)
    if shape:
        reshape_logs(data, shape)
    full_files = hold_back_last_day(data)
    time_command("init", "init", path, "--data", data)
    time_command("run", "run", path)
    time_command("run with nothing to do", "run", path)
    for truncated, full in full_files.items():
        full.replace(truncated)
    time_command("run with one more day", "run", path)

    project = Project(path)
    latest = (
        project.load("events")["table"]
        .tail(50 * LISTS)
        .with_columns(pl.col("user_id", "city").cast(pl.String))
    )
    request_time = pl.col("timestamp").max() + pl.duration(hours=1)
    requests = latest.unique("user_id", keep="last", maintain_order=True).tail(LISTS)
    # Where there are fewer users, each asks several times.
    requests = requests[[row % requests.height for row in range(LISTS)]]
    number = pl.int_range(LISTS).cast(pl.String)
    requests = requests.select(
        "user_id", "city", "lat", "lon", request_id=number, timestamp=request_time
    )
    requests.head(1).write_parquet(single_request_path)
    for _ in range(3):
        time_command(
            "recommend, one request",
            "recommend",
            path,
            "--requests",
            single_request_path,
            "--out",
            out,
        )
    time_command("show leaderboard", "show", path, "leaderboard")
    time_command("show events", "show", path, "events")
    time_command("compare", "compare", path, "default", "best_sellers")
    time_command("export cities", "export", path, "cities", "--out", out)
    time_command("export users", "export", path, "users", "--out", out)
    time_command("tune, 5 trials", "tune", path, "--trials", 5)
    live_release = project.release.name
    time_command("rollback", "rollback", path)
    time_command("promote", "promote", path, live_release)

    request_path, candidate_path = directory / "requests.parquet", directory / "candidates.parquet"
    requests.write_parquet(request_path)
    item_ids = project.table("items").select("item_id").head(CANDIDATES)
    requests.select("request_id").join(item_ids, how="cross").write_parquet(candidate_path)
    batch_arguments = "recommend", path, "--requests", request_path, "--out", out
    time_command(f"recommend, {LISTS:,} requests", *batch_arguments)
    time_command(
        f"the same with {CANDIDATES} candidates", *batch_arguments, "--candidates", candidate_path
    )

    request = requests.select("user_id", "city", "timestamp").row(0, named=True)
    time_call("Project.table", lambda: project.table("item_cf"))
    time_call("Project.recommend", lambda: project.recommend(**request))
    time_call("Project.explain", lambda: project.explain(**request))
    time_call("Project.overlap", project.overlap)

    time_call(f"{LISTS:,} lists", lambda: recommend(project.release, requests))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
