"""`travel-dagster categorize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from travel_dagster.cli import INPUT_FILE, OUT, validate_output_path
from travel_dagster.errors import TravelError

if TYPE_CHECKING:
    import polars as pl


@click.command()
@click.option(
    "--train", type=INPUT_FILE, required=True, help="Examples, with the columns name and category."
)
@click.option(
    "--names", type=INPUT_FILE, required=True, help="What to categorize, in the column name."
)
@OUT
@click.option(
    "--method",
    type=click.Choice(["svm", "bernoulli", "multinomial"]),
    default="svm",
    show_default=True,
    help="A linear SVM, or naive Bayes on words.",
)
@click.option(
    "--target-accuracy",
    type=click.FloatRange(0, 1, min_open=True),
    help="Leave uncertain names blank, so that the others reach this accuracy. "
    "By default every name gets its most likely category.",
)
def categorize(train: Path, names: Path, out: Path, **options: Any) -> None:
    """Predict categories from names.

    Writes name, category and confidence (the probability that the category is correct), in the
    order of the input.
    """
    import polars as pl

    from travel_dagster.store.files import write_table
    from travel_dagster.text.categories import CategorySettings, select_labelled_names
    from travel_dagster.text.category_model import CategoryModel

    validate_output_path(out, train, names)
    rows = _read_columns(train, "name", "category")
    input_names = _read_columns(names, "name")["name"]
    examples = select_labelled_names(rows)
    category_count = examples["category"].n_unique()
    if category_count < 2:
        raise TravelError(
            f"{train} needs named examples of at least two categories, and has {category_count}."
        )

    settings = CategorySettings(
        **{name: value for name, value in options.items() if value is not None}
    )
    model = CategoryModel(examples, settings)
    predictions = model.predict(input_names)
    if options["target_accuracy"] is not None:
        predictions = predictions.with_columns(
            pl.when(pl.col("confidence") >= model.threshold).then("category")
        )
    write_table(predictions.with_columns(pl.col("confidence").round(6)), out)

    training_count = min(len(examples), settings.max_examples)
    skipped_count = len(rows) - len(examples)
    note = f" ({skipped_count:,} rows lack a name or a category)" if skipped_count else ""
    click.echo(f"Learned {category_count} categories from {training_count:,} names{note}.")
    click.echo(model.describe_accuracy())
    categorized_count = predictions["category"].count()
    click.echo(f"Categorized {categorized_count:,} of {len(predictions):,} names into {out}.")


def _read_columns(path: Path, *columns: str) -> "pl.DataFrame":
    from travel_dagster.ingest.readers import read_text_table

    table = read_text_table(path)
    headers = {header.strip().casefold(): header for header in table.columns}
    missing = [column for column in columns if column not in headers]
    if missing:
        raise TravelError(
            f"{path} has no column {missing[0]!r}, only {', '.join(table.columns)}. "
            "Rename one of them."
        )
    return table.select(**{column: table[headers[column]] for column in columns})
