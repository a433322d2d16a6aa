import shutil
from dataclasses import replace
from datetime import date, timedelta

import polars as pl
import pytest

from tests.assets.helpers import LAST_DAY, add_day, get_live_release, run_and_count_computed
from tests.projects import cli, configure
from travel_dagster.api import Project
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.verdicts import Scores
from travel_dagster.experiments.backtest import run_backtest
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import AssetLoader
from travel_dagster.release.decision import decide_promotion
from travel_dagster.release.log import ReleaseLog
from travel_dagster.release.publishing import (
    list_backtest_inputs,
    list_release_inputs,
    validate_required_checks,
)
from travel_dagster.release.recipes import build_recipe, build_shadow_config

WITHOUT_VIEWS = {"default": {"sources": ["best_sellers", "hot_sales"], "ranker": False}}


def load_figures(project):
    return AssetLoader(ProjectFolder(project))("release")["figures"]


def read_report(project):
    return (project / "report.html").read_text(encoding="utf-8")


def load_gate_inputs(project):
    opened = ProjectFolder(project)
    stored = AssetLoader(opened)
    inputs = {asset: stored(asset) for asset in list_release_inputs(opened.plan)}
    for asset in list_backtest_inputs(opened.plan):
        inputs[asset] = {
            entry.period: stored.load(entry) for entry in opened.store.list_entries(asset)
        }
    return inputs


def decide(project, inputs):
    return decide_promotion(ProjectFolder(project), inputs, [])


def test_a_worse_recipe_is_held_back_on_new_data_too_until_promoted(project):
    first_name = get_live_release(project)
    configure(project, strategies=WITHOUT_VIEWS)
    add_day(project, "2026-02-21")
    output = cli("run", project).output
    figures = load_figures(project)
    assert get_live_release(project) == figures["live"] == first_name != figures["release"]
    assert "is held back" in output and "default is worse than the live recipe" in output
    assert "held back" in read_report(project)
    assert f"{figures['release']}  held" in cli("releases", project).output

    configure(project, promotion={"tolerance": 1})
    assert decide(project, load_gate_inputs(project)).outcome == "live"
    configure(project, promotion={"tolerance": 0, "min_requests": 10_000})
    assert "too few to judge it" in decide(project, load_gate_inputs(project)).reason

    cli("promote", project)
    report = read_report(project)
    assert f"Release {figures['release']} answers with <b>default</b>" in report
    assert "Promoted by hand." in report
    assert "held back" not in report and f"{first_name} answers" not in report
    cli("run", project)
    assert get_live_release(project) == figures["release"]
    assert "Promoted by hand" in load_figures(project)["decision"]


def test_a_worse_route_is_held_back_and_takes_no_traffic_until_promoted(project):
    def recommend_items(**options):
        return Project(project).export("users", city="Beijing", k=3, **options)["item_id"]

    default_items, routed_items = recommend_items(), recommend_items(strategy="best_sellers")
    configure(project, scenarios={"guess_you_like": {"strategy": "best_sellers"}})
    assert "best_sellers is worse than default" in cli("run", project).output
    assert recommend_items().equals(default_items)
    cli("promote", project)
    assert recommend_items().equals(routed_items) and not routed_items.equals(default_items)
    assert decide(project, load_gate_inputs(project)).outcome == "live"


def test_the_shadow_of_a_recipe_scores_as_the_recipe_does(project):
    opened = ProjectFolder(project)
    recipe, expected = (
        build_recipe(opened, "default"),
        Scores.from_results(Project(project).backtests()),
    )
    configure(project, strategies=WITHOUT_VIEWS, sources={"item_cf": {"enabled": False}})
    edited = ProjectFolder(project)
    shadow = edited.with_config(build_shadow_config(edited.config, "default", recipe))
    actual = Scores.from_results(run_backtest(shadow, "replayed", ["default"]))
    assert (actual.get_column("default") == expected.get_column("default")).all()


