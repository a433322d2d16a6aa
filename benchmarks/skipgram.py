"""The skip-gram kernel against gensim's Word2Vec at the same settings, with the extra terms off.

python benchmarks/skipgram.py [--events 1000000 | --data DIRECTORY] [--threads 1] [--seeds 3]

Both train on the sessions in the first 80% of the log. The times exclude gensim's vocabulary scan
and corpus file, and Numba's compilation. Quality is the booked listing's mean rank in the last 20%,
averaged over the seeds.
"""

import argparse
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec

from travel_dagster.core.intervals import compute_interval
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.schema import INPUT_TABLES, Tables
from travel_dagster.embeddings.booked_rank import BookedRankTest
from travel_dagster.embeddings.kernel import Corpus
from travel_dagster.embeddings.sessions import SessionConfig
from travel_dagster.embeddings.skipgram import SkipGramConfig, plan_epochs, train_skipgram
from travel_dagster.embeddings.vectors import combine_vectors
from travel_dagster.ingest.inference import TableInference
from travel_dagster.ingest.mapping import TablesConfig
from travel_dagster.ingest.readers import read_tables
from travel_dagster.simulator import write_simulation

TrainingResult = tuple[np.ndarray, tuple[float, float]]
"""Vectors, and the CPU and wall seconds that they took."""


def measure_seconds(function: Callable[[], object]) -> tuple[object, tuple[float, float]]:
    cpu, wall = time.process_time(), time.perf_counter()
    result = function()
    return result, (time.process_time() - cpu, time.perf_counter() - wall)


def train_with_kernel(
    corpus: Corpus, size: int, config: SkipGramConfig, seed: int
) -> TrainingResult:
    tables, seconds = measure_seconds(lambda: train_skipgram(corpus, size, config, seed))
    return combine_vectors(*tables), seconds


def train_with_gensim(
    corpus: Corpus, size: int, config: SkipGramConfig, seed: int, file: Path | None = None
) -> TrainingResult:
    sentences = [list(map(str, tokens)) for tokens in np.split(corpus.tokens, corpus.starts[1:-1])]
    epochs, rate = plan_epochs(corpus, config)
    shared = {"window": config.window, "negative": config.negatives, "alpha": rate, "seed": seed}
    model = Word2Vec(
        vector_size=config.dimensions, sg=1, sample=0, min_count=1, workers=config.threads, **shared
    )
    model.build_vocab(sentences)
    if file:
        file.write_text("\n".join(map(" ".join, sentences)))
    source = {"corpus_file": str(file)} if file else {"corpus_iterable": sentences}
    _, seconds = measure_seconds(
        lambda: model.train(**source, total_words=len(corpus.tokens), epochs=epochs)
    )
    tables = np.zeros((2, size, config.dimensions), np.float32)
    tables[:, list(map(int, model.wv.index_to_key))] = model.wv.vectors, model.syn1neg
    return combine_vectors(*tables), seconds


def load_dataset(data_directory: Path) -> Dataset:
    settings = TableInference(data_directory, Path.cwd()).infer_tables().format_toml()
    config = TablesConfig.model_validate(tomllib.loads(settings)["tables"])
    tables = read_tables(config, Path.cwd(), "UTC")
    return encode(
        Tables(**{name: tables[name] for name in INPUT_TABLES if name in tables}), "UTC", "purchase"
    )


def compare_trainers(
    data: Dataset, config: SkipGramConfig, seeds: int, scratch_directory: Path
) -> None:
    test = BookedRankTest(data, SessionConfig(), seed=0)
    corpus, size = test.sessions.corpus, test.past.catalogue.size
    users = test.clicks["user"].to_numpy()
    print(
        f"{len(corpus.tokens):,} tokens, {len(corpus.booked):,} sessions, "
        f"{size:,} items, {len(users):,} test clicks"
    )
    train_with_kernel(corpus, size, config.model_copy(update={"epochs": 1}), 0)
    trainers = {
        "kernel": train_with_kernel,
        "gensim, lists": train_with_gensim,
        "gensim, corpus file": partial(train_with_gensim, file=scratch_directory / "corpus.txt"),
    }
    results = {}
    for name, trainer in trainers.items():
        vectors, seconds = zip(
            *(trainer(corpus, size, config, seed) for seed in range(seeds)), strict=True
        )
        results[name] = ranks, best = (
            np.mean([test.compute_ranks(seed_vectors) for seed_vectors in vectors], axis=0),
            np.min(seconds, axis=0),
        )
        difference = compute_interval(ranks - results["kernel"][0], users)
        cpu, wall = best / results["kernel"][1]
        print(
            f"{name:20} CPU {best[0]:6.2f} s ({cpu:.1f}×)  wall {best[1]:6.2f} s ({wall:.1f}×)  "
            f"mean rank {ranks.mean():.1f} "
            f"({difference.mean:+.2f} ± {difference.high - difference.mean:.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument(
        "--data", type=Path, help="a directory of logs to use instead of simulated ones"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch_directory = Path(name)
        if not options.data:
            write_simulation(scratch_directory, options.events)
        compare_trainers(
            load_dataset(options.data or scratch_directory),
            SkipGramConfig(epochs=10, threads=options.threads),
            options.seeds,
            scratch_directory,
        )


if __name__ == "__main__":
    main()
