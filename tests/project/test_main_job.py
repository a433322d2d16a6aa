"""From files to recommendations, through the commands."""

import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.projects import cli, configure, shrink_project
from travel_dagster.engine.chunks import CHUNK_SIZE
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.stored import AssetLoader
from travel_dagster.recall.base import get_registered_sources

ROOT = Path(__file__).parents[2]


def show_asset(project, asset, *options):
    return pl.read_csv(
        io.StringIO(cli("show", project, asset, "--format", "csv", *options).stdout),
        infer_schema_length=None,
    )


def run_recommend(project, directory, requests, *options, **files):
    arguments = []
    for name, table in {"requests": requests, **files}.items():
        pl.DataFrame(table).write_csv(directory / f"{name}.csv")
        arguments += [f"--{name}", directory / f"{name}.csv"]
    cli("recommend", project, *arguments, *options, "--out", directory / "out.csv")
    return pl.read_csv(
        directory / "out.csv", schema_overrides={"item_id": pl.String, "request_id": pl.String}
    )


def test_the_demo_has_every_source_and_its_reranker_beats_best_sellers(demo):
    leaderboard = show_asset(demo, "leaderboard")
    # The demo sets no `rules.repeats` and has no stays.
    assert set(get_registered_sources()) - set(leaderboard["strategy"]) == {"habits", "stay_season"}
    assert leaderboard.filter(strategy="default", track="replayed")["ndcg_gain_low"].item() > 0
    assert {"local", "visitor", "new", "returning", "sorted", "randomized"} <= set(
        show_asset(demo, "segments")["segment"]
    )
    assert "simulated" in (demo / "report.html").read_text(encoding="utf-8")


def test_every_asset_can_be_shown(demo):
    assets = {entry.asset for entry in ProjectFolder(demo).store.list_entries()}
    assert "leaderboard" in assets
    for asset in assets:
        assert "rows, simulated" in cli("show", demo, asset, "--rows", 2).stdout
    assert (
        show_asset(demo, "best_sellers", "--period", "2025-10").height
        < show_asset(demo, "best_sellers").height
    )
    assert "Did you mean 'events'" in cli("show", demo, "event", succeeds=False).output


def test_samples_export_in_xgboosts_text_format(demo):
    from sklearn.datasets import load_svmlight_file

    text = cli("show", demo, "reranker_meituan", "--format", "libsvm").stdout
    x, labels, lists = load_svmlight_file(io.BytesIO(text.encode()), query_id=True, zero_based=True)
    figures = AssetLoader(ProjectFolder(demo))("reranker_meituan")["figures"]
    assert (x.shape[0], len(set(lists)), set(labels)) == (figures["rows"], figures["lists"], {0, 1})


def test_recommend_gives_k_items_on_sale_with_their_sources(demo, tmp_path):
    items, user = show_asset(demo, "items"), show_asset(demo, "events")["user_id"][-1]
    requests = {
        "request_id": ["007", "b"],
        "timestamp": ["2026-03-02 10:00"] * 2,
        "user_id": [user, None],
        "city": ["Beijing", None],
    }
    lists = run_recommend(demo, tmp_path, requests, "-k", 30)
    assert lists.columns == ["request_id", "item_id", "rank", "score", "sources"]
    assert lists.select("request_id", "rank").rows() == [
        (name, rank) for name in ("007", "b") for rank in range(1, 31)
    ]
    offered = lists.join(items, on="item_id")
    assert offered.height == lists.height and offered["on_sale"].all()
    assert "travel agency" not in offered["category"]
    deals = run_recommend(demo, tmp_path, requests, "--strategy", "deals")
    assert deals.height == 20
    assert set(deals["item_id"]) <= set(show_asset(demo, "deals")["deal_id"])


