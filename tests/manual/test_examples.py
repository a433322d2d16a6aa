"""Runs every example of the manual, in order, on one small project."""

import gzip
import json
import re
import shlex
import tomllib
from contextlib import chdir

import dagster as dg
import polars as pl
import pytest
import yaml
from click.testing import CliRunner

from tests.manual.pages import (
    PAGES,
    ROOT,
    SHELLS,
    extract_blocks,
    extract_commands,
    extract_inline_commands,
)
from tests.plugins.helpers import read_examples
from tests.projects import FEW_SOURCES, cli, configure, shrink_project
from tests.service.servers import LONG_TIMEOUTS, run_server
from travel_dagster import Project
from travel_dagster.assets import travel_definitions
from travel_dagster.cli import main
from travel_dagster.config.project import load_config, override_config
from travel_dagster.ingest.readers import read_tables
from travel_dagster.project.demo import write_simulated_data
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.release.recommender import Recommender

SKIPPED_EXAMPLES = {
    r"make |\.ci/": "CI runs these, and the `demo` fixture is `make demo`",
    r"travel-dagster (ui|serve) |\.venv/bin/dagster dev": "servers have their own tests",
    r"travel-dagster erase ": "deletes the store; tests/service runs it",
    r"(\S*/)?(python|pip) ": "installs and benchmarks, which take a network or many minutes",
    r"\[service\]\nredis": "names another host; tests/service starts a Redis",
    r'\[tables\.events\]\npath = "ratings': "another log; tests/ingest reads one like it",
    r'\[tables\.events\.columns\]\nuser_id = "\?"': "output of `init`",
    r'\[tables\.events\]\npath = \["exports/': "has its own test below",
    r"import numpy as np\n\nfrom travel_dagster.recall|plugins = ": "has its own test below",
}
"""A pattern for the start of each example that is not run, with the reason."""
SKIPPED_PAGES = {"scaling.md": "all of it needs a cluster, as in tests/cluster"}
HELD_EXIT_CODE = 3
NAMED_SOURCES = (
    "home_favourites",
    "rp3beta",
    "nearby",
    "similar_listings",
    "listing_types",
    "topics",
    "tags",
    "top_tag",
)


def should_run(example):
    return not any(re.match(pattern, example) for pattern in SKIPPED_EXAMPLES)


class ExampleRunner:
    def __init__(self, directory):
        self.directory, self.project = directory, directory / "my-project"
        write_simulated_data(directory / "my-files", 5000)
        for name in ("deals", "weather"):
            (directory / "my-files" / f"{name}.csv").unlink()
        for name in ("PROJECT", "demo"):
            (directory / name).symlink_to(self.project)
        self.tables = {
            "requests": pl.DataFrame(
                {"request_id": ["r"], "timestamp": "2026-03-02", "user_id": "u1"}
            ),
            "events": pl.DataFrame(
                {"user_id": ["u1"], "timestamp": "2026-03-01", "item_id": "beijing-0"}
            ),
            "own": pl.DataFrame({"item_id": ["beijing-1", "beijing-2"], "request_id": "r"}),
        }
        names = pl.read_csv(directory / "my-files/items.csv", columns=["name", "category"])
        files = {
            "requests": self.tables["requests"],
            "recent": self.tables["events"],
            "candidates": self.tables["own"],
            "labelled": names,
            "new": names,
        }
        for name, table in files.items():
            table.write_csv(directory / f"{name}.csv")

    def run_page(self, page):
        variables = dict(self.tables)
        with chdir(self.directory):
            for language, text in extract_blocks(page, runnable_only=True):
                for example in filter(
                    should_run, extract_commands(text) if language in SHELLS else [text]
                ):
                    if language == "python":
                        exec(example, variables)
                    elif language == "toml":
                        configure(self.project, **tomllib.loads(example))
                    elif language == "yaml":
                        self.validate_run_config(yaml.safe_load(example))
                    else:
                        assert language in SHELLS, (
                            f"{page.name} has a block in {language!r}, which nothing runs"
                        )
                        self.run_command(*shlex.split(example))

    def run_command(self, program, command, *words):
        if program == "curl":
            with run_server(self.project) as client:
                response = client.post(
                    command.removeprefix("localhost:8000"), json=json.loads(words[-1])
                )
            assert response.status_code == 200 and not response.json()["ignored"], response.text
            return
        assert program == "travel-dagster", f"nothing runs {program}; see SKIPPED_EXAMPLES"
        # To save time, and unlike the page: fewer trials, sources and trees.
        arguments = [command, *words, *["--trials", "1"] * (command == "tune")]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        # The settings of earlier pages can cause the release to be held.
        accepted_codes = (0, HELD_EXIT_CODE) if "--fail-on-hold" in words else (0,)
        assert result.exit_code in accepted_codes, result.output
        if command == "init":
            shrink_project(self.project, (*FEW_SOURCES, *NAMED_SOURCES), service=LONG_TIMEOUTS)
            (self.project / "data").symlink_to(self.directory / "my-files")
        if "--out" in words and "--table" not in words:
            output_path = words[words.index("--out") + 1]
            read_table = pl.read_csv if output_path.endswith(".csv") else pl.read_parquet
            assert read_table(output_path).height, output_path

    def validate_run_config(self, run_config):
        """Validate `run_config` without running the backtests, which tests/assets covers."""
        project = ProjectFolder(self.project)
        dg.validate_run_config(travel_definitions(project).resolve_job_def("trial"), run_config)
        changes = run_config["ops"]["try_settings"]["config"]["changes"]
        assert override_config(project.config, "\n".join(changes)) != project.config


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """A runner that has run the examples of the README."""
    runner = ExampleRunner(tmp_path_factory.mktemp("manual"))
    runner.run_page(PAGES[0])
    return runner


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES[1:] if page.name not in SKIPPED_PAGES],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(runner, page):
    runner.run_page(page)
    project = ProjectFolder(runner.project)
    assert project.plan.strategies
    Recommender(Release.current(project), project.config).check_settings()


