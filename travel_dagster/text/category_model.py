"""A name classifier with its calibration, confidence threshold and cross-validation results."""

import math

import numpy as np
import polars as pl
import xxhash
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from travel_dagster.text.categories import CategorySettings
from travel_dagster.text.name_bayes import NameBayes
from travel_dagster.text.name_svm import NameSVM

FOLDS = 5
TARGET_HELD_OUT_COUNT = 5_000
"""Cross-validation runs only as many folds as it takes to hold out this many names."""
_BATCH_SIZE = 20_000
_TRUNCATED_NAMES_PER_FOLD = 8


class _Classifier:
    """The classifier that `settings.method` selects, with categories as text."""

    def __init__(self, examples: pl.DataFrame, settings: CategorySettings) -> None:
        self.categories = examples["category"].unique().sort()
        names = examples["name"]
        labels = self.categories.search_sorted(examples["category"]).to_numpy().astype(int)
        is_svm = settings.method == "svm"
        self.model = NameSVM(names, labels) if is_svm else NameBayes(names, labels, settings)

    def classify_names(self, names: pl.Series) -> pl.DataFrame:
        """Return `predicted` (null without a known feature) and the `best` and `second` scores."""
        scores, has_features = self.model.score_names(names)
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T
        predicted = self.categories[scores.argmax(axis=1)]
        predictions = pl.DataFrame({"predicted": predicted, "best": best, "second": second})
        return predictions.with_columns(pl.when(pl.Series(has_features)).then("predicted"))


class CategoryModel:
    """A calibrated classifier, trained on the columns `name` and `category` of `examples`.

    `examples` must have at least two categories. The order of its rows has no effect.

    Attributes:
        held_out: The `name`, true `category`, `predicted` category and `confidence` of each name
            that cross-validation held out.
        threshold: The lowest confidence at which `held_out` reaches the target accuracy, or
            infinity if it never does.
    """

    def __init__(self, examples: pl.DataFrame, settings: CategorySettings) -> None:
        hashes = [xxhash.xxh64_intdigest(name.encode()) for name in examples["name"]]
        examples = examples.with_columns(name_hash=pl.Series(hashes, dtype=pl.UInt64))
        examples = examples.sort("name_hash", "category").head(settings.max_examples)
        self.target_accuracy = settings.target_accuracy
        self._classifier = _Classifier(examples, settings)
        predictions = _cross_validate(examples, settings)
        self._slopes, self._intercept = _fit_calibration(predictions.drop_nulls("predicted"))
        predictions = predictions.filter(~pl.col("is_truncated"))
        self.held_out = predictions.select(
            "name", "category", "predicted", confidence=self._compute_confidence(predictions)
        )
        self.threshold = _choose_threshold(self.held_out, settings.target_accuracy)

    def predict(self, names: pl.Series) -> pl.DataFrame:
        """Return each `name`, its predicted `category` and the `confidence` that it is correct.

        `category` is null for a name without any known feature.
        """
        if names.is_empty():
            schema = {"name": pl.String, "category": pl.String, "confidence": pl.Float64}
            return pl.DataFrame(schema=schema)
        predictions = pl.concat(
            self._classifier.classify_names(names.slice(start, _BATCH_SIZE))
            for start in range(0, len(names), _BATCH_SIZE)
        )
        confidence = self._compute_confidence(predictions)
        return predictions.select(name=names, category="predicted", confidence=confidence)

    def describe_accuracy(self) -> str:
        """Return the cross-validated accuracy and coverage as sentences for the user."""
        held_out = self.held_out
        if held_out["predicted"].count() == 0:
            return "There are too few examples to measure the accuracy."
        accuracy = pl.col("predicted").eq_missing(pl.col("category")).mean()
        overall = (
            f"Of {len(held_out):,} held-out names, "
            f"{held_out.select(accuracy).item():.1%} were classified correctly."
        )
        accepted = held_out.filter(pl.col("confidence") >= self.threshold)
        if accepted.is_empty():
            return f"{overall} No confidence reaches an accuracy of {self.target_accuracy:.0%}."
        coverage = len(accepted) / len(held_out)
        return (
            f"{overall} At a confidence of {self.threshold:.2f} or more, coverage was "
            f"{coverage:.1%} and accuracy {accepted.select(accuracy).item():.1%}."
        )

    def _compute_confidence(self, predictions: pl.DataFrame) -> pl.Series:
        scores = predictions.select("best", "second").to_numpy()
        log_odds = (scores * self._slopes).sum(axis=1) + self._intercept
        return pl.Series(expit(log_odds) * predictions["predicted"].is_not_null().to_numpy())


