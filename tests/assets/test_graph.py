import os
from datetime import date, timedelta
from graphlib import TopologicalSorter
from pathlib import Path

import dagster as dg
import pytest

from travel_dagster.assets import travel_definitions
from travel_dagster.assets.resources import ProjectResource
from travel_dagster.config.manifest import Manifest
from travel_dagster.config.plan import make_plan
from travel_dagster.dataset.timeline import INTERVALS
from travel_dagster.project.demo import ensure_demo
from travel_dagster.project.folder import ProjectFolder

SNAPSHOT = Path(__file__).with_name("graph.txt")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    definitions = travel_definitions(ensure_demo(tmp_path_factory.mktemp("graph")))
    dg.Definitions.validate_loadable(definitions)
    return {node.key: node for node in definitions.resolve_asset_graph().asset_nodes}


def test_the_graph_matches_its_snapshot(nodes):
    lines = sorted(
        f"{node.group_name}/{key.path[0]}{'[period]' * node.is_partitioned}"
        f" <- {' '.join(sorted(parent.path[0] for parent in node.parent_keys))}".rstrip()
        for key, node in nodes.items()
    )
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT.write_text("\n".join(lines) + "\n")
    assert lines == SNAPSHOT.read_text().splitlines(), (
        "If the change is meant, run again with UPDATE_SNAPSHOT=1."
    )


def test_the_groups_read_left_to_right(nodes):
    groups = TopologicalSorter()
    for node in nodes.values():
        groups.add(
            node.group_name,
            *{nodes[parent].group_name for parent in node.parent_keys} - {node.group_name},
        )
    order = list(groups.static_order())
    assert order[:2] == ["inputs", "catalogue"] and order[-3:] == [
        "ranking",
        "evaluation",
        "release",
    ]


def test_every_asset_is_described_in_the_ui(nodes, demo):
    with dg.DagsterInstance.from_config(str(demo / ".dagster")) as instance:
        events = instance.get_latest_materialization_events(nodes)
    for key, node in nodes.items():
        metadata = events[key].asset_materialization.metadata
        assert node.group_name != "default" and node.description, key
        assert metadata["dagster/column_schema"].value.columns, key
        lines = metadata["preview"].value.splitlines()
        shown_count = sum(line.startswith("|") for line in lines) - 2
        row_count = metadata["dagster/row_count"].value
        assert shown_count == row_count or f"10 of {row_count:,} rows" in lines[0], key
        if node.group_name in ("recall", "embeddings", "ranking"):
            assert "plot" in metadata, key


@pytest.mark.parametrize("length", INTERVALS)
@pytest.mark.parametrize("last_day", [date(2018, 11, 7), date.today() + timedelta(days=2)])
def test_the_partitions_are_the_periods_even_if_the_clock_has_not_finished_them(
    tmp_path, length, last_day
):
    (tmp_path / "travel.toml").write_text(f'period = "{length}"\n[tables.events]\npath = "e.csv"')
    project = ProjectFolder(tmp_path)
    manifest = Manifest(first_day=date(2000, 1, 1), last_day=last_day, has=("events.purchase",))
    project.plan = make_plan(project.config, manifest)
    keys = ProjectResource.from_directory(project).partitions_def.get_partition_keys()
    assert keys == [period.key for period in project.plan.periods]
