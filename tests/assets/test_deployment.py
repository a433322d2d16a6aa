"""A project's definitions inside a company's own deployment."""

import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from tests.assets.helpers import add_day, get_live_release, run_and_count_computed
from tests.projects import cli, configure
from travel_dagster.assets import travel_definitions
from travel_dagster.assets.launch import get_failure_cause
from travel_dagster.errors import TravelError
from travel_dagster.project.folder import ProjectFolder

EXAMPLE = Path(__file__).parents[2] / "examples/deployment.py"


def test_the_example_runs_from_its_own_asset_to_its_own_asset(project, tmp_path, monkeypatch):
    path = add_day(project, "2026-02-21")
    with closing(sqlite3.connect(tmp_path / "warehouse.db")) as connection:
        pl.read_csv(path, infer_schema=False).to_pandas().to_sql(
            "bookings", connection, index=False
        )
    path.unlink()
    monkeypatch.setenv("PROJECT", str(project))
    monkeypatch.setenv("WAREHOUSE", str(tmp_path / "warehouse.db"))
    # Dagster loads a module only if it has exactly one Definitions.
    module_values = runpy.run_path(str(EXAMPLE)).values()
    (definitions,) = (value for value in module_values if isinstance(value, dg.Definitions))
    dg.Definitions.validate_loadable(definitions)

    result = definitions.resolve_job_def("nightly").execute_in_process()
    assert get_live_release(project).startswith("2026-02-21")
    events = definitions.resolve_asset_graph().get(dg.AssetKey(["travel", "events"]))
    assert dg.AssetKey("bookings") in events.parent_keys
    leaderboard = definitions.load_asset_value(["travel", "leaderboard"])
    assert result.output_for_node("best_strategy") == leaderboard["strategy"][0]
    assert definitions.load_asset_value(["travel", "events"]).schema["user_id"] == pl.String
    evaluation = definitions.load_asset_value(["travel", "evaluation"], partition_key="2026-01-01")
    assert "default" in evaluation["strategy"]
    assert not definitions.load_asset_value(["travel", "evaluation"]).equals(evaluation)


def test_a_downstream_asset_gets_several_partitions_as_one_frame(project):
    @dg.asset
    def evaluated_periods(evaluation: pl.DataFrame) -> list[str]:
        return evaluation["period"].unique(maintain_order=True).to_list()

    definitions = dg.Definitions.merge(
        travel_definitions(project), dg.Definitions([evaluated_periods])
    )
    job = definitions.resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(asset_selection=[evaluated_periods.key])
    assert result.output_for_node("evaluated_periods") == ["2026-01-01", "2026-02-01"]


def test_it_merges_with_a_project_that_has_no_data_yet(project, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(project / "travel.toml", tmp_path / "new")
    definitions = dg.Definitions.merge(
        travel_definitions(project), travel_definitions(tmp_path / "new", ["emea", "kyoto"])
    )
    dg.Definitions.validate_loadable(definitions)
    assert definitions.resolve_asset_graph().has(dg.AssetKey(["emea", "kyoto", "leaderboard"]))
    job = definitions.resolve_job_def("emea_kyoto_refresh")
    (failure,) = job.execute_in_process(raise_on_error=False).get_step_failure_events()
    assert "does not exist" in str(get_failure_cause(failure))
    with pytest.raises(TravelError, match="Did you mean 'events'"):
        travel_definitions(project, inputs={"event": dg.AssetKey("bookings")})


def test_recommendations_is_the_table_of_export_users(project, tmp_path):
    configure(project, export={"k": 3, "out": "lists.parquet"})
    assert "recommendations" in run_and_count_computed(project)
    cli("export", project, "users", "-k", 3, "--out", tmp_path / "exported.parquet")
    expected = pl.read_parquet(tmp_path / "exported.parquet")
    assert expected["rank"].max() == 3
    assert travel_definitions(project).load_asset_value("recommendations").equals(expected)
    assert pl.read_parquet(project / "lists.parquet").equals(expected)


def test_a_trial_compares_changes_nothing_and_leaves_its_models_for_the_next_run(project):
    release, job = get_live_release(project), travel_definitions(project).resolve_job_def("trial")

    def launch_trial(*changes):
        config = {"ops": {"try_settings": {"config": {"changes": list(changes)}}}}
        return job.execute_in_process(config, raise_on_error=False)

    result = launch_trial("[strategies.default]", 'sources = ["best_sellers", "hot_sales"]')
    (output,) = (event for event in result.all_events if event.is_successful_output)
    assert "default as it is" in output.step_output_data.metadata["verdict"].value
    row = output.step_output_data.metadata["comparison"].value.splitlines()[2]
    name, _, *figures = row.split("|")[1:-1]
    ndcg_now, ndcg_tried, gain, low, high = map(float, figures)
    assert name.strip() == "default" and low < gain < min(high, 0)
    assert gain == pytest.approx(ndcg_tried - ndcg_now, abs=1e-3)
    (failure,) = launch_trial("seeed = 1").get_step_failure_events()
    assert "Did you mean 'seed'" in str(get_failure_cause(failure))
    assert get_live_release(project) == release and ProjectFolder(project).is_up_to_date()
    configure(project, strategies={"default": {"sources": ["best_sellers", "hot_sales"]}})
    counts = run_and_count_computed(project)
    # Only the newest period, which no backtest uses, and the two empty evaluations remain.
    assert (counts["training_samples"], counts["reranker"], counts["evaluation"]) == (1, 1, 2)