def _cross_validate(examples: pl.DataFrame, settings: CategorySettings) -> pl.DataFrame:
    """Return the held-out `examples` with their predictions.

    Each fold also classifies a few truncated names, so that calibration sees low scores even if
    every real name is easy.
    """
    examples = examples.with_columns(is_truncated=False)
    fold_index = pl.int_range(pl.len()) % FOLDS
    no_prediction = pl.lit(None, pl.String)
    results = [examples.clear().with_columns(predicted=no_prediction, best=0.0, second=0.0)]
    for fold in range(min(FOLDS, math.ceil(FOLDS * TARGET_HELD_OUT_COUNT / len(examples)))):
        train, test = examples.filter(fold_index != fold), examples.filter(fold_index == fold)
        if train["category"].n_unique() > 1 and len(test):
            truncated = test.head(_TRUNCATED_NAMES_PER_FOLD).with_columns(
                pl.col("name").str.head(3), is_truncated=True
            )
            test = pl.concat([test, truncated])
            results.append(test.hstack(_Classifier(train, settings).classify_names(test["name"])))
    return pl.concat(results)


def _fit_calibration(predictions: pl.DataFrame) -> tuple[np.ndarray, float]:
    """Return the slopes and intercept of Platt scaling on the two highest scores.

    Platt's soft targets keep a small sample without errors from giving a confidence of 1.
    """
    is_correct = (predictions["predicted"] == predictions["category"]).to_numpy()
    if not len(is_correct):
        return np.zeros(2), 0.0
    correct_count, error_count = is_correct.sum(), (~is_correct).sum()
    targets = np.where(is_correct, (correct_count + 1) / (correct_count + 2), 1 / (error_count + 2))
    scores = predictions.select("best", "second").to_numpy()
    regression = LogisticRegression(C=10).fit(
        np.vstack([scores, scores]),
        np.repeat([1, 0], len(is_correct)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    return regression.coef_[0], regression.intercept_[0]


def _choose_threshold(held_out: pl.DataFrame, target_accuracy: float) -> float:
    """Return the lowest confidence at which `held_out` reaches `target_accuracy`, or infinity."""
    # One extra error is assumed, so that a few lucky predictions cannot set the threshold.
    reaches_target = pl.col("right") >= target_accuracy * (pl.col("answered") + 1)
    thresholds = compute_accuracy_curve(held_out).filter(reaches_target)["threshold"]
    if thresholds.is_empty():
        return math.inf
    # A prediction below 0.5 is always rejected, and one at `target_accuracy` is always accepted.
    return min(max(thresholds[-1], 0.5), target_accuracy)


def compute_accuracy_curve(held_out: pl.DataFrame) -> pl.DataFrame:
    """Return coverage and accuracy by descending threshold. A null prediction lowers coverage."""
    curve = (
        held_out.drop_nulls("predicted")
        .group_by(threshold="confidence")
        .agg(answered=pl.len(), right=(pl.col("predicted") == pl.col("category")).sum())
        .sort("threshold", descending=True)
        .with_columns(pl.col("answered", "right").cum_sum())
    )
    return curve.with_columns(
        coverage=pl.col("answered") / len(held_out), accuracy=pl.col("right") / pl.col("answered")
    )


def count_confusions(held_out: pl.DataFrame) -> pl.DataFrame:
    """Return each confused pair of categories, the most frequent first.

    A row has the count of `names`, their `share` of the true category, and an `example`.
    """
    return (
        held_out.with_columns(size=pl.len().over("category"))
        .filter(pl.col("predicted") != pl.col("category"))
        .group_by("category", "predicted")
        .agg(
            names=pl.len(), share=pl.len() / pl.col("size").first(), example=pl.col("name").first()
        )
        .sort("names", "category", "predicted", descending=[True, False, False])
    )