def test_a_rollback_outlasts_runs_without_new_data(project):
    first_name = get_live_release(project)
    assert "No earlier release" in cli("rollback", project, succeeds=False).output
    add_day(project, "2026-02-21")
    run_and_count_computed(project)
    second_name = get_live_release(project)
    assert second_name != first_name
    assert "the live one, refitted" in load_figures(project)["decision"]

    cli("rollback", project)
    report = read_report(project)
    assert f"{first_name} answers" in report and f"{second_name} answers" not in report
    assert f"Release {second_name} would answer" in report
    assert set(run_and_count_computed(project)) == {"release", "report"}
    assert (
        get_live_release(project) == first_name and "rollback" in load_figures(project)["decision"]
    )
    add_day(project, "2026-02-22")
    run_and_count_computed(project)
    assert get_live_release(project).startswith("2026-02-22")


def test_a_truncated_export_is_held_until_the_hold_expires(project):
    first_name, path = get_live_release(project), project / "data/events/old.csv"
    events = pl.read_csv(path, infer_schema=False)
    events.head(2 * events.height // 3).write_csv(path)
    assert "Look for a truncated export" in cli("run", project).output
    assert get_live_release(project) == first_name

    opened, inputs = ProjectFolder(project), load_gate_inputs(project)
    decisions = []
    for extra_days in (13, 14):
        last_day = date.fromisoformat(LAST_DAY) + timedelta(days=extra_days)
        manifest = opened.plan.manifest.model_copy(update={"last_day": last_day})
        opened.plan = replace(opened.plan, manifest=manifest)
        decisions.append(decide_promotion(opened, inputs, []))
    assert [decision.outcome for decision in decisions] == ["held", "live"]
    assert "lost_events check has failed for 14 days" in decisions[1].reason


def test_a_release_that_cannot_be_measured_is_held(project):
    inputs = load_gate_inputs(project) | {"evaluation": {}}
    assert decide(project, inputs).failed_checks == ["measurable"]


def test_a_reranker_that_lost_its_training_data_is_held(project):
    inputs = load_gate_inputs(project)
    inputs["reranker"]["figures"]["lists"] //= 10
    assert decide(project, inputs).failed_checks == ["training_collapse"]


def test_a_collapse_of_measured_quality_is_held(project):
    inputs = load_gate_inputs(project)
    for backtest in filter(None, inputs["evaluation"].values()):
        backtest["results"] = backtest["results"].with_columns(pl.col("ndcg") / 2)
    assert decide(project, inputs).failed_checks == ["quality_collapse"]


def test_without_automatic_promotion_only_the_first_release_goes_live(project):
    configure(project, promotion={"automatic": False})
    inputs = load_gate_inputs(project)
    assert decide(project, inputs).reason.startswith("promotion.automatic is off")
    shutil.rmtree(project / "releases")
    assert decide(project, inputs).outcome == "live"


def test_a_misspelt_check_is_refused(project):
    configure(project, promotion={"must_pass": ["volumes"]})
    with pytest.raises(TravelError, match="Did you mean 'volume'"):
        validate_required_checks(ProjectFolder(project).config, ["volume", "drift"])


def test_a_first_release_serves_the_best_simple_strategy_if_the_reranker_cannot_learn(project):
    shutil.rmtree(project / "releases")
    configure(project, training={"requests": 2})
    run_and_count_computed(project)
    opened = Project(project)
    simple = opened.table("leaderboard").filter(pl.col("strategy") != "default", track="replayed")
    assert opened.release.resolve_strategy() == simple["strategy"][0]
    assert "too little data" in load_figures(project)["decision"]


def test_retention_spares_the_live_release_and_the_one_before(project):
    configure(project, promotion={"keep": 1})
    log, first_name = ReleaseLog(ProjectFolder(project)), get_live_release(project)
    for name, outcome in {"b": "live", "c": "live", "d": "held", "e": "held"}.items():
        shutil.copytree(log.directory / log.live, log.directory / name)
        log.publish(name, outcome, "")
    assert {path.name for path in log.directory.iterdir() if path.is_dir()} == {"b", "c", "e"}
    with pytest.raises(TravelError, match="is kept"):
        log.roll_back(first_name)
    assert log.roll_back() == "b"
    # It was held against c, and might pass against b.
    log.publish("e", "live", "")
    assert log.live == "b"
