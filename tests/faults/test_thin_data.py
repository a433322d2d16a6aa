"""Thin data gives a result or a clear error. Every source is enabled, since any may fail."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.projects import cli, configure

START = datetime(2025, 1, 1)
ROWS = 600


def generate_log(users=60, items=25, days=120, start=START, types=("view", "purchase"), rows=ROWS):
    """Users, items, times and types are drawn independently: there is nothing to learn."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": rng.integers(users, size=rows),
            "item_id": rng.integers(items, size=rows),
            "timestamp": [
                start + timedelta(seconds=int(second))
                for second in rng.random(rows) * days * 86_400
            ],
            "event_type": rng.choice(types, rows),
        }
    )


def create_project(directory, events, timezone="UTC"):
    data = directory / "data"
    data.mkdir()
    events.write_csv(data / "events.csv")
    number = pl.col("item_id")
    events.select(number.unique()).with_columns(
        name="Lake park " + number.cast(pl.String),
        description=pl.lit("A quiet walk by the water"),
        category=pl.lit("park"),
        city=pl.lit("Oslo"),
        lat=pl.lit(59.9),
        lon=pl.lit(10.7),
        price=pl.lit(10),
    ).write_csv(data / "items.csv")
    events.select(pl.col("user_id").unique(), home_city=pl.lit("Oslo")).write_csv(
        data / "users.csv"
    )
    cli("init", directory / "project", "--data", data, "--timezone", timezone)
    configure(directory / "project", strategies={"default": {"ranker": {"trees": 10}}})
    return directory / "project"


# Santiago's clocks skip the midnight that would begin the 7th.
SPRING = generate_log(days=4, start=datetime(2025, 9, 5), types=["view"])
THIN = {
    "an empty period, a clock change, one city, no purchases": SPRING.filter(
        pl.col("timestamp").dt.day() != 6
    ),
    "one item, no returning user": generate_log(items=1, days=3).with_columns(
        user_id=pl.int_range(ROWS)
    ),
    "equal timestamps": generate_log(days=0),
}


@pytest.mark.parametrize("events", THIN.values(), ids=THIN)
def test_an_unknown_user_gets_a_full_list(tmp_path, events):
    project = create_project(tmp_path, events, "America/Santiago")
    configure(project, period="day", periods=4)
    cli("run", project)
    requests = tmp_path / "requests.csv"
    requests.write_text("request_id,timestamp\nr,2025-12-01\n")
    cli("recommend", project, "--requests", requests, "--out", tmp_path / "lists.csv")
    assert pl.read_csv(tmp_path / "lists.csv")["item_id"].n_unique() == min(
        10, events["item_id"].n_unique()
    )


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ("user_id,item_id,timestamp\n", "usable event"),
        ("user_id,item_id,timestamp\nu,i,1864-01-01\n", "1864"),
        ("user_id,query,timestamp,event_type\nu,lake,2025-01-01,search\n", "item"),
    ],
    ids=["no rows", "only bad rows", "only searches"],
)
def test_a_log_with_nothing_to_learn_from_says_so(tmp_path, events, reason):
    data = tmp_path / "data"
    data.mkdir()
    (data / "events.csv").write_text(events)
    assert reason in cli("init", tmp_path / "project", "--data", data, succeeds=False).output
    cli("run", tmp_path / "project", succeeds=False)


@pytest.mark.slow
def test_no_strategy_wins_on_noise(tmp_path):
    project = create_project(tmp_path, generate_log(users=500, items=60, rows=6000))
    configure(project, period="month", periods=4)
    cli("run", project)
    report = (project / "report.html").read_text(encoding="utf-8")
    assert "Nothing clearly beats" in report
