"""What the Dagster UI shows of a materialized partition and its checks."""

import base64
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import dagster as dg

from travel_dagster.assets.resources import ProjectResource
from travel_dagster.core.checks import Check
from travel_dagster.project.stored import AssetLoader
from travel_dagster.report.charts import render_svg
from travel_dagster.report.previews import build_preview, get_preview_version
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.store import Entry


@dataclass
class ResolvedPartition:
    """A partition that was found in the store, or computed if it has an `artifact`."""

    loader: AssetLoader
    entry: Entry
    artifact: Artifact | None = None
    _preview: dict[str, Any] | None = None
    _svg: Future[str] | None = None
    _is_stored_preview_outdated: bool = False

    def prepare_preview(self, with_chart: bool = True) -> None:
        """Read the stored preview, or build one and start to render its chart."""
        project = self.loader.project
        if self.artifact is None:
            self._preview = project.store.read_preview(self.entry)
            if self._preview and self._preview.get("version") == get_preview_version():
                return
            self._is_stored_preview_outdated = True
        self._preview, chart = build_preview(self.loader, self.entry, self.artifact, with_chart)
        self._svg = project.executor.submit(render_svg, chart) if chart else None

    def get_preview(self) -> dict[str, Any] | None:
        """Return the result of `prepare_preview`, once its chart is rendered."""
        if self._preview and self._svg:
            self._preview["chart"] = self._svg.result()
        if self._preview and self._is_stored_preview_outdated:
            self.loader.project.store.save_preview(self.entry, self._preview)
        return self._preview


def build_metadata(
    project: ProjectResource, preview: dict[str, Any] | None, is_computed: bool
) -> dict[str, Any]:
    metadata: dict[str, Any] = {"computed": is_computed}
    if project.config.simulated:
        metadata["data"] = "simulated"
    if preview is None:
        return metadata
    if preview["chart"]:
        image = base64.b64encode(preview["chart"].encode()).decode()
        metadata["plot"] = dg.MetadataValue.md(f"![plot](data:image/svg+xml;base64,{image})")
    return metadata | {
        "dagster/row_count": preview["rows"],
        "dagster/column_schema": dg.TableSchema.from_name_type_dict(preview["schema"]),
        "preview": dg.MetadataValue.md(preview["table"]),
        **preview["figures"],
    }


def build_check_results(
    context: dg.AssetExecutionContext, entry: Entry
) -> list[dg.AssetCheckResult]:
    """Return the stored result of each selected check. Partitioned assets report their newest."""
    checks = {check.name: check for check in entry.checks}
    results = []
    for key in sorted(context.selected_asset_check_keys):
        check = checks.get(key.name, Check(key.name, True, "This period is too early to check."))
        severity = dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN
        unexpected_values = list(check.unexpected_values)
        results.append(
            dg.AssetCheckResult(
                check_name=check.name,
                passed=check.passed,
                description=check.message,
                severity=severity,
                metadata={"unexpected_values": unexpected_values} if unexpected_values else {},
            )
        )
    return results
