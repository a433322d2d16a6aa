"""The TLDA paper's view of the log, and its experiment."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import REPORT_SECTION, ProjectResource
from travel_dagster.config.plan import get_closed_periods
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.evaluation import trips
from travel_dagster.evaluation.route_experiment import RouteExperiment
from travel_dagster.recall.item_rank import ItemRankConfig


def build_assets(project: ProjectResource) -> Iterator[dg.AssetsDefinition]:
    plan = project.plan
    if "tlda" not in plan.sources:
        return
    settings: dict[str, Any] = {
        "topics": plan.sources["topics"],
        "tlda": plan.sources["tlda"],
        "item_rank": plan.sources.get("item_rank", ItemRankConfig()),
        "seed": project.config.seed,
    }
    last_closed = dg.SpecificPartitionsPartitionMapping([get_closed_periods(plan.periods)[-1].key])
    closed_history = project.build_ins("history", partition_mapping=last_closed)
    options: dict[str, Any] = project.asset_options | {
        "group_name": "topics",
        "tags": REPORT_SECTION,
    }
    tlda_version = project.get_code_version(settings["tlda"], trips.summarise_trip_stages)
    experiment_version = project.get_code_version(settings, RouteExperiment)

    @dg.asset(ins=project.build_ins("dataset"), code_version=tlda_version, **options)
    @skip_if_unchanged(project)
    def travel_profile(dataset: Dataset) -> Summary:
        """A row counts travellers by their trips, or trips by month, age band or price band."""
        return trips.summarise_travel_profile(dataset, settings["tlda"])

    @dg.asset(ins=project.build_ins("dataset"), code_version=tlda_version, **options)
    @skip_if_unchanged(project)
    def trip_stages(dataset: Dataset) -> Summary:
        """A row is a route that a traveller took, with its trip, its stage and the stage's
        weight."""
        return trips.summarise_trip_stages(dataset, settings["tlda"])

    @dg.asset(ins=closed_history, code_version=experiment_version, **options)
    @skip_if_unchanged(project)
    def route_experiment(history: Dataset) -> Summary:
        """A row is a method's hit rate at k over the closed periods, on the paper's split (each
        last trip held out), not the global timeline."""
        return RouteExperiment(history, **settings).compare_methods()

    @dg.asset(ins=closed_history, code_version=experiment_version, **options)
    @skip_if_unchanged(project)
    def route_sweeps(history: Dataset) -> Summary:
        """A row is TLDA's hit rate at 10 with another number of topics or neighbours, on the same
        split."""
        return RouteExperiment(history, **settings).sweep_settings()

    yield from (travel_profile, trip_stages, route_experiment, route_sweeps)