def test_all_example_settings_and_the_example_plugins_run_together(runner):
    (_, source_class), _ = extract_blocks(ROOT / "docs/adding-a-source.md")
    files = {"my_sources.py": source_class, "my_plugins.py": read_examples("\n@")}
    for name, code in files.items():
        (runner.project / name).write_text(code)
    configure(runner.project, plugins=list(files))
    cli("run", runner.project)
    project = Project(runner.project)
    leaderboard = project.table("leaderboard")
    names = {"five_star", "home_trend", "bm25", *project.config.strategies}
    assert names <= set(leaderboard["strategy"]) and leaderboard["budget_share"].max() > 0
    features = {"five_star_score", "price_to_median", "category_visits"}
    assert features <= set(project.table("reranker")["feature"])
    assert features & set(project.table("ablation")["part"]) == features - {"five_star_score"}


def test_the_assets_in_inline_show_commands_exist(demo):
    lines = {
        line
        for page in PAGES
        for line in extract_inline_commands(page)
        if re.match(r"travel-dagster show PROJECT [a-z]", line)
    }
    assert lines
    for line in sorted(lines):
        assert cli("show", demo, *line.split()[3:]).output, line


def test_the_example_mapping_reads_matching_files(tmp_path):
    (mapping,) = (
        text for _, text in extract_blocks(ROOT / "docs/your-data.md") if "exports/2024" in text
    )
    (tmp_path / "travel.toml").write_text(mapping, encoding="utf-8")
    (tmp_path / "exports/2024").mkdir(parents=True)
    columns = "会员号,{},timestamp,event_type,同行人,坐标,常住地,status\n"
    row = '07,{},2024-05-0{},{},family,"120.1,30.2",上海,{}\n'
    older = (
        columns.format("poi") + row.format("西湖", 1, 1, "ok") + row.format("西湖", 2, 4, "test")
    )
    (tmp_path / "exports/2024/may.csv").write_text(older, encoding="utf-8")
    newer = columns.format("景点") + row.format("西子湖", 3, 4, "ok")
    (tmp_path / "exports/log-1.csv.gz").write_bytes(gzip.compress(newer.encode()))
    sights = {"item_id": ["p1"], "name": "西湖", "former_name": "西子湖", "sales_2024": 9}
    pl.DataFrame(sights).write_excel(tmp_path / "exports/sights.xlsx")
    tables = read_tables(load_config(tmp_path).tables, tmp_path, "UTC")
    events = tables["events"].select("user_id", "item_id", "event_type", "city", "companions")
    assert events.rows() == [("07", "p1", kind, "杭州", "family") for kind in ("view", "purchase")]
    assert (
        tables["users"]["home_city"].to_list() == ["上海"] and "sales_2024" not in tables["items"]
    )
