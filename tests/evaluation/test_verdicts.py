from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import ttest_1samp

from travel_dagster.core.intervals import compute_interval
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.choices import choose_strategies, choose_strategy
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.evaluation.verdicts import Scores, compare_strategies


def simulate_scores(random, strategies, users=120, requests_per_user=4):
    """Return scores of equally good strategies, correlated within each user."""
    probability = np.repeat(random.beta(0.5, 1.5, (users, strategies)), requests_per_user, axis=0)
    values = (random.random(probability.shape) < probability) / np.log2(
        random.integers(2, 12, probability.shape)
    )
    return Scores(
        [f"s{n}" for n in range(strategies)],
        values,
        pl.Series(np.repeat(np.arange(users), requests_per_user)),
    )


def pool_scores(scores, **segments):
    size = len(scores.values)
    keys = pl.DataFrame(
        {"period": np.repeat(["2025-01-01", "2025-02-01"], size // 2), "request": np.arange(size)}
    )
    requests = keys.with_columns(
        traveller=scores.users, **{f"segment.{name}": mask for name, mask in segments.items()}
    )
    results = pl.concat(
        keys.with_columns(strategy=pl.lit(name), ndcg=scores.get_column(name))
        for name in scores.names
    )
    strategies = pl.DataFrame({"strategy": scores.names})
    return BacktestResults(requests, results, pl.DataFrame(), strategies, 0, baselines=("s0",))


def test_one_comparison_errs_about_once_in_twenty():
    random = np.random.default_rng(0)
    pairs = [(f"s{n}", f"s{n + 1}") for n in range(0, 1200, 2)]
    alarms = [
        difference.verdict in ("better", "worse")
        for difference in simulate_scores(random, 1200).compare_pairs(pairs)
    ]
    assert 0.025 < np.mean(alarms) < 0.075


def test_the_luckiest_of_many_is_not_a_winner():
    random, wins, naive_wins = np.random.default_rng(1), 0, 0
    for _ in range(80):
        scores = simulate_scores(random, 20, users=60)
        choice = choose_strategy(scores, "s0")
        wins += choice.winner is not None
        naive_wins += scores.compare_pairs([(choice.over_baseline.a, "s0")])[0].verdict == "better"
    assert wins <= 4 and naive_wins >= 10


def test_a_real_gain_is_found_and_its_interval_holds_it():
    scores = simulate_scores(np.random.default_rng(2), 6, users=2000)
    scores.values[:, 3] += 0.05
    choice = choose_strategy(scores, "s0")
    assert (choice.ship, choice.tied, choice.over_baseline.comparisons) == ("s3", [], 5)
    assert choice.over_baseline.low < 0.05 < choice.over_baseline.high
    assert choice.sentence.startswith("Ship s3. It beats s0")


def test_the_preferred_strategy_wins_a_tie_but_not_a_defeat():
    scores = simulate_scores(np.random.default_rng(3), 3, users=1000)
    scores.values[:, 1:] += 0.1
    scores.values[:, 2] += scores.values[:, 1].mean() - scores.values[:, 2].mean() + 0.001
    assert choose_strategy(scores, "s0").winner == "s2"
    assert (
        choose_strategy(scores, "s0", prefer="s1").winner,
        choose_strategy(scores, "s0", prefer="s1").tied,
    ) == ("s1", ["s2"])
    scores.values[:, 2] += 0.1
    assert choose_strategy(scores, "s0", prefer="s1").winner == "s2"


def test_a_few_users_give_no_verdict_however_many_requests_they_make():
    values = np.zeros((5000, 2))
    values[:250, 0] = 1
    (difference,) = Scores(["a", "b"], values, pl.Series(np.arange(5000) // 50)).compare_pairs(
        [("a", "b")]
    )
    assert difference.verdict == "no clear difference"
    (difference,) = Scores(["a", "b"], values, pl.Series(np.arange(5000) % 10)).compare_pairs(
        [("a", "b")]
    )
    assert difference.verdict == "too few users"


def test_equal_scores_are_called_identical():
    scores = simulate_scores(np.random.default_rng(4), 2)
    scores.values[:, 1] = scores.values[:, 0]
    assert compare_strategies(pool_scores(scores), "s0", "s1").overall.verdict == "identical"
    assert choose_strategy(scores, "s0").ship == "s0"


def test_a_segment_that_goes_the_other_way_is_named():
    scores = simulate_scores(np.random.default_rng(5), 2, users=2000)
    families = (scores.users % 5 == 0).to_numpy()
    scores.values[:, 1] += np.where(families, -0.1, 0.1)
    backtests = pool_scores(scores, families=families, others=~families)
    comparison = compare_strategies(backtests, "s1", "s0", comparisons=3)
    assert comparison.sentence.startswith("s1 is better than s0")
    assert comparison.sentence.endswith("But s1 is worse in: families.")
    assert comparison.segments["families"].comparisons == 3 * 4
    assert comparison.table["requests"].to_list() == [8000, 4000, 4000, 1600, 6400]
    shipped = {segment: choice.ship for segment, choice in choose_strategies(backtests).items()}
    assert shipped == {"all": "s1", "families": "s0", "others": "s1"}


def test_a_small_segment_stays_with_the_overall_winner():
    scores = simulate_scores(np.random.default_rng(7), 4, users=2000)
    scores.values[:, 1] += 0.05
    choice = choose_strategies(pool_scores(scores, few=(scores.users >= 1960).to_numpy()))["few"]
    assert (choice.ship, choice.winner) == ("s1", None) and choice.sentence.startswith(
        "Stay with s1"
    )


def test_an_unknown_strategy_is_named():
    with pytest.raises(TravelError, match="No strategy 's7'"):
        compare_strategies(pool_scores(simulate_scores(np.random.default_rng(6), 2)), "s7", "s0")


def test_multiplicity_changes_the_verdict_but_not_the_interval():
    scores = simulate_scores(np.random.default_rng(8), 2, users=400)
    scores.values[:, 1] += scores.values[:, 0].mean() - scores.values[:, 1].mean() + 0.025
    (single,), (corrected,) = (scores.compare_pairs([("s1", "s0")], count) for count in (1, 100))
    assert (single.verdict, corrected.verdict) == ("better", "no clear difference")
    assert (single.low, single.high) == (corrected.low, corrected.high)


def test_an_interval_is_students_t_over_users_however_often_each_repeats():
    values = np.random.default_rng(0).normal(0.1, size=200)
    expected = ttest_1samp(values, 0)
    interval = compute_interval(np.repeat(values, 25), np.repeat(np.arange(200), 25))
    assert interval == pytest.approx(
        (values.mean(), *expected.confidence_interval(), expected.pvalue)
    )


def test_the_baseline_is_the_best_simple_rule():
    scores = simulate_scores(np.random.default_rng(9), 3, users=1000)
    scores.values[:, 1:] += 0.1
    backtests = replace(pool_scores(scores), baselines=("s0", "s1"))
    choice = choose_strategies(backtests, prefer="s2")["all"]
    assert (backtests.baseline, choice.ship, choice.winner) == ("s1", "s1", None)
