"""The reasons for an item's rank in a list, or for its absence."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from travel_dagster.engine.answer import Answer
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.page import Step
from travel_dagster.engine.post_rank import BACK_FILLED, PINNED
from travel_dagster.errors import TravelError
from travel_dagster.rank.blend import MIXTURE, POPULARITY
from travel_dagster.rank.features import get_feature_groups
from travel_dagster.rank.features.incoming import get_incoming_positions
from travel_dagster.rank.reranker import Reranker
from travel_dagster.release.list_trace import ListTrace, Outcome
from travel_dagster.release.request_inputs import (
    describe_unknown_item,
    list_unknown_values,
    read_history,
)

SOURCE_SCHEMA = {"source": pl.String, "rank": pl.Int64, "share": pl.Float64, "reason": pl.String}
FEATURE_SCHEMA = {
    "feature": pl.String,
    "value": pl.Float64,
    "mean_value": pl.Float64,
    "contribution": pl.Float64,
    "meaning": pl.String,
}
AVERAGE, RESCORING = "average", "rescoring"
DERIVED_FEATURE_NOTES = {
    MIXTURE: "No source gives it a score.",
    AVERAGE: "The mean score of the request's candidates.",
    RESCORING: "The change by the steps after the reranker, such as rank_by or diversify.",
}
UNRANKED_SENTENCES = {
    PINNED: "It is pinned.",
    BACK_FILLED: "It is no candidate, but a best seller that fills up the list.",
}


@dataclass(frozen=True)
class Explanation:
    item_id: str
    rank: int | None
    """None if the list does not contain the item."""
    stage: str
    """As in `Outcome.stage`."""
    score: float | None
    """None if the item is neither shown nor a candidate."""
    sentence: str
    release: str
    """The release that answered."""
    sources: pl.DataFrame = field(repr=False)
    """Each source that recalled the item, with its rank and its share of the source's scores."""
    features: pl.DataFrame = field(repr=False)
    """What each feature adds to the score beyond the average candidate's, the largest first.

    With the row for that average they sum to the score. It is empty without a reranker.
    """
    history: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    """The visitor's events before the request, newest first."""
    warnings: list[str] = field(default_factory=list, repr=False)
    """Unknown values in the request, and why the list may differ from the one that was served.

    They also end the `sentence`.
    """


def explain(trace: ListTrace, item_id: str | None) -> Explanation:
    """Explain `item_id`, or else the first item of the list, with the history and warnings.

    Raises:
        TravelError: The item is unknown, or none is given and the list is empty.
    """
    warnings = [*trace.warnings, *list_unknown_values(trace)]
    item_id = item_id or next(iter(trace.ranks), None)
    if item_id is None:
        raise TravelError(" ".join(["The list is empty.", trace.describe_empty_list(), *warnings]))
    explanation = explain_item(trace, item_id)
    sentence = " ".join([explanation.sentence, *warnings])
    return replace(explanation, sentence=sentence, history=read_history(trace), warnings=warnings)


def explain_item(trace: ListTrace, item_id: str) -> Explanation:
    """Return the outcome, sources and contributions of `item_id`. Raise if it is unknown."""
    if trace.get_item_code(item_id) is None:
        raise TravelError(describe_unknown_item(trace.engine.catalogue, item_id))
    outcome = trace.find_outcome(item_id)
    entry = next((each for each in trace.reply.entries if each.item_id == item_id), None)
    score = entry.score if entry else None
    sources, features = pl.DataFrame(schema=SOURCE_SCHEMA), pl.DataFrame(schema=FEATURE_SCHEMA)
    sentences = [outcome.sentence]
    if outcome.step and outcome.pair >= 0:
        score = score if entry else float(outcome.step.answer.scores[outcome.pair])
        sources = _list_sources(trace.engine, outcome.step, outcome.pair)
        features = _compute_contributions(trace.engine, outcome.step.answer, outcome.pair)
        sentences += _describe_candidate(trace, outcome, sources, features)
    elif entry:
        sentences.append(UNRANKED_SENTENCES[entry.origin])
    marks = trace.list_marks(entry) if entry and entry.origin >= 0 else []
    if marks:
        sentences.append(f"After ranking: {', '.join(marks)}.")
    return Explanation(
        item_id,
        trace.ranks.get(item_id),
        outcome.stage,
        score,
        " ".join(sentences),
        trace.release.name,
        sources,
        features,
    )


def _list_sources(engine: Engine, step: Step, pair: int) -> pl.DataFrame:
    """Return the sources whose shortlists hold the candidate `pair`, by its rank in them."""
    candidates = step.answer.candidates
    reasons = [engine.knowledge.sources[name].reason for name in candidates.sources]
    columns = [candidates.sources, candidates.get_ranks(pair), candidates.shares[pair], reasons]
    sources = pl.DataFrame(columns, SOURCE_SCHEMA, orient="col")
    return sources.filter(pl.col("rank") > 0).sort("rank", maintain_order=True)


