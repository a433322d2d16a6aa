"""Training samples: the labelled and subsampled candidates of past requests, with features."""

import numpy as np
import polars as pl

from travel_dagster.dataset.batch import Pairs
from travel_dagster.engine.chunks import SINGLE_SHARD, Shard, map_chunks
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.engine.strategy import Strategy
from travel_dagster.lists import compute_indices_in_rows, compute_offsets
from travel_dagster.rank.features import compute_features
from travel_dagster.rank.samples import Samples, hash_to_unit_interval


def make_samples(
    engine: Engine,
    strategy: Strategy,
    requests: PastRequests,
    negatives: int,
    share: Shard = SINGLE_SHARD,
) -> Samples:
    """Return the samples of `requests`: logged lists whole, else about `negatives` a request."""
    request_counts = requests.table.select(pl.len().over("traveller")).to_series().to_numpy()
    weights = (request_counts**-0.5).astype(np.float32)

    def sample_chunk(span: slice) -> Samples:
        batch = requests.build_batch(span)
        candidates = engine.build_training_candidates(batch, strategy)
        pairs, outcome = candidates.pairs, requests.get_outcomes(span, candidates)
        if requests.impressions is None:
            probability = _compute_keep_probability(pairs, outcome, negatives)
            position, is_randomized = np.zeros(len(pairs), np.int32), np.zeros(len(batch), bool)
        else:
            probability = np.ones(len(pairs))
            position = requests.get_impression_column("shown_position", span)[
                candidates.offered_indices
            ]
            is_randomized = requests.columns["randomized"][span]
        draws = hash_to_unit_interval(requests.columns["key"][span][pairs.request], pairs.item)
        keep = (pairs.sum_by_request(outcome) > 0) & (draws < probability)
        features = compute_features(engine.knowledge, candidates, keep)
        sizes = np.bincount(pairs.request[keep], minlength=len(batch))
        has_rows = sizes > 0
        return Samples(
            features.groups,
            compute_offsets(sizes[has_rows]),
            batch.time[has_rows],
            weights[span][has_rows],
            is_randomized[has_rows],
            features.build_matrix(list(features.groups)),
            outcome[keep],
            (1 / probability[keep]).astype(np.float32),
            position[keep],
            batch.user[has_rows],
            pairs.item[keep],
        )

    return Samples.concatenate(map_chunks(len(requests), sample_chunk, share))


def _compute_keep_probability(pairs: Pairs, outcome: np.ndarray, negatives: int) -> np.ndarray:
    """Keep every positive. The negatives that the merge ranks high are the most informative."""
    hardness = 1 / (20 + compute_indices_in_rows(pairs.offsets))
    return np.where(
        outcome > 0, 1, np.minimum(1, negatives * hardness / pairs.sum_by_request(hardness))
    )
