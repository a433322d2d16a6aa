"""Predicting an item's category from its name, with a calibrated confidence."""

from typing import TYPE_CHECKING, Literal

import polars as pl
from pydantic import Field

from travel_dagster.core.settings import Settings

if TYPE_CHECKING:
    from travel_dagster.text.category_model import CategoryModel

MIN_EXAMPLES = 20


class CategorySettings(Settings):
    """How missing categories are filled from names."""

    fill: bool = True
    """Fill missing categories where the confidence is high enough. A given category never changes.
    """
    method: Literal["svm", "bernoulli", "multinomial"] = "svm"
    """A linear SVM on characters and the concepts of known words, or naive Bayes on words."""
    target_accuracy: float = Field(0.9, gt=0, le=1)
    """The required accuracy of filled categories. Cross-validation sets the confidence threshold.
    """
    max_examples: int = Field(100_000, ge=MIN_EXAMPLES)
    """Train on a sample of at most this many names."""
    word_share: float = Field(0.3, gt=0, le=1)
    """Naive Bayes: the share of words kept, by information gain."""
    category_words: int = Field(20, ge=0)
    """Naive Bayes: the number of top words that count as category words. The words before the first
    one in a name are dropped as its brand; 0 keeps the brand.
    """
    smoothing: float = Field(1.0, gt=0)
    """Naive Bayes: the count added to every word in every category."""


def select_labelled_names(table: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `table` with a category, and a name that has a letter or digit."""
    if not {"name", "category"} <= set(table.columns):
        return pl.DataFrame(schema={"name": pl.String, "category": pl.String})
    return table.select("name", "category").filter(
        pl.col("name").str.contains(r"[\p{L}\p{N}]"), pl.col("category").str.strip_chars() != ""
    )


def fit_on_catalogue(items: pl.DataFrame, settings: CategorySettings) -> "CategoryModel | None":
    """Fit a model to `items`, or return None if too few are labelled to measure its accuracy."""
    examples = select_labelled_names(items)
    if len(examples) < MIN_EXAMPLES or examples["category"].n_unique() < 2:
        return None
    from travel_dagster.text.category_model import CategoryModel

    return CategoryModel(examples, settings)


def fill_categories(items: pl.DataFrame, settings: CategorySettings) -> pl.DataFrame:
    """Return `items` with missing categories filled in.

    The added column `category_predicted` marks those rows, and `category_confidence` is null in all
    others.
    """
    result = items.with_columns(
        category_predicted=False, category_confidence=pl.lit(None, pl.Float64)
    )
    if not settings.fill or not {"name", "category"} <= set(items.columns):
        return result
    missing = result.with_row_index("_row").filter(
        pl.col("category").is_null(), pl.col("name").is_not_null()
    )
    model = None if missing.is_empty() else fit_on_catalogue(items, settings)
    if model is None:
        return result
    predictions = model.predict(missing["name"]).with_columns(missing["_row"])
    confident = predictions.filter(pl.col("confidence") >= model.threshold).select(
        "_row", "category", category_predicted=True, category_confidence="confidence"
    )
    return result.with_row_index("_row").update(confident, on="_row").drop("_row")
