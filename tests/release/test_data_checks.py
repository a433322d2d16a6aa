"""Which changes of the log hold a release. A log is its events on each day."""

import polars as pl
import pytest

from travel_dagster.dataset.clock import DAY
from travel_dagster.release.data_checks import check_against_live, check_trends

LIVE_COUNTS = [100] * 90
NO_PERIODS = pl.DataFrame()


def build_profile(counts, first_day=0, coverage=1.0):
    return {"events": {"first_day": first_day, "counts": counts}, "coverage": {"places": coverage}}


def list_failures(profile, live_profile=None):
    live = {"data": live_profile or build_profile(LIVE_COUNTS)}
    checks = [*check_against_live(profile, 0, live), *check_trends(profile, NO_PERIODS)]
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize(
    "profile",
    [
        pytest.param(build_profile([*LIVE_COUNTS, 7]), id="a partial day"),
        pytest.param(build_profile([*LIVE_COUNTS, *[500] * 30]), id="growth"),
        pytest.param(build_profile([*LIVE_COUNTS, *[30] * 7]), id="a seasonal low"),
        pytest.param(build_profile([40, *[100] * 59], first_day=40), id="a rolling export"),
        pytest.param(build_profile([*LIVE_COUNTS, *[5] * 28]), id="four weeks at a new level"),
        pytest.param(build_profile(LIVE_COUNTS, coverage=0.6), id="many deleted items"),
    ],
)
def test_ordinary_changes_pass(profile):
    assert list_failures(profile) == []


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        pytest.param(build_profile([100] * 60), "lost_events", id="the latest third"),
        pytest.param(build_profile([100] * 87), "lost_events", id="the latest days"),
        pytest.param(build_profile([100] * 30 + [0] * 30 + [100] * 40), "lost_events", id="a gap"),
        pytest.param(build_profile([100] * 8, first_day=90), "lost_events", id="only new files"),
        pytest.param(build_profile([*LIVE_COUNTS, *[5] * 7]), "volume_collapse", id="a low week"),
        pytest.param(build_profile([*LIVE_COUNTS, *[0] * 99, 60]), "volume_collapse", id="late"),
        pytest.param(build_profile(LIVE_COUNTS, coverage=0.3), "catalogue_coverage", id="items"),
    ],
)
def test_faults_fail(profile, expected):
    assert list_failures(profile) == [expected]


def test_a_closed_season_that_recurs_passes():
    counts = [*[100] * 30, *[5] * 21, *[100] * 343, *[5] * 7]
    assert list_failures(build_profile(counts), build_profile(counts[:-7])) == []


def test_removing_a_few_late_outliers_loses_no_tail():
    live_profile = build_profile([*LIVE_COUNTS, *[0] * 300, 25])
    assert list_failures(build_profile(LIVE_COUNTS), live_profile) == []


def test_a_catalogue_that_was_always_partial_passes():
    profile = build_profile(LIVE_COUNTS, coverage=0.3)
    assert list_failures(profile, profile) == []


@pytest.mark.parametrize(("last_day", "passed"), [(60, False), (89, True)])
def test_a_release_of_format_1_is_compared_by_its_last_event(last_day, passed):
    checks = check_against_live(build_profile([1]), last_day * DAY, {"last_event": 89 * DAY})
    assert all(check.passed for check in checks) == passed
