"""Fit recall and a reranker, then make 20,000 lists, against RecTools' CandidateRankingModel.

python benchmarks/two_stage.py PEERS_PYTHON [EVENTS]

Both train on the user, item and time of a simulated log without its last 30 days, and are scored on
each user's first new item in those days. Both take 100 candidates each from popularity and cosine
neighbours, and train the reranker on their last 30 days.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

USERS, K, DAYS, CANDIDATES = 20_000, 10, 30, 100


def run_rectools(directory: Path) -> None:
    import pandas as pd
    from catboost import CatBoostClassifier
    from implicit.nearest_neighbours import CosineRecommender
    from rectools.dataset import Dataset
    from rectools.model_selection import TimeRangeSplitter
    from rectools.models import ImplicitItemKNNWrapperModel, PopularModel, ranking

    events, users = (
        pd.read_parquet(directory / "past.parquet"),
        pd.read_parquet(directory / "truth.parquet")["user_id"],
    )
    started = time.perf_counter()
    rows = events.drop_duplicates(["user_id", "item_id"]).rename(columns={"timestamp": "datetime"})
    dataset = Dataset.construct(rows.assign(weight=1.0))
    recall = (PopularModel(), ImplicitItemKNNWrapperModel(CosineRecommender(K=100)))
    model = ranking.CandidateRankingModel(
        [
            ranking.CandidateGenerator(source, CANDIDATES, True, True, 0.0, CANDIDATES + 1)
            for source in recall
        ],
        TimeRangeSplitter(f"{DAYS}D", 1),
        ranking.CatBoostReranker(
            CatBoostClassifier(iterations=300, verbose=False, allow_writing_files=False)
        ),
        ranking.PerUserNegativeSampler(10, 0),
    ).fit(dataset)
    lists = model.recommend(users, dataset, K, filter_viewed=True)
    print(time.perf_counter() - started)
    lists[["user_id", "item_id", "rank"]].to_parquet(directory / "lists.parquet")


def run_travel_dagster(past, users):  # unannotated: the peers have no Polars
    import polars as pl

    from travel_dagster.dataset.clock import DAY
    from travel_dagster.dataset.encoding import encode
    from travel_dagster.dataset.requests import make_batch
    from travel_dagster.dataset.schema import Tables
    from travel_dagster.engine.chunks import map_chunks
    from travel_dagster.engine.engine import Engine
    from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
    from travel_dagster.engine.sampling import make_samples
    from travel_dagster.engine.strategy import Rules, Strategy
    from travel_dagster.evaluation.config import TrainingConfig
    from travel_dagster.rank.config import RankerConfig
    from travel_dagster.rank.features import FittedModels
    from travel_dagster.rank.reranker import Reranker
    from travel_dagster.rank.statistics import fit_statistics
    from travel_dagster.rank.training import train_reranker
    from travel_dagster.recall.base import get_source_kinds

    started, training = time.perf_counter(), TrainingConfig()
    events = past.with_columns(
        pl.col("timestamp").dt.replace_time_zone("UTC"), event_type=pl.lit("view")
    )
    data = encode(
        Tables(events, past.select("item_id").unique(), past.select("user_id").unique()),
        "UTC",
        "view",
    )
    strategy = Strategy(sources=("best_sellers", "item_cf"), candidates=2 * CANDIDATES)

    def build_engine(history, rerankers=None):
        kinds = {name: get_source_kinds()[name] for name in strategy.sources}
        configs = {name: config(size=CANDIDATES) for name, (_, config) in kinds.items()}
        sources = {
            name: kind(configs[name], kind.fit(configs[name], history, 0))
            for name, (kind, _) in kinds.items()
        }
        return Engine(
            FittedModels(data.catalogue, fit_statistics(history), sources),
            Rules(),
            {"it": strategy},
            rerankers,
        )

    cut = data.now - DAYS * DAY
    requests = build_replayed_requests(
        data, cut, RequestCap(training.requests * training.periods, 0, many_users=True)
    )
    samples = make_samples(build_engine(data.until(cut)), strategy, requests, training.negatives)
    final = build_engine(data, {"it": Reranker(train_reranker(RankerConfig(), [samples], 0))})

    def answer_chunk(span: slice) -> pl.DataFrame:
        requested = {"user_id": users[span].to_list(), "time": [data.now + 1] * len(users[span])}
        lists = final.answer(make_batch(data.catalogue, data.log, requested), "it", K).lists
        rank = np.arange(len(lists.items)) - lists.offsets[lists.rows] + 1
        return pl.DataFrame(
            {
                "user_id": users[span][lists.rows],
                "item_id": data.catalogue.ids.decode(lists.items),
                "rank": rank,
            }
        )

    lists = pl.concat(map_chunks(len(users), answer_chunk))
    return time.perf_counter() - started, lists


def main(peers_python: str, size: int = 1_000_000) -> None:
    import polars as pl

    from travel_dagster.simulator import simulate

    events = (
        simulate(size, seed=7)["events"]
        .select("user_id", "item_id", "timestamp")
        .drop_nulls()
        .sort("timestamp")
    )
    is_held_out = pl.col("timestamp") > pl.col("timestamp").max() - pl.duration(days=DAYS)
    past, first_visits = (
        events.filter(~is_held_out),
        events.unique(["user_id", "item_id"], keep="first", maintain_order=True),
    )
    truth = (
        first_visits.filter(is_held_out)
        .unique("user_id", keep="first", maintain_order=True)
        .join(past, on="user_id", how="semi")
    )
    # Users who do nothing in those days are answered too, but not scored.
    inactive_users = (
        past.select("user_id").unique(maintain_order=True).join(truth, on="user_id", how="anti")
    )
    requested = pl.concat([truth.select("user_id"), inactive_users]).head(USERS)
    truth = truth.join(requested, on="user_id", how="semi").sort("user_id")

    def compute_gains(lists: pl.DataFrame) -> np.ndarray:
        matches = truth.join(lists, on=["user_id", "item_id"], how="left", maintain_order="left")
        return (1 / (matches["rank"] + 1).log(2)).fill_null(0).to_numpy()

    # Imports and kernels are loaded before the clock, as the peer's are.
    run_travel_dagster(past.head(200_000), requested["user_id"].head(10))
    seconds, lists = run_travel_dagster(past, requested["user_id"])
    with tempfile.TemporaryDirectory() as name:
        past.write_parquet(Path(name) / "past.parquet")
        requested.write_parquet(Path(name) / "truth.parquet")
        peer_seconds = float(
            subprocess.check_output(
                [peers_python, "-W", "ignore", __file__, "--peer", name], text=True
            )
        )
        our_gains, peer_gains = (
            compute_gains(lists),
            compute_gains(pl.read_parquet(Path(name) / "lists.parquet")),
        )
    margin = 1.96 * (our_gains - peer_gains).std() / len(our_gains) ** 0.5
    print(f"{requested.height:,} lists, {truth.height:,} scored")
    print(
        f"travel-dagster {seconds:.1f} s, NDCG@10 {our_gains.mean():.4f}; "
        f"RecTools {peer_seconds:.1f} s, {peer_gains.mean():.4f}"
    )
    print(
        f"{peer_seconds / seconds:.1f}× as fast; "
        f"paired difference {(our_gains - peer_gains).mean():+.4f} ± {margin:.4f}"
    )


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        run_rectools(Path(sys.argv[2]))
    else:
        main(sys.argv[1], *map(int, sys.argv[2:]))
