"""Notebook backtests, imported scores, and the plugin code of releases."""

import shutil
import subprocess

import polars as pl
import pytest

from tests.experiments.building import read_cli_table
from tests.plugins.helpers import IMPORTS
from tests.projects import cli, configure
from travel_dagster import Project
from travel_dagster.dataset.clock import DAY
from travel_dagster.errors import TravelError
from travel_dagster.experiments.trial import run_trial
from travel_dagster.project import steps
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.project.release_files import rewrite_release
from travel_dagster.release.recipes import build_recipe, build_shadow_project


def test_a_feature_that_knows_the_targets_is_better(project, monkeypatch):
    identity = "-c user.name=test -c user.email=test@example.org"
    for command in ("init -q", f"{identity} commit -q --allow-empty -m start"):
        subprocess.run(["git", *command.split()], cwd=project, check=True)
    notebook = Project(project)
    targets = notebook.table("events").filter(event_type="purchase")
    keys = pl.concat_str("user_id", "item_id", separator=" ")
    known = targets.select(keys).to_series().implode()
    state = notebook.directory.compute_state()
    monkeypatch.delattr(steps, "fit_source")  # Every source must be reused.

    def oracle(candidates):
        return keys.is_in(known)

    experiment = notebook.backtest(oracle, note="It cheats.")
    assert experiment.verdict == "better" and "<svg" in experiment.plot._repr_svg_()
    assert "families" in experiment.segments["part"]
    leaderboard = notebook.table("leaderboard").filter(strategy="default", track="replayed")
    assert experiment.comparison.overall.mean_b == pytest.approx(leaderboard["ndcg"].item())
    assert notebook.directory.compute_state() == state

    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    history = read_cli_table("history", project)
    assert history["current", "name", "note", "commit"].row(1) == (
        False,
        "oracle",
        "It cheats.",
        commit,
    )
    assert "oracle@2 is better" in cli("compare", project, "oracle@2", "default").output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strategies.defualt.candidates": 50}, "Did you mean 'default'"),
        ({"strategies.hot_sale.candidates": 50}, "Did you mean 'hot_sales'"),
        ({"strategies.lean.candidates": 50}, "pass strategy='lean'"),
        ({"strategies.default2.candidates": 50}, "pass strategy='default2'"),
        ({"strategies.defaults.enabled": True}, "pass strategy='defaults'"),
        ({"evaluation.k": 10}, "Nothing that the strategy default uses has changed"),
    ],
)
def test_a_change_without_effect_is_an_error(measured, change, message):
    with pytest.raises(TravelError, match=message):
        Project(measured).backtest(change)


def test_a_trial_of_a_misspelt_strategy_is_an_error(project):
    with pytest.raises(TravelError, match="Did you mean 'default'"):
        run_trial(ProjectFolder(project), "strategies.defualt.candidates = 50")


def test_imported_scores_are_measured_like_the_strategy_that_made_them(project, tmp_path):
    cli("export-backtest", project, "--out", tmp_path / "backtest")
    requests = pl.read_parquet(tmp_path / "backtest/requests")
    samples = pl.read_parquet(tmp_path / "backtest/training_samples")
    notebook = Project(project)
    assert set(samples["item_id"]) <= set(notebook.table("items")["item_id"])
    assert {"user_id", "hot_sales_score"} <= set(samples.columns)
    numbered = requests.with_columns(request=pl.int_range(pl.len()).over("period"))
    lists = notebook.backtests().lists.filter(strategy="default")
    scores = lists.join(numbered, on=["period", "request"]).select(
        "request_id", "item_id", score=-pl.col("rank")
    )
    scores.write_csv(tmp_path / "scores.csv")

    table = read_cli_table("import-scores", project, tmp_path / "scores.csv", "--name", "copy")
    copy, default = (table.filter(strategy=name).row(0, named=True) for name in ("copy", "default"))
    assert (copy["leakage"], default["leakage"]) == ("not verified", "prevented")
    for column in ("ndcg", "ndcg_gain_low", "ndcg_gain_high"):
        assert copy[column] == pytest.approx(default[column], abs=1e-3)
    assert "not verified against leakage" in cli("compare", project, "copy@2", "default").output
    with pytest.raises(TravelError, match="No row has a request_id of the backtest"):
        notebook.import_scores(scores.with_columns(request_id="x" + pl.col("request_id")))


@pytest.mark.slow
def test_a_result_is_logged_to_mlflow(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    changes = {"strategies.default.candidates": 20}
    experiment = Project(project).backtest(changes, name="short", note="Faster?", mlflow=True)
    (run,) = mlflow.search_runs(experiment_names=[project.name], output_format="list")
    assert (run.info.run_name, run.data.tags["mlflow.note.content"]) == ("short", "Faster?")
    assert run.data.params["strategies.default.candidates"] == "20"
    expected = experiment.comparison.overall.mean_a
    assert run.data.metrics["replayed/short/ndcg"] == pytest.approx(expected)


def test_each_release_runs_its_own_version_of_a_file(project):
    def write_code(directory, suffix):
        code = f"@filter\ndef ends(rows):\n    return pl.col('item_id').str.ends_with('{suffix}')"
        files = {"my_plugins.py": (IMPORTS + code).encode()}
        rewrite_release(directory, lambda content: content | {"plugins": files})

    live = Project(project).release.directory
    write_code(live, "1")
    write_code(shutil.copytree(live, live.with_name("other")), "2")
    configure(project, plugins=["my_plugins.py"])
    (project / "my_plugins.py").write_text("an unfinished edit")
    directory = ProjectFolder(project)
    releases = {
        "1": Release.current(directory),
        "2": Release(live.with_name("other"), directory.config.rules),
    }
    for suffix in "121":
        release = releases[suffix]
        answer = release.answer("default", 5, {"time": [release.description["last_event"] + DAY]})
        item_ids = release.places.catalogue.ids.decode(answer.lists.items)
        assert [item_id[-1] for item_id in item_ids] == [suffix] * 5


def test_the_gate_backtests_the_live_recipe_without_a_new_feature(project):
    live_recipe = build_recipe(ProjectFolder(project), "default")
    configure(project, plugins=["my_plugins.py"])
    (project / "my_plugins.py").write_text(IMPORTS + "@feature\ndef new(rows): ...")
    directory = ProjectFolder(project)
    assert build_recipe(directory, "default") != live_recipe
    shadow = build_shadow_project(directory, "default", live_recipe)
    assert build_recipe(shadow, "default") == live_recipe
