import shutil
import sys
import tomllib

import polars as pl
import pytest

from tests.experiments.building import build_asset
from tests.projects import cli, configure
from travel_dagster.experiments.recipes import apply_overrides
from travel_dagster.experiments.search_space import Range, build_search_space
from travel_dagster.experiments.tuning import Search
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.recall.base import get_registered_sources

HALF_LIFE = "sources.best_sellers.half_life_days"


def create_search(project, name, *searches):
    directory = ProjectFolder(project)
    return Search(directory, name, build_search_space(directory, name, searches))


def list_outcomes(trials):
    return [(trial.settings, trial.mean) for trial in trials]


def test_it_fixes_a_bad_setting_and_the_backtest_agrees(project):
    configure(project, sources={"viewed": {"window_days": 1e-5}})
    build_asset(project)
    tuned = cli(
        "tune", project, "viewed", "--trials", 3, "--search", "sources.viewed.window_days=1..60"
    )
    assert (
        "is better than the present settings" in tuned.stderr and "viewed viewed@2" in tuned.stderr
    )
    configure(project, **tomllib.loads(tuned.stdout))
    build_asset(project)
    assert "viewed is better than viewed@2" in cli("compare", project, "viewed", "viewed@2").stdout


def test_a_stopped_search_goes_on_as_it_would_have(project):
    uninterrupted = create_search(project, "best_sellers")
    uninterrupted.run(9)
    expected = list_outcomes(uninterrupted.load_trials())
    shutil.rmtree(project / "tuning")

    def stop(trial):
        if trial.number == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_search(project, "best_sellers").run(9, stop)
    resumed, new_trials = create_search(project, "best_sellers"), []
    resumed.run(9, new_trials.append)
    assert [trial.number for trial in new_trials] == [8, 9]
    assert list_outcomes(resumed.load_trials()) == expected
    assert len({ndcg for _, ndcg in expected}) > 3
    assert not create_search(project, "best_sellers", f"{HALF_LIFE}=1..5").load_trials()


def test_the_evaluated_periods_have_no_say(project):
    before = create_search(project, "default")
    before.run(2)
    evaluated = [
        entry.period
        for entry in before.project.store.list_entries("evaluation")
        if before.project.store.load(entry)
    ]
    assert before.evaluated_periods[-1].next_key == evaluated[0]
    expected = list_outcomes(before.load_trials())
    shutil.rmtree(project / "tuning")
    events = project.parent / "data" / "events.csv"
    later = pl.col("timestamp") >= evaluated[0]
    log = pl.read_csv(events, infer_schema=False)
    pl.concat([log.filter(~later), log.filter(later).gather_every(2)]).write_csv(events)
    build_asset(project, "dataset")
    after = create_search(project, "default")
    after.run(2)
    assert list_outcomes(after.load_trials()) == expected


def test_sources_and_reranker_are_searched_together(project):
    searches = ("sources.item_cf", 'strategies.default.ranker.without=[[], ["item", "lifts"]]')
    search = create_search(project, "default", *searches)
    best_settings = tomllib.loads(search.run(2).toml)
    assert (
        0 < best_settings["sources"]["item_cf"]["decay"] <= 1
        and "without" in best_settings["strategies"]["default"]["ranker"]
    )
    assert len({trial.mean for trial in search.load_trials()}) == 3


def test_every_shipped_range_is_allowed(measured):
    directory = apply_overrides(
        ProjectFolder(measured),
        {f"sources.{name}.enabled": True for name in get_registered_sources()},
    )
    spaces = {
        name: build_search_space(directory, name)
        for name in set(directory.plan.sources) - {"new_items", "low_price"}
    }
    assert spaces["ease"]["sources.ease.decay"] == Range(0.1, 1.0)
    assert "sources.ease.max_items" not in spaces["ease"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["baseline"], "no numbers to tune"),
        (["defualt"], "Did you mean"),
        (["logged"], "for want of impressions"),
        (["--search", "seed=1..5"], "a key starts with"),
        (["--search", f"{HALF_LIFE}=9..1"], "LOW..HIGH"),
        (["--search", f"{HALF_LIFE}=long"], "LOW..HIGH"),
        (["--search", "sources.item_cf.decay=0.5..2"], "less than or equal to 1"),
        (["--search", "sources.item_cf.dekay=0.5..1"], "is no setting"),
        (["--search", 'strategies.default.offers=["places", "deals"]'], "changes which requests"),
        (["viewed", "--search", f"{HALF_LIFE}=1..9"], "no difference to viewed"),
    ],
)
def test_mistakes_are_explained_before_any_work(measured, arguments, message):
    assert message in cli("tune", measured, *arguments, succeeds=False).output
    assert not (measured / "tuning").exists()


def test_a_backtest_that_takes_the_whole_log_leaves_nothing_to_tune_on(project):
    configure(project, periods=60)
    assert "Lower `periods`" in cli("tune", project, succeeds=False).output


def test_without_optuna_it_names_the_install_command(measured, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert 'pip install ".[tune]"' in cli("tune", measured, succeeds=False).output
