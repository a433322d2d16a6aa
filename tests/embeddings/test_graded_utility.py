import numpy as np

from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.samples import Outcome, Samples
from travel_dagster.rank.training import train_reranker

WORST_TO_BEST = [Outcome.rejected, Outcome.seen, Outcome.clicked, Outcome.inquired, Outcome.booked]


def test_the_airbnb_preset_scores_rejections_below_impressions():
    rng, list_count, length = np.random.default_rng(0), 600, 10
    outcome = rng.choice(len(Outcome), list_count * length, p=[0.5, 0.2, 0.1, 0.1, 0.1])
    features = (
        np.eye(len(Outcome))[outcome] + rng.normal(0, 0.4, (len(outcome), len(Outcome)))
    ).astype(np.float32)
    list_columns = (
        np.arange(list_count + 1) * length,
        np.arange(list_count),
        np.ones(list_count),
        np.zeros(list_count, bool),
    )
    row_columns = features, outcome, np.ones(len(outcome)), np.zeros(len(outcome), int)
    ids = np.arange(list_count), np.arange(len(outcome))
    groups = {f"hint_{grade.value}": "hints" for grade in Outcome}

    reranker = Reranker(
        train_reranker(
            RankerConfig(preset="airbnb"),
            [Samples(groups, *list_columns, *row_columns, *ids)],
            seed=0,
        )
    )

    scores = reranker.score(features)
    rejected, seen, clicked, inquired, booked = (
        scores[outcome == grade].mean() for grade in WORST_TO_BEST
    )
    assert rejected < min(seen, clicked) <= max(seen, clicked) < inquired < booked
