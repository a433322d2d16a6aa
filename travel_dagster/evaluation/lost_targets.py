"""At which step of the engine each replayed request lost its target."""

import numpy as np
import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.engine.chunks import map_chunks
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.filters import FilterResult
from travel_dagster.engine.past_requests import PastRequests
from travel_dagster.lists import compute_row_indices
from travel_dagster.store.artifact import Artifact

REMEDIES = {
    "shown": "",
    "ranked low": "More features, or more requests to learn from",
    "cut by the merge": "A strategy's `candidates` or a source's `size` raised",
    "filtered": "Looser `filters` or `rules`",
    "never recalled": "A source that finds them",
    "not yet existing": "`available_from` in items",
}
"""The fates of a target in order of precedence, each with what would recover such targets."""
FILTERED = list(REMEDIES).index("filtered")


def summarise_lost_targets(
    engine: Engine, name: str, requests: PastRequests, backtest: Artifact, period: str
) -> Summary:
    """Count the fates of the targets of `requests` under the strategy `name`.

    `backtest` is the evaluation of the same requests, in the period that starts at `period`.
    """
    targets = backtest["requests"].select("request", item_id="target")
    hits = backtest["lists"].filter(strategy=name).join(targets, on=["request", "item_id"])
    is_shown = np.isin(np.arange(len(requests)), hits["request"].to_numpy())
    return _summarise_fates(_trace_targets(engine, name, requests, is_shown), period)


def _trace_targets(
    engine: Engine, name: str, requests: PastRequests, is_shown: np.ndarray
) -> pl.DataFrame:
    """Return a row a request: its target's fate, and the filter's verdict if that is "filtered"."""
    strategy, reranker = engine.strategies[name], engine.rerankers.get(name)

    def trace_chunk(span: slice) -> pl.DataFrame:
        batch, targets = requests.build_batch(span), requests.columns["item"][span]
        candidates = engine.get_candidates(batch, strategy, reranker)
        pairs = candidates.pairs
        is_merged = np.bincount(pairs.request, pairs.item == targets[pairs.request], len(batch)) > 0
        selected = strategy.model_copy(update={"sources": candidates.sources})
        offsets, items, scores, verdicts = engine.trace_filters(batch, selected)
        rows = np.concatenate([compute_row_indices(source_offsets) for source_offsets in offsets])
        is_target = (items == targets[rows]) & (scores > 0)
        # The lowest verdict of any source counts, since one that allows the target is enough.
        verdict = np.full(len(batch), len(FilterResult), np.uint8)
        np.minimum.at(verdict, rows[is_target], verdicts[is_target])
        exists = engine.catalogue.exists_from[targets] <= batch.time
        is_allowed, is_recalled = (
            verdict == FilterResult.allowed,
            exists & (verdict < len(FilterResult)),
        )
        conditions = [is_shown[span], is_merged, is_allowed, is_recalled, exists]
        fate = np.select(conditions, range(len(conditions)), len(conditions))
        reasons = pl.Series([*(reason.name for reason in FilterResult), None])
        filters = reasons.gather(np.where(fate == FILTERED, verdict, len(FilterResult)))
        return pl.DataFrame({"fate": pl.Series(list(REMEDIES)).gather(fate), "filter": filters})

    return pl.concat(map_chunks(len(requests), trace_chunk))


def _summarise_fates(traces: pl.DataFrame, period: str) -> Summary:
    counts = pl.Series([(traces["fate"] == fate).sum() for fate in REMEDIES])
    table = pl.DataFrame(
        {
            "fate": list(REMEDIES),
            "requests": counts,
            "share": counts / traces.height,
            "remedy": list(REMEDIES.values()),
        }
    )
    verdict = (
        f"Of {traces.height:,} targets in the period from {period}, "
        f"{table['share'][0]:.0%} were shown."
    )
    worst = table[1:].sort("requests", descending=True, maintain_order=True).row(0, named=True)
    if worst["requests"]:
        verdict += f" The largest loss, {worst['share']:.0%}, is: {worst['fate']}."
    filter_counts = traces["filter"].drop_nulls().value_counts()
    if filter_counts.height:
        rows = filter_counts.sort("count", "filter", descending=[True, False]).rows()
        verdict += f" The filters dropped: {', '.join(f'{name} {n:,}' for name, n in rows)}."
    chart = Chart("bars", "What became of the targets", table, "fate", "share")
    return Summary(table, {"verdict": verdict}, chart)
