"""The columns of the project's feature tables."""

from travel_dagster.dataset.feature_tables import FeatureIndex
from travel_dagster.rank.features.base import Blocks, FeatureContext, FittedModels, feature_group
from travel_dagster.rank.features.table import Block


def _build_indexes(knowledge: FittedModels) -> list[FeatureIndex]:
    return [FeatureIndex(*table) for table in knowledge.catalogue.feature_tables.items()]


@feature_group(
    "feature_tables",
    {
        "table_*": "A column of a table under `[tables.features]`, from the latest row before the "
        "request: its number, or the code of its text. Without a column, whether there is a row.",
    },
)
def compute_table_features(context: FeatureContext) -> Blocks:
    for index in context.knowledge.get_or_build(_build_indexes):
        pairs, batch = context.pairs, context.pairs.batch
        if "item" in index.keys:
            codes = {"user": batch.user[pairs.request], "item": pairs.item}
            rows = index.find_rows(codes, batch.time[pairs.request])
        else:
            rows = index.find_rows({"user": batch.user}, batch.time)[pairs.request]
        yield Block([f"table_{name}" for name in index.names], index.values, rows)
