from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from travel_dagster.dataset.clock import DAY
from travel_dagster.rank.checks import check_leaks, check_trained
from travel_dagster.rank.config import PRESETS, RankerConfig
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.samples import Outcome, Samples
from travel_dagster.rank.softmax import fit_linear
from travel_dagster.rank.training import train_reranker
from travel_dagster.rank.training_set import select_rows
from travel_dagster.store.artifact import compute_digest, load_artifact, save_artifact

SIZE = 20


def simulate_choices(utility, lists=1500, seed=0, position_slope=0.0, days=100):
    """Lists in which one item is booked with probability proportional to exp(utility(x))."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(lists * SIZE, 3)).astype(np.float32)
    position = np.tile(np.arange(1, SIZE + 1, dtype=np.int32), lists)
    appeal = (utility(x) + position_slope * np.log(position) + random.gumbel(size=len(x))).reshape(
        lists, SIZE
    )
    return Samples(
        {"logged_a": "logged", "logged_b": "logged", "noise": "context"},
        np.arange(0, len(x) + 1, SIZE),
        np.linspace(DAY, days * DAY, lists).astype(np.int64),
        np.ones(lists, np.float32),
        np.ones(lists, bool),
        x,
        (Outcome.booked * (appeal == appeal.max(axis=1, keepdims=True))).astype(np.int8).ravel(),
        np.ones(len(x), np.float32),
        position * bool(position_slope),
        np.arange(lists),
        position,
    )


def compute_linear_utility(x):
    return 2 * x[:, 0] - x[:, 1]


def compute_crossed_utility(x):
    return x[:, 0] + 3 * (x[:, 0] > 0) * (np.abs(x[:, 1]) < 0.5)


def train_on(samples, **settings):
    return Reranker(train_reranker(RankerConfig(**settings), [samples], seed=0))


def compute_auc(reranker, utility):
    test = simulate_choices(utility, seed=1)
    scores = reranker.score(test.features).reshape(-1, SIZE)
    booked_scores = scores[test.outcome.reshape(-1, SIZE) > 0]
    return (scores < booked_scores[:, None]).sum(axis=1).mean() / (SIZE - 1)


def test_the_linear_fit_recovers_the_true_weights():
    samples = simulate_choices(compute_linear_utility, 4000)
    targets = (samples.outcome > 0).astype(np.float32)
    assert fit_linear(samples.offsets, samples.features, 0 * targets, targets, 0.01) == approx(
        [2, -1, 0], abs=0.1
    )


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_learns(preset):
    assert (
        compute_auc(
            train_on(simulate_choices(compute_linear_utility), preset=preset, trees=40),
            compute_linear_utility,
        )
        > 0.85
    )


def test_trees_are_kept_only_where_they_beat_the_blend():
    assert (
        train_on(simulate_choices(compute_linear_utility), ridge=1).model["figures"]["trees"] == 0
    )
    with_trees, without = (
        train_on(simulate_choices(compute_crossed_utility)),
        train_on(simulate_choices(compute_crossed_utility), trees=0),
    )
    assert (
        compute_auc(with_trees, compute_crossed_utility)
        > compute_auc(without, compute_crossed_utility) + 0.03
    )


def test_a_reloaded_model_scores_the_same_row_by_row_and_its_contributions_add_up(tmp_path):
    reranker, x = (
        train_on(simulate_choices(compute_crossed_utility)),
        simulate_choices(compute_crossed_utility, 3).features,
    )
    x[::7, 0] = np.nan
    save_artifact(reranker.model, tmp_path / "model")
    loaded = Reranker(load_artifact(tmp_path / "model"))
    assert loaded.members[0].forest
    assert [loaded.score(row[None])[0] for row in x] == reranker.score(x).tolist()
    assert loaded.compute_contributions(x).to_numpy().sum(axis=1) == approx(
        loaded.score(x), abs=1e-4
    )
    assert loaded.model["importance"]["feature"][0] == "logged_a"
    assert compute_digest(
        train_on(simulate_choices(compute_crossed_utility)).model
    ) == compute_digest(reranker.model)


@pytest.mark.parametrize("randomized", [True, False])
def test_position_bias_is_measured_in_training_and_is_no_feature(randomized):
    samples = replace(
        simulate_choices(compute_linear_utility, 3000, position_slope=-0.7),
        randomized=np.full(3000, randomized),
    )
    reranker = train_on(samples, trees=0)
    assert reranker.model["figures"]["position slope"] == approx(-0.7, abs=0.1)
    assert "position" not in reranker.names


def test_a_short_window_follows_a_change_of_taste():
    before, after = (
        simulate_choices(lambda x: -compute_linear_utility(x), 3000, days=60),
        simulate_choices(compute_linear_utility, 600, seed=2, days=29),
    )
    samples = Samples.concatenate([before, replace(after, time=after.time + 62 * DAY)])
    short, long, both = (
        compute_auc(train_on(samples, preset=name, trees=0), compute_linear_utility)
        for name in ("short", "long", "short_and_long")
    )
    assert short > 0.85 > 0.5 > long
    assert both > long


def test_the_articles_recipe_cuts_after_the_last_click_and_samples_one_to_ten():
    samples = simulate_choices(compute_linear_utility, position_slope=-0.1)
    cut = select_rows(RankerConfig(up_to_last_click=True), samples, 0)
    assert (cut.outcome[cut.offsets[1:] - 1] == Outcome.booked).all()
    sampled = select_rows(RankerConfig(negatives=10), samples, 0)
    assert (sampled.outcome == 0).sum() / (sampled.outcome > 0).sum() == approx(10, abs=0.3)


def test_groups_can_be_switched_off_and_too_little_data_is_reported():
    assert train_on(
        simulate_choices(compute_linear_utility), without=["logged"], trees=0
    ).names == ["noise"]
    assert not check_trained(train_on(simulate_choices(compute_linear_utility, 5)).model).passed


def test_a_column_that_gives_the_label_away_is_caught():
    samples = simulate_choices(lambda x: 3 * compute_linear_utility(x))
    assert check_leaks([samples], ()).passed
    samples.features[:, 1] = np.where(samples.outcome > 0, samples.features[:, 1], np.nan)
    assert 'ignore = ["b"]' in check_leaks([samples], ()).message
    assert check_leaks([samples], ["logged_b"]).passed


def test_new_users_get_the_learned_mixture_when_none_was_trained_on():
    samples = simulate_choices(lambda x: 3 * x[:, 0], 300)
    odds = np.exp(3 * samples.features[:, :2]).reshape(-1, SIZE, 2)
    samples.features[:, :2] = np.log(odds / odds.sum(axis=1, keepdims=True) + 1e-4).reshape(-1, 2)
    samples.features[:, 2] = np.linspace(0, 0.5, len(samples.features))
    groups = {"good_score": "sources", "useless_score": "sources", "idle_days": "user"}
    good, useless = train_on(replace(samples, groups=groups), trees=0).members[0].blend.mixture[-1]
    assert good > 10 * useless


def test_trees_alone_learn_with_the_softmax_objective():
    assert (
        compute_auc(
            train_on(simulate_choices(compute_linear_utility), smooth_start=False, trees=40),
            compute_linear_utility,
        )
        > 0.85
    )


def test_depth_grows_only_where_it_lowers_the_validation_loss():
    def oscillating(x):
        return 3 * np.sin(4 * x).sum(axis=1)

    def additive(x):
        return 2 * (x[:, 0] > 0)

    assert train_on(simulate_choices(oscillating), trees=80).model["figures"]["depth"] == 6
    assert train_on(simulate_choices(additive), trees=80).model["figures"]["depth"] == 3


def test_a_flag_that_is_a_value_or_missing_is_learned():
    samples = simulate_choices(lambda x: 2.0 * (x[:, 0] > 1), lists=300)
    samples.features[:, 0] = np.where(samples.features[:, 0] > 1, 7, np.nan)
    scores = train_on(samples, trees=0).score(np.float32([[7, 0, 0], [np.nan, 0, 0]]))
    assert 1 < scores[0] - scores[1] < 2


def test_trees_ignore_calendar_features_and_do_not_depend_on_the_order_of_columns():
    samples = simulate_choices(compute_crossed_utility, lists=600)
    samples = replace(samples, groups={"a": "logged", "b": "logged", "month": "context"})
    scores = []
    for names in (["a", "b", "month"], ["month", "b", "a"]):
        reordered = samples.select_features(names)
        forest = train_on(reordered, trees=20).members[0].forest
        is_split = forest.children[:, 0] != np.arange(len(forest.columns))
        assert {names[column] for column in forest.columns[is_split]} == {"a", "b"}
        scores.append(forest.predict(reordered.features))
    assert scores[0] == approx(scores[1], abs=1e-3)


def test_old_lists_are_dropped_only_after_a_change_in_behaviour():
    recent = simulate_choices(compute_linear_utility, lists=1600)
    recent = replace(recent, time=recent.time + 100 * DAY)
    for sign, expected in ((1, None), (-1, 1040)):
        old = simulate_choices(lambda x, sign=sign: sign * compute_linear_utility(x), 1000, seed=2)
        reranker = train_on(Samples.concatenate([old, recent]), trees=5)
        assert reranker.model["figures"].get("outdated lists") == expected
        assert compute_auc(reranker, compute_linear_utility) > 0.9
