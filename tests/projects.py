"""Small real projects for tests, and the command line."""

import tomlkit
from click.testing import CliRunner

from travel_dagster.cli import main
from travel_dagster.config.project import merge_settings
from travel_dagster.project.demo import write_simulated_data
from travel_dagster.project.starter import init_project
from travel_dagster.recall.base import get_registered_sources

FEW_SOURCES = ("best_sellers", "hot_sales", "item_cf", "viewed", "deal_best_sellers")


def cli(*arguments, succeeds=True):
    result = CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert (result.exit_code == 0) == succeeds, result.output
    return result


def configure(project, **settings):
    """Merge `settings` into travel.toml."""
    path = project / "travel.toml"
    changed = merge_settings(tomlkit.parse(path.read_text(encoding="utf-8")).unwrap(), settings)
    path.write_text(tomlkit.dumps(changed), encoding="utf-8")


def shrink_project(project, sources=FEW_SOURCES, **settings):
    """Reduce the sources, periods, trees and backtests of `project`, so that it runs quickly."""
    disabled = {
        name: {"enabled": False} for name in get_registered_sources() if name not in sources
    }
    configure(
        project,
        periods=4,
        sources=disabled,
        strategies={"default": {"ranker": {"trees": 10}}},
        evaluation={"scenarios": False},
    )
    configure(project, **settings)
    return project


def create_small_project(directory, events=6000, tables=("events", "items", "users"), **settings):
    """Create `directory`/project on simulated `directory`/data, without running it."""
    write_simulated_data(directory / "data", events)
    for path in (directory / "data").glob("*.csv"):
        if path.stem not in tables:
            path.unlink()
    init_project(directory / "project", directory / "data", "Asia/Shanghai")
    return shrink_project(directory / "project", **settings)
