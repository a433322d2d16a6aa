"""What each source and feature group adds to a strategy, estimated in seconds.

Masking a trained model's inputs overstates every part that is correlated with another, and
retraining takes minutes. So a linear surrogate is fitted to the reranker's own scores, and fitted
again without each part, which lets correlated parts replace it. No label enters these fits, so they
can be made on the requests that are measured.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.engine.chunks import map_chunks
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.evaluation.backtest import evaluate_track
from travel_dagster.evaluation.metrics.formulas import compute_ndcg, compute_ranks
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.evaluation.truth import compute_gains
from travel_dagster.evaluation.verdicts import Scores, build_note
from travel_dagster.lists import Lists, compute_offsets
from travel_dagster.rank.blend import standardise

SOURCE, GROUP = "source", "feature group"
Part = tuple[str, str]
"""`SOURCE` or `GROUP`, and its name."""
EFFECTS = {
    "better": "helps",
    "worse": "hurts",
    "no clear difference": "no clear effect",
    "identical": "no effect",
}
RIDGE_PENALTY = 1.0
BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Ablation:
    """The NDCG of each request, with every part and without each."""

    complete: np.ndarray
    without: Mapping[Part, np.ndarray]
    users: pl.Series

    def to_table(self) -> pl.DataFrame:
        """Return a row a part, with its 95% interval. Verdicts allow for the number of parts."""
        names = ["complete", *map(str, self.without)]
        values = np.column_stack([self.complete, *self.without.values()]).astype(float)
        pairs = [("complete", name) for name in names[1:]]
        gains = Scores(names, values, self.users).compare_pairs(pairs, len(pairs))
        rows = [
            (name, kind, gain.gain, gain.low, gain.high, EFFECTS.get(gain.verdict, gain.verdict))
            for (kind, name), gain in zip(self.without, gains, strict=True)
        ]
        table = pl.DataFrame(rows, ["part", "kind", "adds", "low", "high", "verdict"], orient="row")
        return table.sort("adds", "part", descending=[True, False])


def estimate_ablation(engine: Engine, name: str, requests: PastRequests, k: int) -> Summary:
    """Ablate the strategy `name` on replayed `requests`. Without a reranker the result is exact."""
    reranker = engine.rerankers.get(name)
    is_estimate = bool(reranker and reranker.trained)
    measure = _ablate_surrogate if is_estimate else _ablate_sources
    ablation, figures = measure(engine, name, requests, k)
    if not ablation.without:
        return build_note(f"{name} has no part that could be left out.")
    table = ablation.to_table()
    title = f"NDCG@{k} that each part adds"
    chart = Chart("bars", title, table, "part", "adds", "kind", ("low", "high"))
    verdict = format_ablation_verdict(table)
    if is_estimate:
        verdict += " This is an estimate: confirm it with `travel-dagster ablate`."
    return Summary(table, {"verdict": verdict, "requests": len(requests), **figures}, chart)


def format_ablation_verdict(table: pl.DataFrame) -> str:
    labelled = table.with_columns(label=pl.format("{} ({})", "part", "kind"))
    helpful, harmful = (
        ", ".join(labelled.filter(verdict=verdict)["label"]) for verdict in ("helps", "hurts")
    )
    sentence = "None of these parts is clearly needed."
    if helpful:
        sentence = f"Clearly worse without: {helpful}."
    if harmful:
        sentence += f" Clearly better without: {harmful}."
    return f"{sentence} Parts that cover for each other each add little, so drop one at a time."


def list_parts(groups: Mapping[str, str], sources: tuple[str, ...]) -> list[Part]:
    """Return the parts that can be left out, given the group of each feature in `groups`.

    A source's own features are left out with it, and a strategy's only source must stay.
    """
    source_parts = [(SOURCE, source) for source in sources if len(sources) > 1]
    return source_parts + [(GROUP, group) for group in sorted(set(groups.values()) - set(sources))]


def _ablate_sources(
    engine: Engine, name: str, requests: PastRequests, k: int
) -> tuple[Ablation, dict[str, Any]]:
    strategy = engine.strategies[name]
    sources = strategy.sources or ()
    parts, variants = list_parts({}, sources), {"complete": strategy}
    for _, dropped in parts:
        remaining = tuple(source for source in sources if source != dropped)
        variants[f"without {dropped}"] = strategy.model_copy(update={"sources": remaining})
    track = replace(REPLAYED, strategies=tuple(variants))
    variant_engine = Engine(engine.knowledge, engine.rules, variants)
    results = evaluate_track(track, variant_engine, requests, k, {})["results"]
    complete, *ablated = (results.filter(strategy=key)["ndcg"].to_numpy() for key in variants)
    ablation = Ablation(
        complete, dict(zip(parts, ablated, strict=True)), requests.table["traveller"]
    )
    return ablation, {"NDCG": _round_mean(complete)}


def _ablate_surrogate(
    engine: Engine, name: str, requests: PastRequests, k: int
) -> tuple[Ablation, dict[str, Any]]:
    def score_chunk(span: slice) -> tuple[np.ndarray | None, ...]:
        answer = engine.answer(requests.build_batch(span), name, k)
        merged = answer.candidates
        lists = np.diff(merged.pairs.offsets), merged.pairs.item, answer.scores
        return *lists, answer.features, merged.shares, merged.reciprocal_ranks > 0

    chunks = map_chunks(len(requests), score_chunk)
    sizes, items, scores, features, shares, is_recalled = map(
        np.concatenate, zip(*chunks, strict=True)
    )
    del chunks
    candidates = Lists(compute_offsets(sizes), items, scores)
    sources = engine.answer(requests.build_batch(slice(0, 1)), name, k).candidates.sources
    groups, probabilities = engine.rerankers[name].model["groups"], _compute_softmax(candidates)
    mixtures = _compute_log_mixtures(shares, probabilities)
    design = np.hstack([standardise(features), mixtures, scores[:, None]], dtype=np.float32)
    del features
    covariance = _compute_within_list_covariance(design, candidates, probabilities)
    # A linear score cannot use what is the same for a whole list, though trees can.
    variances = zip(groups.values(), covariance.diagonal(), strict=False)
    varying = {group for group, variance in variances if variance > 1e-3}
    parts = list_parts(groups, sources)
    constant = [group for kind, group in parts if kind == GROUP and group not in varying]
    parts = [(kind, part) for kind, part in parts if kind == SOURCE or part in varying]
    weights = np.zeros((len(parts) + 1, design.shape[1]), np.float32)
    for row, dropped in enumerate([None, *parts]):
        columns = _select_columns(groups, sources, dropped)
        penalised = covariance[np.ix_(columns, columns)] + RIDGE_PENALTY * np.eye(len(columns))
        weights[row, columns] = np.linalg.solve(penalised, covariance[columns, -1])
    gains, has_one_source = compute_gains(requests), is_recalled.sum(axis=1) == 1

    def measure(lists: Lists) -> np.ndarray:
        return compute_ndcg(gains, compute_ranks(lists, gains), k)

    complete, *refitted = (candidates.with_scores(row) for row in weights @ design.T)
    without = {}
    for (kind, part), lists in zip(parts, refitted, strict=True):
        is_lost = has_one_source & (
            is_recalled[:, sources.index(part)] if kind == SOURCE else False
        )
        without[kind, part] = measure(lists.filter_entries(~is_lost))
    ablation = Ablation(measure(complete), without, requests.table["traveller"])
    figures: dict[str, Any] = {
        "NDCG of the reranker": _round_mean(measure(candidates)),
        "NDCG of its stand-in": _round_mean(ablation.complete),
    }
    if constant:
        figures["not estimated, as they never vary within a list"] = ", ".join(constant)
    return ablation, figures


def _round_mean(ndcg: np.ndarray) -> float:
    return round(float(ndcg.mean()), 4)


def _select_columns(
    groups: Mapping[str, str], sources: tuple[str, ...], dropped: Part | None
) -> list[int]:
    """Return the columns of the design that remain without `dropped`.

    The features come first, then the mixtures of `_compute_log_mixtures`.
    """
    kind, name = dropped or ("", "")
    source_features = (f"{name}_score", f"{name}_rank") if kind == SOURCE else ()
    columns = [
        index
        for index, (feature, group) in enumerate(groups.items())
        if group != name and feature not in source_features
    ]
    if "sources" in groups.values() and name != "sources":
        columns.append(len(groups) + (1 + sources.index(name) if kind == SOURCE else 0))
    return columns


def _compute_softmax(lists: Lists) -> np.ndarray:
    maxima = np.full(len(lists), -np.inf, np.float32)
    np.maximum.at(maxima, lists.rows, lists.scores)
    odds = np.exp(lists.scores - maxima[lists.rows])
    return (odds / np.bincount(lists.rows, odds)[lists.rows]).astype(np.float32)


def _compute_log_mixtures(shares: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the log of a weighted sum of the sources' `shares`: of all, then without each.

    No linear model could form it from the features.
    """
    weights = np.ones(shares.shape[1], np.float32)
    for _ in range(20):
        weights = 1 + weights * ((probabilities / (shares @ weights + 1e-7)) @ shares)
    included = np.column_stack([np.ones(len(weights)), 1 - np.eye(len(weights))]) * weights[:, None]
    mixing = (included / np.maximum(included.sum(axis=0), 1)).astype(np.float32)
    return np.log(shares @ mixing + 1e-5)


def _compute_within_list_covariance(
    design: np.ndarray, lists: Lists, probabilities: np.ndarray
) -> np.ndarray:
    """Return the sum over `lists` of the covariance of the columns of `design`.

    Rows are weighted by `probabilities`, so that the fit concentrates on the top of each list.
    """
    from scipy.sparse import csr_array

    entries = (probabilities, np.arange(len(design)), lists.offsets)
    means = csr_array(entries, (len(lists), len(design))) @ design
    covariance = np.zeros((design.shape[1], design.shape[1]))
    for start in range(0, len(design), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        centred = (design[rows] - means[lists.rows[rows]]) * np.sqrt(probabilities[rows, None])
        covariance += centred.T @ centred
    return covariance
