"""Materializing one asset with its ancestors, which is cheaper than a whole run."""

import dagster as dg
import polars as pl

from tests.assets.helpers import materialize
from tests.projects import cli
from travel_dagster.assets import travel_definitions
from travel_dagster.assets.launch import raise_on_failure
from travel_dagster.project.folder import ProjectFolder


def build_asset(project, asset="experiments"):
    directory = ProjectFolder(project)
    directory.update_plan()
    definitions = travel_definitions(directory)
    keys = dg.AssetSelection.assets(asset).upstream().resolve(definitions.assets)
    result = materialize(project, *(key.path[-1] for key in keys), definitions=definitions)
    raise_on_failure(result.all_events)
    return directory.store.load(directory.get_entry(asset))


def read_cli_table(*arguments):
    return pl.read_csv(cli(*arguments, "--format", "csv").stdout.encode())