@pytest.mark.parametrize("own_candidates", [False, True])
def test_lists_keep_the_order_of_their_requests_and_do_not_depend_on_it(
    demo, tmp_path, own_candidates
):
    events = show_asset(demo, "events").drop_nulls("item_id").tail(CHUNK_SIZE + 40)
    requests = events.select("user_id", "city", request_id=pl.int_range(pl.len()).cast(pl.String))
    requests = requests.with_columns(
        timestamp=pl.format("2026-03-0{} 10:00", 2 + pl.int_range(pl.len()) % 3)
    )
    candidates = pl.concat(
        requests.select("request_id", item_id=events["item_id"].shuffle(seed)) for seed in range(3)
    )
    files = {"candidates": candidates} if own_candidates else {}
    lists = run_recommend(demo, tmp_path, requests, **files)
    assert (
        lists["request_id"].unique(maintain_order=True).to_list()
        == requests["request_id"].to_list()
    )
    if own_candidates:
        assert lists.join(candidates, on=["request_id", "item_id"], how="anti").is_empty()
    reversed_lists = run_recommend(demo, tmp_path, requests.reverse(), **files)
    assert reversed_lists.sort(pl.col("request_id").cast(int), "rank").equals(lists)


@pytest.fixture(scope="module")
def three_columns(tmp_path_factory):
    """People buy one item of a pair and then the other."""
    directory, random = tmp_path_factory.mktemp("bare"), np.random.default_rng(0)
    pair, day = (
        random.integers(30, size=600),
        np.datetime64("2025-01-01") + random.integers(200, size=600),
    )
    rows = [
        (f"{user:04}", f"{2 * pair[user] + step:03}", str(day[user] + step))
        for user in range(600)
        for step in (0, 1)
    ]
    (directory / "data").mkdir()
    pl.DataFrame(rows, ["user_id", "item_id", "timestamp"], orient="row").write_csv(
        directory / "data/log.csv"
    )
    cli("init", directory / "project", "--data", directory / "data")
    return directory / "project", cli("run", directory / "project").output


def test_three_columns_are_enough(three_columns, tmp_path):
    project, output = three_columns
    assert re.search(r"Left out for want of items.lat and items.lon: .*nearby", output)
    assert [path.name for path in (project.parent / "data").iterdir()] == ["log.csv"]
    requests = {
        "request_id": ["before", "after"],
        "user_id": ["new"] * 2,
        "timestamp": ["2025-08-01", "2025-08-03"],
    }
    recent = {"user_id": ["new"], "item_id": ["014"], "timestamp": ["2025-08-02"]}
    lists = run_recommend(project, tmp_path, requests, "-k", 59, recent=recent)
    assert lists.filter(request_id="after")["item_id"][0] == "015"
    assert "014" not in lists.filter(request_id="after")["item_id"]
    assert lists.filter(request_id="before").equals(
        run_recommend(project, tmp_path, requests, "-k", 59).head(59)
    )


@pytest.mark.slow
def test_the_same_input_gives_the_same_bits(three_columns, tmp_path):
    project, _ = three_columns
    shutil.copytree(project.parent / "data", tmp_path / "data")
    cli("init", tmp_path / "project", "--data", tmp_path / "data")
    cli("run", tmp_path / "project")
    first, second = (
        {e.key: e.digest for e in ProjectFolder(path).store.list_entries()}
        for path in (project, tmp_path / "project")
    )
    models = [
        key
        for key in first
        if re.match(r"(rerank|training|evaluation|leaderboard|als|ease|similar)", key)
    ]
    assert {key: first[key] for key in models} == {key: second[key] for key in models}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"perod": "week"}, "perod is no setting. Did you mean 'period'?"),
        (
            {"sources": {"item_cf": {"neigbours": 5}}},
            "sources.item_cf.neigbours is no setting. Did you mean 'neighbours'?",
        ),
        ({"sources": {"itemcf": {"size": 5}}}, "Did you mean 'item_cf'?"),
        ({"strategies": {"mine": {"sources": ["hot_sale"]}}}, "Did you mean 'hot_sales'?"),
        ({"strategies": {"mine": {"ranker": {"tres": 5}}}}, "Did you mean 'trees'?"),
        ({"strategies": {"mine": {"ranker": {"without": ["liftss"]}}}}, "Did you mean 'lifts'?"),
        ({"strategies": {"mine": {"ranker": "meitaun"}}}, "Did you mean 'meituan'?"),
        ({"timezone": "Mars/Olympus"}, "is no time zone"),
        ({"target": "cart"}, "the log has no such event"),
    ],
)
def test_a_mistake_in_the_settings_is_named(three_columns, tmp_path, settings, message):
    shutil.copytree(three_columns[0].parent / "data", tmp_path / "data")
    cli("init", tmp_path / "project", "--data", tmp_path / "data")
    configure(tmp_path / "project", **settings)
    assert message in cli("run", tmp_path / "project", succeeds=False).output