def _compute_contributions(engine: Engine, answer: Answer, pair: int) -> pl.DataFrame:
    """Return `Explanation.features` for the candidate `pair` of `answer`."""
    matrix, reranker = answer.features, answer.reranker
    if matrix is None or reranker is None:
        return pl.DataFrame(schema=FEATURE_SCHEMA)
    terms = answer.candidates.pairs.batch.get_or_compute(
        ("contributions", id(answer)), lambda: reranker.compute_contributions(matrix)
    )
    values = terms.to_numpy()
    mean_terms = values.mean(axis=0)
    contributions = dict(zip(terms.columns, (values[pair] - mean_terms).tolist(), strict=True))
    del contributions["constant"]
    mixture = contributions.pop(MIXTURE)
    for name, share in _split_mixture(reranker, answer.candidates.sources, matrix[pair]).items():
        contributions[name] = contributions.get(name, 0) + share * mixture
    contributions[AVERAGE] = float(mean_terms.sum())
    if not np.isclose(answer.scores[pair], values[pair].sum(), atol=1e-3):
        contributions[RESCORING] = float(answer.scores[pair] - values[pair].sum())
    is_known = ~np.isnan(matrix)
    means = np.nansum(matrix, axis=0) / np.where(is_known.any(axis=0), is_known.sum(axis=0), np.nan)
    cells = dict(zip(reranker.names, np.column_stack([matrix[pair], means]).tolist(), strict=True))
    notes = _collect_notes(engine)
    rows = [
        (name, *cells.get(name, (None, None)), contribution, _find_note(name, notes))
        for name, contribution in contributions.items()
    ]
    table = pl.DataFrame(rows, FEATURE_SCHEMA, orient="row").fill_nan(None)
    is_total = pl.col("feature").is_in([AVERAGE, RESCORING])
    return table.sort(is_total, -pl.col("contribution").abs(), "feature")


def _split_mixture(
    reranker: Reranker, sources: tuple[str, ...], row: np.ndarray
) -> dict[str, float]:
    """Return the share of the mixture term of `row` that is due to each source's score feature.

    The shares are proportional to how far the term moves when the one feature is left out.
    """
    candidate_names = {POPULARITY, *(f"{source}_score" for source in sources)}
    names = [name for name in reranker.names if name in candidate_names]
    probes = np.tile(row, (len(names) + 1, 1))
    for index, name in enumerate(names):
        probes[index, reranker.names.index(name)] = np.nan
    terms = reranker.compute_contributions(probes)[MIXTURE].to_numpy()
    changes = np.abs(terms[:-1] - terms[-1])
    if not changes.any():
        return {MIXTURE: 1} if terms[-1] else {}
    return dict(zip(names, (changes / changes.sum()).tolist(), strict=True))


def _describe_candidate(
    trace: ListTrace, outcome: Outcome, sources: pl.DataFrame, features: pl.DataFrame
) -> list[str]:
    assert outcome.step is not None
    candidates, sentences = outcome.step.answer.candidates, []
    if trace.offered is not None:
        position = get_incoming_positions(candidates)[outcome.pair]
        sentences.append(f"It arrived at position {position:g}.")
    elif sources.height and outcome.stage == "shown":
        sentences.append(f"It was recalled by {', '.join(sources['source'])}.")
    features = features.filter(~pl.col("feature").is_in([AVERAGE, RESCORING]))
    verb, sign = ("gains", 1) if outcome.stage == "shown" else ("loses", -1)
    names = features.filter(sign * pl.col("contribution") > 0)["feature"].head(3)
    if len(names):
        sentences.append(f"Against the other candidates it {verb} most from {', '.join(names)}.")
    return sentences


def _collect_notes(engine: Engine) -> dict[str, str]:
    """Return the meaning of each feature name or pattern."""
    notes = dict(DERIVED_FEATURE_NOTES)
    for name, source in engine.knowledge.sources.items():
        notes[f"{name}_score"] = f"The log of its share of the scores of the source {name}."
        notes[f"{name}_rank"] = f"1 / its rank in the source {name}, or 0 without a rank."
        notes |= source.feature_notes
    for group in get_feature_groups(engine.knowledge).values():
        notes |= group.notes
    return notes


def _find_note(feature: str, notes: dict[str, str]) -> str:
    """Return the note on `feature`: its own, or that of the longest pattern that matches it."""
    if feature in notes:
        return notes[feature]
    patterns = [pattern for pattern in notes if fnmatchcase(feature, pattern)]
    return notes[max(patterns, key=len)] if patterns else ""
