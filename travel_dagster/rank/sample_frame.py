"""Training samples as a table with external ids."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.frames import to_timestamps
from travel_dagster.rank.samples import Outcome, Samples


def build_sample_frame(samples: Samples, history: Dataset, features: Sequence[str]) -> pl.DataFrame:
    """Return a row for each of `samples`. Those of `features` that it lacks are NaN."""
    columns = {
        "list": samples.request,
        "user_id": history.vocabularies["user"].decode(samples.user[samples.request]),
        "item_id": history.vocabularies["item"].decode(samples.item),
        "timestamp": to_timestamps(samples.time[samples.request], "UTC"),
        "outcome": pl.Series([outcome.name for outcome in Outcome]).gather(samples.outcome),
        "sampling_weight": samples.sampling_weight,
        "position": samples.position,
    }
    values = dict(zip(samples.names, np.asarray(samples.features).T, strict=True))
    missing = np.full(len(samples.item), np.nan, np.float32)
    return pl.DataFrame(columns | {name: values.get(name, missing) for name in features})
