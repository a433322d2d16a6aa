"""The score and rank that each recall source gives a candidate."""

import numpy as np

from travel_dagster.rank.blend import SHARE_FLOOR
from travel_dagster.rank.features.base import Blocks, FeatureContext, feature_group
from travel_dagster.rank.features.table import Block


@feature_group(
    "sources",
    {
        "*_score": "The log of the item's share of the source's scores.",
        "*_rank": "1 / its rank in the source's list, or 0 if the source did not recall it.",
    },
)
def compute_source_features(context: FeatureContext) -> Blocks:
    candidates = context.candidates
    log_shares = np.log(context.select_rows(candidates.shares) + SHARE_FLOOR)
    yield Block([f"{name}_score" for name in candidates.sources], log_shares)
    reciprocal_ranks = context.select_rows(candidates.reciprocal_ranks)
    yield Block([f"{name}_rank" for name in candidates.sources], reciprocal_ranks)
