"""One asset for each recall source."""

import inspect
from collections.abc import Iterator
from typing import Any

import dagster as dg

from travel_dagster.assets.caching import skip_if_unchanged
from travel_dagster.assets.resources import ProjectResource
from travel_dagster.dataset.timeline import Period
from travel_dagster.project import steps
from travel_dagster.project.stored import get_asset_name, get_source_class


def build_assets(project: ProjectResource) -> Iterator[dg.AssetsDefinition]:
    for name in project.plan.sources:
        yield _build_source(project, name)


def _build_source(project: ProjectResource, name: str) -> dg.AssetsDefinition:
    source_class = get_source_class(project.plan, name)
    history = get_asset_name(project.plan.sources[name].offers, "history")

    @dg.asset(
        name=name,
        description=str(inspect.getdoc(source_class)).split("\n\n")[0],
        group_name=source_class.group,
        ins=project.build_ins(history, *source_class.upstream),
        check_specs=project.build_check_specs(name, "usable"),
        code_version=project.get_code_version(steps.get_source_settings(project.directory, name)),
        **project.partitioned_asset_options,
    )
    @skip_if_unchanged(project, concurrent=source_class.fits_concurrently)
    def source(period: Period, /, **inputs: Any) -> steps.Checked:
        return steps.fit_source(project.directory, name, inputs.pop(history), upstream=inputs)

    return source