def test_init_and_simulate_overwrite_nothing(three_columns):
    project, data = three_columns[0], three_columns[0].parent / "data"
    assert "already exists" in cli("init", project, "--data", data, succeeds=False).output
    assert "inside the data" in cli("init", data / "project", "--data", data, succeeds=False).output
    assert "not simulated" in cli("simulate", data, succeeds=False).output


def create_hotel_project(directory):
    """In Expedia's columns. People like stars, and the amount paid is logged beside a booking."""
    random, lists, size = np.random.default_rng(0), 400, 12
    stars = random.integers(1, 6, (lists, size))
    appeal = 1.5 * stars + random.gumbel(size=stars.shape)
    booked, search = (
        (appeal == appeal.max(axis=1, keepdims=True)).ravel(),
        np.repeat(np.arange(lists), size),
    )
    columns = {
        "srch_id": search,
        "date_time": np.datetime64("2013-01-01", "us") + search * np.timedelta64(9, "h"),
        "site_id": 5,
        "prop_country_id": 219,
        "visitor_location_country_id": 219,
        "prop_id": np.arange(lists * size),
        "srch_destination_id": search % 3,
        "position": np.tile(np.arange(1, size + 1), lists),
        "prop_starrating": stars.ravel(),
        "price_usd": random.uniform(50, 500, lists * size),
        "random_bool": search % 2,
        "click_bool": booked.astype(int),
        "booking_bool": booked.astype(int),
        "gross_bookings_usd": pl.Series(
            np.where(booked, random.uniform(50, 500, len(booked)), np.nan)
        ).fill_nan(None),
    }
    (directory / "expedia").mkdir()
    pl.DataFrame(columns).write_csv(directory / "expedia/searches.csv")
    (directory / "project").mkdir()
    shutil.copy(ROOT / "examples/expedia.toml", directory / "project/travel.toml")
    return shrink_project(directory / "project", ("best_sellers", "deal_best_sellers"))


def test_impressions_alone_train_a_reranker_and_a_leaking_column_stops_it(tmp_path):
    project = create_hotel_project(tmp_path)
    cli("run", project)
    segments = show_asset(project, "segments").filter(track="logged", strategy="logged")
    assert (
        segments.filter(pl.col("segment").is_in(["sorted", "randomized"]))["ndcg_gain_low"]
        .gt(0)
        .to_list()
        == [True] * 2
    )
    candidates = {"request_id": ["r"] * 3, "item_id": ["x", "y", "z"], "prop_starrating": [1, 5, 3]}
    lists = run_recommend(
        project, tmp_path, {"request_id": ["r"], "timestamp": ["2013-07-01"]}, candidates=candidates
    )
    assert lists["item_id"].to_list() == ["y", "z", "x"]

    configure(project, tables={"impressions": {"ignore": []}})
    assert "'gross_bookings_usd' gives away" in cli("run", project, succeeds=False).output


def test_recommend_loads_no_library_that_only_training_needs(demo, tmp_path):
    scenarios = ["guess_you_like", "search_no_result", "group_tours"]
    requests = {
        "request_id": scenarios,
        "scenario": scenarios,
        "timestamp": "2026-03-01",
        "user_id": "u1",
        "query": "温泉",
    }
    expected = run_recommend(demo, tmp_path, requests)
    arguments = [
        "recommend",
        demo,
        "--requests",
        tmp_path / "requests.csv",
        "--out",
        tmp_path / "alone.csv",
    ]
    command = [sys.executable, "-X", "importtime", "-m", "travel_dagster.cli", *arguments]
    imported_modules = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stderr.split()
    assert not {"sklearn.utils", "pandas", "scipy.stats", "dagster", "gensim", "matplotlib"} & set(
        imported_modules
    )
    assert "polars" in imported_modules and expected.height
    assert (tmp_path / "alone.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()
