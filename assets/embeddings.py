"""The studies of the listing vectors. The vectors themselves are the assets of their sources."""

from collections.abc import Iterator

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import NEWEST_PERIOD, REPORT_SECTION, ProjectResource
from travel_dagster.config.plan import get_closed_periods
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.embeddings.booked_rank import evaluate_variants, summarise_variant_ranks
from travel_dagster.embeddings.listings import ListingVectorConfig
from travel_dagster.embeddings.projection import map_listings
from travel_dagster.store.artifact import Artifact


def build_assets(project: ProjectResource) -> Iterator[dg.AssetsDefinition]:
    plan, seed = project.plan, project.config.seed
    config = plan.sources.get("similar_listings")
    if not isinstance(config, ListingVectorConfig):
        return
    last_closed = dg.SpecificPartitionsPartitionMapping([get_closed_periods(plan.periods)[-1].key])

    @dg.asset(
        group_name="embeddings",
        tags=REPORT_SECTION,
        ins=project.build_ins("history", partition_mapping=last_closed),
        code_version=project.get_code_version([config, seed], evaluate_variants),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def booked_listing_rank(history: Dataset) -> Summary:
        """A row is a way of training listing vectors, with the booked listing's mean rank by
        similarity to earlier clicks, over the closed periods."""
        return summarise_variant_ranks(evaluate_variants(history, config, seed))

    @dg.asset(
        group_name="embeddings",
        tags=REPORT_SECTION,
        ins=project.build_ins("dataset")
        | project.build_ins("similar_listings", partition_mapping=NEWEST_PERIOD),
        code_version=project.get_code_version([config, seed], map_listings),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def listing_map(dataset: Dataset, similar_listings: Artifact) -> Summary:
        """A row is a much-viewed listing, with its position in a 2-D projection of the newest
        vectors."""
        vectors, clicks = similar_listings["trained"], similar_listings["clicks"]
        return map_listings(vectors, clicks, dataset.catalogue, seed)

    if plan.has("events.view", "events.purchase"):
        yield booked_listing_rank
    yield listing_map
