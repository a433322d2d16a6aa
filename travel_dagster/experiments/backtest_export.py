"""Writes what a model outside the project needs to be measured on the backtest's requests."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from travel_dagster.config.plan import get_evaluated_periods
from travel_dagster.dataset.frames import build_candidate_frame, build_request_frame
from travel_dagster.engine.chunks import CHUNK_SIZE
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.engine.strategy import Strategy
from travel_dagster.errors import TravelError
from travel_dagster.experiments.backtest import BacktestStages, load_all
from travel_dagster.experiments.recipes import get_strategy
from travel_dagster.project import steps
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import build_backtest_engine
from travel_dagster.rank.features import compute_features
from travel_dagster.rank.sample_frame import build_sample_frame
from travel_dagster.rank.samples import Samples
from travel_dagster.store.files import write_table

Part = tuple[str, str, pl.DataFrame]
"""A table's name, the name of one of its files, and that file's rows."""


def write_backtest(
    project: ProjectFolder, output_directory: Path, strategy: str, candidates: bool = False
) -> dict[str, int]:
    """Write each table as a directory of Parquet files, and return the tables' row counts.

    The tables are `requests`, `training_samples` and, with `candidates`, each request's candidates
    and their features.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        raise TravelError(f"{output_directory} is not empty. Choose a new directory.")
    row_counts: dict[str, int] = {}
    for table, file_name, rows in _generate_parts(project, strategy, candidates):
        write_table(rows, output_directory / table / f"{file_name}.parquet")
        row_counts[table] = row_counts.get(table, 0) + rows.height
    return row_counts


def _generate_parts(project: ProjectFolder, name: str, candidates: bool) -> Iterator[Part]:
    strategy, periods = get_strategy(project, name), project.plan.periods
    if strategy.ranker is None:
        raise TravelError(f"The strategy {name} has no ranker, so it has no training samples.")
    track = project.plan.get_training_track(name)
    stages = BacktestStages(project, strategy.offers, periods, {})
    indexes = range(1, len(periods))
    samples = {index: Samples(**stages.get_samples(name, index).load()) for index in indexes}
    # All files of a table have the same columns, so that it can be read as one.
    features = list(dict.fromkeys(feature for part in samples.values() for feature in part.names))
    for index, period in enumerate(periods[1:], 1):
        history, key = stages.get_history(index).load(), pl.lit(period.key).alias("period")
        file_name = period.key.replace(":", "")
        frame = build_sample_frame(samples[index], history, features)
        yield "training_samples", file_name, frame.select(key, pl.all())
        if period not in get_evaluated_periods(periods):
            continue
        requests = steps.build_requests(project, track, period, history)
        frame = build_request_frame(requests.build_batch(slice(None)))
        yield "requests", file_name, frame.with_columns(key)
        if candidates:
            models = stages.get_models([name], index - 1)
            engine = build_backtest_engine(project, history, load_all(models))
            chunks = _generate_candidates(engine, strategy, requests, features)
            for number, chunk in enumerate(chunks):
                yield "candidates", f"{file_name}-{number:04}", chunk.with_columns(key)


def _generate_candidates(
    engine: Engine, strategy: Strategy, requests: PastRequests, features: list[str]
) -> Iterator[pl.DataFrame]:
    for start in range(0, len(requests), CHUNK_SIZE):
        batch = requests.build_batch(slice(start, start + CHUNK_SIZE))
        candidates = engine.get_candidates(batch, strategy)
        matrix = compute_features(engine.knowledge, candidates).build_matrix(features)
        ids = build_candidate_frame(candidates.pairs).select("request_id", "user_id", "item_id")
        yield ids.hstack(pl.DataFrame(matrix, features, orient="row"))
