"""Top-100 cosine neighbours of every item, beside similaripy, sparse_dot_topn and implicit.

python benchmarks/similarity.py PEERS_PYTHON [EVENTS]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

K, THREADS = 100, os.cpu_count() or 1
SHAPES = {
    "many users": (300_000, 30_000),
    "many items": (100_000, 200_000),
    "heavy users": (30_000, 20_000),
}


def measure_best_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """Call `function` twice; return the shorter time in seconds, and its result."""
    times = []
    for _ in range(2):
        started, result = time.perf_counter(), function()
        times.append(time.perf_counter() - started)
    return min(times), result


def run_peers(directory: Path) -> None:
    import scipy.sparse as sp
    import similaripy
    from implicit.nearest_neighbours import CosineRecommender
    from sparse_dot_topn import sp_matmul_topn

    user, item = np.load(directory / "log.npy")
    matrix = sp.csr_matrix((np.ones(len(user), np.float32), (user, item)))
    matrix.data[:] = 1

    def run_implicit() -> None:
        CosineRecommender(K=K + 1, num_threads=THREADS).fit(matrix, show_progress=False)

    def run_topn() -> sp.csr_matrix:
        scaled = (matrix @ sp.diags(np.maximum(matrix.sum(axis=0).A1, 1) ** -0.5)).tocsr()
        return sp_matmul_topn(scaled.T.tocsr(), scaled, top_n=K + 1, n_threads=THREADS)

    def run_similaripy() -> None:
        similaripy.cosine(matrix.T.tocsr(), k=K + 1, verbose=False, num_threads=THREADS)

    for name, function in (
        ("implicit", run_implicit),
        ("similaripy", run_similaripy),
        ("sparse_dot_topn", run_topn),
    ):
        seconds, neighbours = measure_best_time(function)
        print(name, seconds)
    neighbours.setdiag(0)
    np.save(directory / "sums.npy", neighbours.sum(axis=1).A1)


def run_travel_dagster(user: np.ndarray, item: np.ndarray) -> tuple[float, np.ndarray]:
    import polars as pl

    from travel_dagster.recall.baskets import Baskets
    from travel_dagster.recall.similarity import compute_neighbours

    size, events = (
        item.max() + 1,
        pl.DataFrame({"user": user, "item": item, "time": np.arange(len(user))}),
    )
    baskets = Baskets.from_events(
        events, "item", size, longest=len(user)
    )  # not timed, because the peers also start from a matrix
    seconds, neighbours = measure_best_time(
        lambda: compute_neighbours(baskets, "cosine", K, np.arange(size, dtype=np.int32))
    )
    return seconds, np.bincount(neighbours.rows, neighbours.scores, size)


def main(peers_python: str, events: int = 3_000_000) -> None:
    for shape, (users, items) in SHAPES.items():
        rng = np.random.default_rng(0)
        activity, appeal = rng.lognormal(size=users), 1 / (10 + np.arange(items)) ** 0.9
        user = rng.choice(users, events, p=activity / activity.sum()).astype(np.int32)
        item = rng.permutation(items)[rng.choice(items, events, p=appeal / appeal.sum())].astype(
            np.int32
        )
        seconds, sums = run_travel_dagster(user, item)
        with tempfile.TemporaryDirectory() as directory:
            np.save(Path(directory) / "log.npy", [user, item])
            output = subprocess.check_output(
                [peers_python, "-W", "ignore", __file__, "--peers", directory], text=True
            )
            # Tied neighbours may differ, but not their scores.
            scores_match = np.allclose(sums, np.load(Path(directory) / "sums.npy"), rtol=1e-3)
        times = {name: float(value) for name, value in map(str.split, output.splitlines())}
        peer_times = ", ".join(f"{name} {value:.2f} s" for name, value in times.items())
        print(
            f"{shape}: ours {seconds:.2f} s, {peer_times}; {min(times.values()) / seconds:.1f}×; "
            f"same neighbours: {scores_match}"
        )


if __name__ == "__main__":
    if sys.argv[1] == "--peers":
        run_peers(Path(sys.argv[2]))
    else:
        main(sys.argv[1], *map(int, sys.argv[2:]))
