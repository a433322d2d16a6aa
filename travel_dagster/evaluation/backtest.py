"""One period's requests of a track, answered by every strategy and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.dataset.batch import Batch
from travel_dagster.engine.chunks import SINGLE_SHARD, Shard, map_chunks
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.engine.segments import Segment
from travel_dagster.engine.visits import STAGES, match_kinds
from travel_dagster.evaluation.item_sets import ItemSets
from travel_dagster.evaluation.metrics.base import MetricInput, compute_metrics, describe_metrics
from travel_dagster.evaluation.metrics.formulas import Ranks, compute_pooled_auc, compute_ranks
from travel_dagster.evaluation.position_bias import compute_label_weights, estimate_exponent
from travel_dagster.evaluation.rankings import DEPTH_FACTOR, Ranker
from travel_dagster.evaluation.tracks import Track
from travel_dagster.evaluation.truth import GroundTruth, compute_gains
from travel_dagster.lists import Lists, compute_indices_in_rows, compute_offsets, take
from travel_dagster.store.artifact import Artifact


def evaluate_track(
    track: Track, engine: Engine, requests: PastRequests, k: int, segments: Mapping[str, Segment]
) -> Artifact:
    """Answer `requests` with each strategy of `track`, and score the top `k` items.

    Returns:
        The tables `requests`, `results` (a row a request and strategy), `lists` and `pooled` (each
        strategy's pooled AUC), with the `metrics`, the track's `baselines` and the exponent of the
        `position_bias`, which is None if the metrics are not debiased.
    """
    return join_shards(
        track, requests, [evaluate_shard(track, engine, requests, k, segments, SINGLE_SHARD)]
    )


def evaluate_shard(
    track: Track,
    engine: Engine,
    requests: PastRequests,
    k: int,
    segments: Mapping[str, Segment],
    share: Shard,
) -> Artifact:
    """Return the part of `evaluate_track` that belongs to `share`, for `join_shards`."""
    rankers = track.build_rankers(engine)
    has_kind = match_kinds(engine.catalogue, track.scenario.kinds if track.scenario else ())

    def answer_chunk(span: slice) -> tuple[pl.DataFrame, Artifact]:
        rows, batch = np.arange(span.start, span.stop, dtype=np.int32), requests.build_batch(span)
        chunk = _Chunk(requests, rows, batch, ItemSets(batch, has_kind, engine.rules.repeats))
        return chunk.describe(segments), {
            "labels": {"is_seen": chunk.flag_seen_labels(), "in_item_set": chunk.in_item_set},
            "strategies": {name: chunk.answer(ranker, k) for name, ranker in rankers.items()},
        }

    descriptions, chunks = zip(*map_chunks(len(requests), answer_chunk, share), strict=True)
    return {
        "requests": pl.concat(descriptions),
        "arrays": _concatenate(chunks),
        "item_counts": engine.knowledge.statistics["counts"],
        "k": k,
    }


def join_shards(track: Track, requests: PastRequests, shards: Sequence[Artifact]) -> Artifact:
    """Return the result of `evaluate_track` from every `evaluate_shard`, in order.

    Metrics are computed here, because some depend on all lists of the period.
    """
    metrics = describe_metrics(track.plugins)
    catalogue, arrays = requests.data.catalogue, _concatenate([each["arrays"] for each in shards])
    exponent, weights = None, np.ones(len(requests.labels.items))
    if requests.impressions is not None:
        exponent = estimate_exponent(requests.data.impressions)
    if exponent is not None:
        weights = compute_label_weights(requests, compute_gains(requests), exponent)
    descriptions = pl.concat(shard["requests"] for shard in shards)
    descriptions = descriptions.hstack(_identify_requests(requests))
    truth = GroundTruth(
        requests, descriptions, shards[0]["item_counts"], weights, **arrays["labels"]
    )

    strategies, results, lists = arrays["strategies"], [], []
    for name, answers in strategies.items():
        top = Lists(compute_offsets(answers["lengths"]), answers["items"], answers["scores"])
        ranks = {key: Ranks(**fields) for key, fields in answers["ranks"].items()}
        metric_input = MetricInput(
            truth, shards[0]["k"], top, candidate_counts=answers["candidate_counts"], **ranks
        )
        keys = descriptions.select(pl.repeat(name, pl.len()).alias("strategy"), "request")
        results.append(keys.hstack(compute_metrics(metric_input, track.plugins)))
        positions = (compute_indices_in_rows(top.offsets) + 1).astype(np.int16)
        item_ids = catalogue.ids.decode(top.items)
        lists.append(keys[top.rows].with_columns(rank=positions, item_id=item_ids))
    pooled_aucs = [compute_pooled_auc(**answers["pooled"]) for answers in strategies.values()]
    return {
        "requests": descriptions,
        "results": pl.concat(results),
        "lists": pl.concat(lists),
        "pooled": pl.DataFrame({"strategy": list(strategies), "pooled_auc": pooled_aucs}),
        "metrics": {name: asdict(info) for name, info in metrics.items()},
        "baselines": [name for name in track.baselines if name in strategies],
        "position_bias": exponent,
        "available": requests.available,
        "catalogue": catalogue.size,
    }


@dataclass(frozen=True)
class _Chunk:
    """The `rows` of `requests`, with everything that their strategies share."""

    requests: PastRequests
    rows: np.ndarray
    batch: Batch
    item_sets: ItemSets

    @cached_property
    def labels(self) -> Lists:
        return self.requests.labels.select_rows(self.rows)

    @cached_property
    def item_counts(self) -> np.ndarray:
        return self.item_sets.count_items()

    @cached_property
    def in_item_set(self) -> np.ndarray:
        return self.item_sets.contains(self.labels)

    def flag_seen_labels(self) -> np.ndarray:
        history = self.batch.history
        earlier = Lists(history.offsets, history.item, np.zeros(len(history.item), np.float32))
        return compute_ranks(earlier, self.labels).entries >= 0

    def describe(self, segments: Mapping[str, Segment]) -> pl.DataFrame:
        batch, vocabularies = self.batch, self.batch.catalogue.vocabularies
        timestamps = pl.Series(batch.time).cast(pl.Datetime("us", "UTC"))
        columns = {
            "request": self.rows,
            "timestamp": timestamps.dt.convert_time_zone(batch.catalogue.timezone),
            "user_id": vocabularies["user"].decode(batch.user),
            "city": vocabularies["city"].decode(batch.city),
            "home_city": vocabularies["city"].decode(batch.home),
            "candidates": self.item_counts,
        }
        masks = {
            f"segment.{name}": segment.match_requests(batch) for name, segment in segments.items()
        }
        return pl.DataFrame(columns | masks)

    def answer(self, ranker: Ranker, k: int) -> Artifact:
        """Return the arrays of a `MetricInput`, and the arguments of the `pooled` AUC."""
        depth = DEPTH_FACTOR * k
        ranking = ranker.rank(self.batch, depth)
        top = ranking.lists.filter_entries(compute_indices_in_rows(ranking.lists.offsets) < k)
        set_labels = self.labels.filter_entries(self.in_item_set)
        scored = ranking.candidates.filter_entries(self.item_sets.contains(ranking.candidates))
        ranks = {
            "ranks": ranker.locate_labels(self.requests, self.rows, ranking.lists, k, depth),
            "candidate_ranks": compute_ranks(ranking.candidates, self.labels),
            "item_set_ranks": compute_ranks(scored, set_labels),
        }
        entries = ranks["item_set_ranks"].entries
        return {
            "lengths": np.diff(top.offsets),
            "items": top.items,
            "scores": top.scores,
            "ranks": {key: fields._asdict() for key, fields in ranks.items()},
            "candidate_counts": np.diff(ranking.candidates.offsets),
            "pooled": {
                "positives": take(scored.scores, entries, -np.inf),
                "negatives": np.delete(scored.scores, entries[entries >= 0]),
                "negative_counts": self.item_counts - np.diff(set_labels.offsets),
            },
        }


def _identify_requests(requests: PastRequests) -> pl.DataFrame:
    """Return each request's external ids, and the segments that follow from how it was built."""
    table = requests.table
    if requests.impressions is not None:
        masks = {
            "segment.sorted": ~pl.col("randomized"),
            "segment.randomized": pl.col("randomized"),
        }
        is_shuffled = pl.col("randomized") & ~pl.col("has_incoming_order")
        return table.select("traveller", "request_id", **masks, is_shuffled=is_shuffled)
    masks = {f"segment.{stage}": pl.col("stage") == code for code, stage in enumerate(STAGES)}
    target = requests.data.catalogue.ids.decode(table["item"])
    return table.select("traveller", target=target, **masks)


def _concatenate(parts: Sequence[Any]) -> Any:
    """Concatenate the arrays at equal keys of the nested dictionaries `parts`."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], dict):
        return {key: _concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
