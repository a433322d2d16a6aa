"""Scores from a model outside the project, measured on the leaderboard's requests."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.config.plan import get_evaluated_periods
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.schema import NUMBER
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import Strategy
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.rankings import Ranker, Ranking
from travel_dagster.evaluation.tracks import Track
from travel_dagster.experiments.added_row import Trial, add_row, load_current_backtests
from travel_dagster.experiments.backtest import BacktestStages
from travel_dagster.experiments.pairing import append_strategies, select_strategy
from travel_dagster.experiments.recipes import get_strategy
from travel_dagster.experiments.results import UNVERIFIED_NOTE, count_experiments, save_experiment
from travel_dagster.ingest.readers import read_candidates
from travel_dagster.lists import Lists
from travel_dagster.project import steps
from travel_dagster.project.stored import AssetLoader, get_asset_name
from travel_dagster.recall.base import Source, SourceConfig
from travel_dagster.store.artifact import Artifact


class ImportedSource(Source[SourceConfig]):
    """The model has the imported `lists`, and their `rows` by request id."""

    @classmethod
    def fit(cls, config: SourceConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        raise NotImplementedError

    def summary(self, catalogue: Catalogue) -> Summary:
        raise NotImplementedError

    def recall(self, batch: Batch) -> Lists:
        rows = [self.model["rows"].get(key, -1) for key in batch.external_ids["request_id"]]
        lists = self.model["lists"].select_rows(np.array(rows, np.int32))
        return lists.filter_entries(lists.items < batch.catalogue.size)


class ImportedRanker(Ranker):
    def rank(self, batch: Batch, depth: int) -> Ranking:
        """Order a logged list by the scores alone. As a source they would be filtered first."""
        if batch.offered is None:
            return super().rank(batch, depth)
        offered, scored = batch.offered, self.engine.knowledge.sources[self.strategy].recall(batch)
        candidates = offered.with_scores(scored.look_up_scores(offered.rows, offered.items))
        return Ranking(candidates.select_top(depth, batch.catalogue.tiebreak), candidates)


@dataclass(frozen=True)
class ImportedTrack(Track):
    """A track whose only strategy answers with `source`."""

    source: Any = None
    strategy: Strategy = field(default_factory=Strategy)

    def build_rankers(self, engine: Engine) -> dict[str, Ranker]:
        (name,) = self.strategies
        knowledge = replace(engine.knowledge, sources={name: self.source})
        return {name: ImportedRanker(Engine(knowledge, engine.rules, {name: self.strategy}), name)}


def import_scores(
    stored: AssetLoader, source: Path | pl.DataFrame, name: str, note: str, strategy_name: str
) -> Trial:
    """Add the scores in `source` to the leaderboard of `strategy_name`, and store the result."""
    project, periods = stored.project, stored.project.plan.periods
    rival = get_strategy(project, strategy_name)
    track = project.plan.get_training_track(strategy_name)
    existing = load_current_backtests(stored, track.name, name)
    stages = BacktestStages(project, track.offers, periods, {})
    indexes = [periods.index(period) for period in get_evaluated_periods(periods)]
    histories = {index: stages.get_history(index).load() for index in indexes}
    request_ids = pl.concat(
        steps.build_requests(project, track, periods[index], history).request_ids
        for index, history in histories.items()
    )
    scores = _read_scores(source, project.config.timezone)
    model, notes = _encode_scores(scores, request_ids, stages.get_dataset().load().catalogue)

    # The scores pass the filters of the strategy that they are compared with.
    limits = rival.model_dump(include={"offers", "filters", "kinds", "within_km"})
    imported_track = ImportedTrack(
        **vars(replace(track, strategies=(name,))),
        source=ImportedSource(SourceConfig(offers=track.offers, filters=()), model),
        strategy=Strategy(**limits, sources=(name,)),
    )
    statistics, backtests = get_asset_name(track.offers, "item_statistics"), {}
    for index, history in histories.items():
        models = {statistics: stages.get_model(statistics, index - 1).load()}
        backtests[periods[index].key] = steps.evaluate_period(
            project, imported_track, periods[index], history, models
        )
    added = BacktestResults.from_backtests(backtests)
    trial = add_row(existing, added, name, strategy_name)

    assert added is not None
    paired = append_strategies(select_strategy(existing, strategy_name, strategy_name), added)
    result = save_experiment(project, track.name, paired, note, imported=True)
    comparisons = count_experiments(project, result)
    leakage = pl.when(strategy=name).then(pl.lit("not verified")).otherwise(pl.lit("prevented"))
    return replace(
        trial,
        leaderboard=trial.leaderboard.insert_column(1, leakage.alias("leakage")),
        differences=[replace(each, comparisons=comparisons) for each in trial.differences],
        notes=[*notes, UNVERIFIED_NOTE.format(name), f"Saved as result {result.number}."],
    )


def _read_scores(source: Path | pl.DataFrame, timezone: str) -> pl.DataFrame:
    scores = read_candidates(source, None, timezone, {"score": NUMBER})
    if "score" not in scores.columns:
        raise TravelError(
            f"The scores need request_id, item_id and score, but have {', '.join(scores.columns)}."
        )
    duplicates = scores.filter(pl.struct("request_id", "item_id").is_duplicated())
    if duplicates.height:
        request_id, item_id = duplicates["request_id", "item_id"].row(0)
        raise TravelError(f"The request {request_id!r} has several scores for item {item_id!r}.")
    return scores.drop_nulls("score")


def _encode_scores(
    scores: pl.DataFrame, request_ids: pl.Series, catalogue: Catalogue
) -> tuple[Artifact, list[str]]:
    """Return the model of an `ImportedSource`, and a note on each kind of mismatch."""
    rows = {request_id: row for row, request_id in enumerate(request_ids)}
    entries = scores.select(
        row=pl.col("request_id").replace_strict(rows, default=-1, return_dtype=pl.Int32),
        item=catalogue.ids.encode_column("item_id"),
        # Ranks keep the order and its ties, and are positive, as the engine requires.
        score=pl.col("score").rank("dense").over("request_id"),
    )
    known = entries.filter(pl.col("row") >= 0, pl.col("item") >= 0)
    if known.is_empty():
        raise TravelError(
            "No row has a request_id of the backtest and a known item_id. "
            "`travel-dagster export-backtest` writes the requests to score."
        )
    counts = {
        "rows have an unknown request_id and were ignored": (entries["row"] < 0).sum(),
        "rows have an unknown item_id and were ignored": (entries["item"] < 0).sum(),
        f"of {len(rows):,} requests have no scores, and stay in the means": (
            len(rows) - known["row"].n_unique()
        ),
    }
    request_rows, items, values = (column.to_numpy() for column in known)
    lists = Lists.from_entries(request_rows, items, values, len(request_ids))
    notes = [f"{count:,} {text}." for text, count in counts.items() if count]
    return {"rows": rows, "lists": lists}, notes
