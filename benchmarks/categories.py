"""Category prediction on files of `name, category`, with an 80/20 split by row.

Usage: python benchmarks/categories.py NAMES.csv [NAMES.csv ...]
"""

import sys
import time

import polars as pl
from threadpoolctl import threadpool_limits

from travel_dagster.text.categories import CategorySettings
from travel_dagster.text.category_model import CategoryModel

METHODS = {
    "svm": CategorySettings(),
    "bernoulli": CategorySettings(method="bernoulli"),
    "bernoulli, brand kept": CategorySettings(method="bernoulli", category_words=0),
    "bernoulli, smoothing 0.05": CategorySettings(method="bernoulli", smoothing=0.05),
    "bernoulli, smoothing 0.05, brand kept": CategorySettings(
        method="bernoulli", smoothing=0.05, category_words=0
    ),
    "multinomial": CategorySettings(method="multinomial"),
}
TIMED_NAMES = 100_000


def measure_method(
    train: pl.DataFrame, test: pl.DataFrame, settings: CategorySettings
) -> dict[str, float]:
    started = time.process_time()
    model = CategoryModel(train, settings)
    trained = time.process_time()
    model.predict(test["name"].sample(TIMED_NAMES, with_replacement=True, seed=0))
    predicted = time.process_time()
    predictions = model.predict(test["name"]).with_columns(
        right=pl.col("category").eq_missing(test["category"])
    )
    accepted = predictions.filter(pl.col("confidence") >= model.threshold)
    bins = predictions.group_by((pl.col("confidence") * 10).floor()).agg(
        gap=(pl.col("confidence") - pl.col("right")).sum()
    )
    by_confidence = predictions.sort("confidence", descending=True, maintain_order=True)
    return {
        "answered": predictions["category"].is_not_null().mean(),
        "right of answered": predictions.drop_nulls("category")["right"].mean(),
        "right of top 84%": by_confidence.head(round(0.84 * len(test)))["right"].mean(),
        "over threshold": len(accepted) / len(test),
        "right over threshold": accepted["right"].mean(),
        "calibration error": bins["gap"].abs().sum() / len(test),
        "train CPU s": trained - started,
        "names per CPU s": round(TIMED_NAMES / (predicted - trained)),
    }


if __name__ == "__main__":
    for path in sys.argv[1:]:
        table = pl.read_csv(path, infer_schema=False)
        split_index = int(0.8 * len(table))
        with threadpool_limits(1):
            rows = [
                {
                    "method": name,
                    **measure_method(table[:split_index], table[split_index:], settings),
                }
                for name, settings in METHODS.items()
            ]
        with pl.Config(tbl_cols=-1, tbl_width_chars=200, fmt_str_lengths=40, float_precision=3):
            print(path, pl.DataFrame(rows), sep="\n")
