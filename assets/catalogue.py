"""The dataset that every model reads, its history by period, and studies of the catalogue."""

from collections.abc import Iterator

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import NEWEST_PERIOD, REPORT_SECTION, ProjectResource
from travel_dagster.core.summary import Summary
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.market_checks import MARKET_CHECKS
from travel_dagster.dataset.schema import COLUMNS, INPUT_TABLES
from travel_dagster.dataset.timeline import Period
from travel_dagster.evaluation.categories import evaluate_categories
from travel_dagster.project import steps
from travel_dagster.project.stored import get_asset_name
from travel_dagster.recall.tags import summarise_user_tags
from travel_dagster.release import monitors
from travel_dagster.store.artifact import Artifact


def build_assets(project: ProjectResource) -> Iterator[dg.AssetsDefinition]:
    config, plan, limits = project.config, project.plan, project.config.automation
    for offers in plan.offers:
        yield from _build_dataset_assets(project, offers)
    if plan.has("items.name", "items.category"):
        yield from _build_category_assets(project)

    @dg.asset(
        group_name="catalogue",
        ins=project.build_ins("dataset"),
        check_specs=project.build_check_specs("weekly_activity", "volume", "drift"),
        code_version=project.get_code_version(
            [limits.volume_factor, limits.drift_limit], monitors.build_weekly_activity
        ),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def weekly_activity(dataset: Dataset) -> steps.Checked:
        """A row is a week of the log, with its events and how far their mix lies from the four
        weeks before."""
        activity = monitors.build_weekly_activity(dataset)
        return activity, monitors.check_weekly_activity(activity, config)

    @dg.asset(
        group_name="catalogue",
        tags=REPORT_SECTION,
        ins=project.build_ins("history", "tags", partition_mapping=NEWEST_PERIOD),
        code_version=project.get_code_version(None, summarise_user_tags),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def user_tags(history: Dataset, tags: Artifact) -> Summary:
        """A row is a user and a tag that is commoner among their items than among everyone's."""
        return summarise_user_tags(history, tags)

    yield weekly_activity
    if "tags" in plan.sources:
        yield user_tags


def _build_dataset_assets(project: ProjectResource, offers: str) -> list[dg.AssetsDefinition]:
    dataset_name, history_name = (
        get_asset_name(offers, "dataset"),
        get_asset_name(offers, "history"),
    )
    table_assets = steps.get_dataset_inputs(project.plan, offers)
    other_tables = set(filter(project.plan.has, INPUT_TABLES)) - table_assets.keys()

    @dg.asset(
        name=dataset_name,
        description=f"The checked tables on dense ids, with {offers} for items. A row is one of "
        "its vocabularies.",
        group_name="catalogue",
        ins=project.build_ins(*table_assets.values(), lazy=True),
        deps=[project.get_key(name) for name in sorted(other_tables)],  # For their blocking checks.
        code_version=project.get_code_version(steps.get_dataset_settings(project.directory)),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def dataset(**tables: Artifact) -> Artifact:
        return steps.build_dataset(project.directory, offers, tables)

    @dg.asset(
        name=history_name,
        group_name="catalogue",
        ins=project.build_ins(dataset_name),
        check_specs=[
            dg.AssetCheckSpec(name, asset=project.get_key(history_name), blocking=is_blocking)
            for name, is_blocking in MARKET_CHECKS.items()
            if offers == "places"
        ],
        code_version=project.get_code_version(steps.get_history_settings(project.directory)),
        **project.partitioned_asset_options,
    )
    @skip_if_unchanged(project)
    def history(period: Period, /, **inputs: Dataset) -> steps.Checked:
        """The dataset as it stood at the end of a period. Later events leave it and its dependents
        fresh. A row is one of its vocabularies."""
        return steps.cut_history(project.directory, offers, period, inputs[dataset_name])

    return [dataset, history]


def _build_category_assets(project: ProjectResource) -> list[dg.AssetsDefinition]:
    settings, items_key = project.config.categories, project.get_key("items")
    origins = {name: [name] for name in COLUMNS["items"] if project.plan.has(f"items.{name}")}
    origins["category"] = origins["category_confidence"] = ["name", "category"]
    lineage = {
        column: [dg.TableColumnDep(items_key, name) for name in names]
        for column, names in origins.items()
    }

    @dg.asset(
        group_name="catalogue",
        ins=project.build_ins("items"),
        metadata={"dagster/column_lineage": dg.TableColumnLineage(lineage)},
        code_version=project.get_code_version(steps.get_category_settings(project.directory)),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def categories(items: Artifact) -> Artifact:
        """A row is an item, with a missing category predicted from its name and marked as such."""
        return steps.predict_categories(project.directory, items)

    @dg.asset(
        group_name="catalogue",
        tags=REPORT_SECTION,
        ins=project.build_ins("items"),
        code_version=project.get_code_version(settings, evaluate_categories),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def category_evaluation(items: Artifact) -> Summary:
        """Categories predicted from names, cross-validated. A row is one category mistaken for
        another."""
        return evaluate_categories(items["table"], settings)

    return [categories, category_evaluation]
