"""Which code a stage depends on, and which code a release runs."""

from datetime import date
from types import SimpleNamespace

import pytest

from tests.plugins.helpers import load_code
from travel_dagster.config.manifest import Manifest
from travel_dagster.config.plan import make_plan
from travel_dagster.config.project import ProjectConfig
from travel_dagster.core.registry import PluginError
from travel_dagster.project import steps
from travel_dagster.recall.base import get_registered_sources
from travel_dagster.store.fingerprint import fingerprint

CODE = """
SCALE = 2
WEIGHTS = {}
WEIGHTS["a"] = 1

def scale(values):
    return values * SCALE

@feature
def doubled(rows):
    return scale(rows["price"])

@source
def recent(events):
    return events.tail(10).select("item_id", score=WEIGHTS["a"])
"""
MANIFEST = Manifest(
    first_day=date(2025, 1, 1), last_day=date(2025, 6, 1), has=("events", "events.purchase")
)


def build_project(code=""):
    config = ProjectConfig(tables={"events": {"path": "events.csv"}})
    return SimpleNamespace(config=config, plan=make_plan(config, MANIFEST, load_code(code)))


def compute_stage_versions(code):
    project = build_project(code)
    stages = {name: steps.get_source_settings(project, name) for name in project.plan.sources}
    stages["samples"] = steps.get_samples_settings(project, "default")
    return {name: fingerprint(stage) for name, stage in stages.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("@feature", "# A comment.\n\n@feature", set()),
        ("@feature", "def unused(): ...\n@feature", set()),
        ('"price"', '"star"', {"samples"}),
        ("SCALE = 2", "SCALE = 3", {"samples"}),
        ("tail(10)", "tail(20)", {"recent", "samples"}),
        ('["a"] = 1', '["a"] = 5', {"recent", "samples"}),
    ],
)
def test_an_edit_changes_only_the_stages_that_use_it(old, new, expected):
    before, after = compute_stage_versions(CODE), compute_stage_versions(CODE.replace(old, new))
    assert {name for name in before if before[name] != after[name]} == expected


def test_plugins_do_not_reach_other_projects():
    assert "recent" in build_project(CODE).plan.strategies["default"].sources
    assert "recent" not in [*build_project().plan.sources, *get_registered_sources()]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", r"my_plugins.py \(line 3\) raised SyntaxError"),
        ("\nx = 1\nimport missing_package", r"\(line 4\) raised ModuleNotFoundError"),
        ("feature(lambda rows: 1)", "needs a `name`"),
        (CODE + CODE, "'doubled' .* is already defined in my_plugins.py, line 10"),
        ("@source\ndef item_cf(events): ...", "has the name of a shipped source"),
    ],
)
def test_a_bad_plugin_file_names_its_line(code, message):
    with pytest.raises(PluginError, match=message):
        build_project(code)
