"""The live catalogue, the release, the report and the exported lists."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from typing import Any

import dagster as dg
import polars as pl

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import NEWEST_PERIOD, REPORT_SECTION, ProjectResource
from travel_dagster.config.export import ExportConfig
from travel_dagster.core.summary import Summary
from travel_dagster.project.release import Release
from travel_dagster.project.release_files import compute_live_state
from travel_dagster.project.steps import Checked
from travel_dagster.release import catalogue, publishing
from travel_dagster.release.destinations import write_export
from travel_dagster.release.export import Export
from travel_dagster.report.content import get_report_settings, list_report_inputs, render_report
from travel_dagster.report.file import write_report
from travel_dagster.store.artifact import Artifact


def build_assets(
    project: ProjectResource, upstream: Sequence[dg.AssetsDefinition]
) -> Iterator[dg.AssetsDefinition]:
    """`upstream` holds the assets of all other groups."""
    directory, config, plan = project.directory, project.config, project.plan
    options: dict[str, Any] = project.asset_options | {"group_name": "release"}
    partitioned = {asset.key.path[-1] for asset in upstream if asset.partitions_def}
    specs = [asset.get_asset_spec() for asset in upstream]
    sections = {
        spec.key.path[-1]: str(spec.description)
        for spec in specs
        if REPORT_SECTION.keys() <= spec.tags.keys()
    }

    def build_ins(*assets: str) -> dict[str, dg.AssetIn]:
        """Every period of the backtests, and the newest period of `assets`."""
        ins = project.build_ins(*publishing.list_backtest_inputs(plan), by_partition=True)
        for asset in assets:
            mapping = NEWEST_PERIOD if asset in partitioned else None
            ins |= project.build_ins(asset, partition_mapping=mapping)
        return ins

    @dg.asset(
        ins=project.build_ins(*catalogue.list_catalogue_inputs(plan)),
        code_version=project.get_code_version([config.timezone, config.tables, plan.offers]),
        **options,
    )
    @skip_if_unchanged(project, publish=partial(catalogue.publish_catalogue, directory))
    def live_catalogue(**inputs: Artifact) -> Artifact:
        """What can be bought according to the newest checked tables, whichever release answers.
        A row is a listed item or deal."""
        return catalogue.build_catalogue(directory, inputs)

    @dg.asset(
        ins=build_ins(*publishing.list_release_inputs(plan)),
        check_specs=project.build_check_specs("release", "went_live"),
        code_version=project.get_code_version(publishing.get_release_settings(directory)),
        freshness_policy=project.freshness_policy,
        **options,
    )
    @skip_if_unchanged(
        project,
        read_state=partial(publishing.get_release_state, directory),
        publish=partial(publishing.publish_release, directory, load_asset=project.loader),
    )
    def release(**inputs: Any) -> Checked:
        """The newest period's models as one immutable directory, which goes live if it passes the
        gate. A row is a strategy that it can serve."""
        decision = publishing.decide_release(directory, inputs)
        return decision, publishing.check_release(decision)

    @dg.asset(
        ins=build_ins(*list_report_inputs(plan), *sections),
        code_version=project.get_code_version(get_report_settings(directory), "report"),
        **options,
    )
    @skip_if_unchanged(
        project,
        read_state=directory.list_warnings,
        publish=lambda artifact: write_report(directory, artifact["page"]),
    )
    def report(**inputs: Any) -> Artifact:
        """report.html in the project's directory: which strategy to ship, and the evidence. A row
        is one of its sections."""
        page = render_report(directory, inputs, sections)
        summary = Summary(pl.DataFrame({"section": page.sections}), {"answer": page.answer})
        return summary.to_artifact() | {"page": page.html}

    yield from (live_catalogue, release, report)
    if config.export:
        yield _build_recommendations(project, config.export)


def _build_recommendations(project: ProjectResource, export: ExportConfig) -> dg.AssetsDefinition:
    directory, config = project.directory, project.config
    options = export.model_dump(exclude={"out", "table"})
    settings = [options, config.rules, config.scenarios, config.segments]

    def write_table(artifact: Artifact) -> None:
        if export.out:
            chunks = iter([artifact["table"]])
            write_export(directory, chunks, export.out, export.table, directory.path)

    @dg.asset(
        group_name="release",
        ins=project.build_ins("release", "live_catalogue"),
        code_version=project.get_code_version(settings),
        **project.asset_options,
    )
    @skip_if_unchanged(
        project,
        # A rollback changes the live release, and offers expire.
        read_state=lambda: [compute_live_state(directory.releases), date.today()],
        publish=write_table,
    )
    def recommendations(**_: Artifact) -> Artifact:
        """A row is one item of a user's list from the live release, as in `export users`."""
        chunks = Export(directory, Release.current(directory), **options).generate_chunks("users")
        return {"table": pl.concat(chunks)}

    return recommendations
