"""The input files, and the checked tables that are read from them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.io_manager import convert_errors
from travel_dagster.assets.metadata import build_metadata
from travel_dagster.assets.resources import ProjectResource
from travel_dagster.core.progress import log_progress
from travel_dagster.dataset.schema import INPUT_TABLES, LOGS, SCHEMAS
from travel_dagster.errors import TableError
from travel_dagster.ingest.suites import DATA_DOCS_DIRECTORY, list_checks
from travel_dagster.project import steps
from travel_dagster.project.folder import INPUT_FILES
from travel_dagster.release.arrivals import wait_until_settled
from travel_dagster.report.previews import build_preview
from travel_dagster.store.artifact import Artifact

GRAPH_VERSION_TAG = "travel/graph_version"
INPUT_STAMP_TAG = "travel/input_stamp"
"""On a run of the sensor or the schedule: the stamp of the input files, once they settled."""
INPUT_STAMP = "input stamp"
"""In the metadata of input_files in such a run: the stamp of the files that it read."""
OUTDATED_DEFINITIONS = "The input now has other periods or columns than the loaded definitions."


def build_assets(
    project: ProjectResource, upstream: Mapping[str, Sequence[Any]]
) -> Iterator[dg.AssetsDefinition]:
    """`upstream` holds, for an input table, the user's assets that write its files."""
    yield _build_input_files(project, [key for keys in upstream.values() for key in keys])
    for name in filter(project.plan.has, INPUT_TABLES):
        yield _build_input_table(project, name, upstream.get(name, ()))

    @dg.asset(
        group_name="inputs",
        ins=project.build_ins(INPUT_FILES),
        code_version=project.get_code_version(None, "assets"),
        **project.asset_options,
    )
    @skip_if_unchanged(project)
    def quarantine(input_files: Artifact) -> Artifact:
        """A row is a rejected row of an input file, with its line and the reason."""
        return {"table": input_files["quarantine"]}

    yield quarantine


def _build_input_files(project: ProjectResource, deps: Sequence[Any]) -> dg.AssetsDefinition:
    loaded_version = project.directory.graph_version

    @dg.asset(
        group_name="inputs",
        deps=set(deps),
        code_version=project.get_code_version(project.directory.get_reading_settings()),
        output_required=False,
        **project.asset_options,
    )
    def input_files(context: dg.AssetExecutionContext) -> Iterator[Any]:
        """A row is one input file, with what became of its rows."""
        metadata = _read_input_files(project, context, loaded_version)
        if metadata:
            version = dg.DataVersion(project.directory.input_entry.digest)
            yield dg.MaterializeResult(metadata=metadata, data_version=version)

    return input_files


def _read_input_files(
    project: ProjectResource, context: dg.AssetExecutionContext, loaded_version: str
) -> dict[str, Any] | None:
    """Store the input, and return its metadata, or None if the run has to wait for a reload.

    The project stores this asset itself, because the other definitions derive from it.
    """
    directory, tags, start_time = project.directory, context.run.tags, time.perf_counter()
    metadata: dict[str, Any] = {}
    if INPUT_STAMP_TAG in tags:
        with convert_errors(), log_progress(lambda: "Files have not settled", context.log):
            metadata[INPUT_STAMP] = wait_until_settled(directory, tags[INPUT_STAMP_TAG])
    with convert_errors(), log_progress(lambda: "Still reading the input", context.log):
        try:
            entry, was_read = directory.update_inputs()
        except TableError as error:
            report_unreadable_table(context.instance, project.get_key(error.table), error)
            raise
        directory.update_plan()
    selection = context.run.asset_selection
    is_outdated = directory.graph_version != tags.get(GRAPH_VERSION_TAG, loaded_version)
    if is_outdated and INPUT_STAMP_TAG in tags:
        context.log.info(f"{OUTDATED_DEFINITIONS} A new run follows when they have reloaded.")
        return None
    if is_outdated and (not selection or project.get_key("dataset") in selection):
        message = f"{OUTDATED_DEFINITIONS} Reload the definitions, then launch the run again."
        raise dg.Failure(message, allow_retries=False)
    preview, _ = build_preview(project.loader, entry)
    project.report_progress(INPUT_FILES, was_read, 1, time.perf_counter() - start_time)
    return build_metadata(project, preview, was_read) | metadata


def report_unreadable_table(
    instance: dg.DagsterInstance, key: dg.AssetKey, error: TableError
) -> None:
    """Fail the `readable` check of the table `key`, whose own step will not be reached."""
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(key, steps.READABLE, passed=False, description=str(error))
    )


def _build_input_table(
    project: ProjectResource, name: str, deps: Sequence[Any]
) -> dg.AssetsDefinition:
    files_key, loaded_version = project.get_key(INPUT_FILES), project.directory.graph_version
    checks = {steps.READABLE: False} | list_checks(name, project.config.tables)

    @skip_if_unchanged(project)
    def check_table(input_files: Artifact) -> steps.Checked:
        return steps.build_input_table(project.directory, name, input_files)

    docs_page = project.directory.path / DATA_DOCS_DIRECTORY / f"{name}.html"

    @dg.asset(
        name=name,
        description=SCHEMAS[name].description,
        group_name="inputs",
        ins=project.build_ins(INPUT_FILES),
        deps=deps,
        check_specs=[
            dg.AssetCheckSpec(check, asset=project.get_key(name), blocking=is_blocking)
            for check, is_blocking in checks.items()
        ],
        metadata={"data_docs": dg.MetadataValue.path(docs_page)},
        code_version=project.get_code_version(steps.get_table_settings(project.directory)),
        freshness_policy=project.freshness_policy if name in LOGS else None,
        **project.asset_options,
    )
    def input_table(context: dg.AssetExecutionContext, input_files: Artifact) -> Iterator[Any]:
        last_read = context.instance.get_latest_materialization_event(files_key)
        if last_read and last_read.run_id == context.run.run_id:
            yield from check_table(context, input_files=input_files)
            return
        # The run does not include input_files, but a user who selects a table expects new rows.
        metadata = _read_input_files(project, context, loaded_version)
        version = project.directory.input_entry.digest
        tags = {"dagster/data_version": version}
        yield dg.AssetMaterialization(files_key, metadata=metadata, tags=tags)
        # Dagster read the input's version before this step, and would show the table as unsynced.
        provenance = {f"dagster/input_data_version/{files_key.to_user_string()}": version}
        for result in check_table(context, input_files=project.loader(INPUT_FILES)):
            yield result._replace(tags=provenance)

    return input_table
