"""Cross-validation of category prediction, on the items that have a category."""

import polars as pl

from travel_dagster.core.summary import Chart, Summary
from travel_dagster.text.categories import MIN_EXAMPLES, CategorySettings, fit_on_catalogue

CURVE_POINTS = 100


def evaluate_categories(items: pl.DataFrame, settings: CategorySettings) -> Summary:
    """Return the confusions as the table, and the coverage-accuracy curve as the chart."""
    model = fit_on_catalogue(items, settings)
    if model is None:
        verdict = f"This needs {MIN_EXAMPLES} items with names, in at least two categories."
        return Summary(
            pl.DataFrame(schema={"category": pl.String, "predicted": pl.String}),
            {"verdict": verdict},
        )
    from travel_dagster.text.category_model import compute_accuracy_curve, count_confusions

    curve, confusion_table = (
        compute_accuracy_curve(model.held_out),
        count_confusions(model.held_out),
    )
    figures: dict[str, float | int | str] = {
        "verdict": model.describe_accuracy(),
        "held-out names": len(model.held_out),
    }
    accepted = curve.filter(pl.col("threshold") >= model.threshold)
    if len(accepted):
        figures["threshold"] = round(model.threshold, 3)
        figures |= {name: round(accepted[name][-1], 3) for name in ("coverage", "accuracy")}
    curve = curve.filter((pl.col("coverage") * CURVE_POINTS).ceil().is_last_distinct())
    return Summary(
        confusion_table,
        figures,
        Chart("lines", "Accuracy as more names are answered", curve, "coverage", "accuracy"),
    )
