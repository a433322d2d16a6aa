import pickle

import numpy as np
import polars as pl
import pytest
import xgboost
from pytest import approx

from tests.manual.pages import ROOT, extract_blocks
from tests.rank.test_reranker import compute_auc, compute_linear_utility, simulate_choices
from travel_dagster.core.plugin_files import load_plugins
from travel_dagster.dataset.vocabulary import Vocabulary
from travel_dagster.errors import TravelError
from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.forest import Forest
from travel_dagster.rank.reranker import Reranker
from travel_dagster.rank.training import train_reranker
from travel_dagster.store.artifact import load_artifact, save_artifact

SAMPLES = simulate_choices(compute_linear_utility, lists=300)
VOCABULARIES = {
    name: Vocabulary(pl.DataFrame({"value": [f"{name} {code}" for code in range(300)]}))
    for name in ("user", "item")
}
TEMPLATE = """
import polars as pl
from travel_dagster.plugins import learner

@learner
class Mine:
    def fit(self, features, rows):
        {fit}
    def predict(self, features):
        return {predict}
    def save(self):
        return {save}
    def load(self, saved):
        self.saved = saved
"""


def train_plugin(directory, code, name="Mine", **settings):
    """Return the reranker after a round trip through the store."""
    plugins = load_plugins(directory, {"mine.py": code})
    config = RankerConfig(learner=name, **settings)
    save_artifact(train_reranker(config, [SAMPLES], 0, plugins, VOCABULARIES), directory / "model")
    return Reranker(load_artifact(directory / "model"), plugins)


def format_plugin(fit="pass", predict="2 * features['logged_a']", save="''"):
    return TEMPLATE.format(fit=fit, predict=predict, save=save)


@pytest.mark.parametrize("name", ["LightGBM", "Logistic"])
def test_the_documented_learners_rank_almost_as_well_as_the_truth(tmp_path, name):
    blocks = extract_blocks(ROOT / "docs/learners.md")
    code = next(text for _, text in blocks if f"class {name}:" in text)
    reranker = train_plugin(tmp_path, code, name)
    assert compute_auc(reranker, compute_linear_utility) > 0.88
    assert reranker.model["importance"]["feature"][0] == "logged_a"


def test_a_learner_receives_external_ids_and_the_blend(tmp_path):
    fit = "self.text = repr((features.columns, rows.drop('timestamp').row(21)))"
    reranker = train_plugin(tmp_path, format_plugin(fit, save="self.text"))
    columns = ["logged_a", "logged_b", "noise", "blend_score"]
    assert reranker.members[0].instance.saved == repr((columns, (1, "user 1", "item 2", 0.0, 1.0)))


def test_contributions_of_any_learner_add_up_to_its_scores(tmp_path):
    reranker, x = train_plugin(tmp_path, format_plugin()), SAMPLES.features[:50]
    contributions = reranker.compute_contributions(x)
    expected = 2 * (x[:, 0] - SAMPLES.features[:, 0].mean())
    assert contributions["logged_a"].to_numpy() == approx(expected, abs=1e-4)
    assert not contributions["noise"].abs().max()
    assert contributions.to_numpy().sum(axis=1) == approx(reranker.score(x), abs=1e-4)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (format_plugin(fit="1 / 0"), r"learner 'Mine' \(mine.py, line 8\) raised ZeroDivision"),
        (format_plugin(predict="[1, 2]"), "learner 'Mine' .* returned 2 values"),
        (format_plugin(predict="features['noise'] / 0"), "missing or infinite"),
        (format_plugin(save=repr(pickle.dumps([]))), "saved a pickle"),
        (format_plugin(save="{}"), "saved a dict"),
        (format_plugin().replace("def load", "def read"), "has no method `load`"),
        (format_plugin().replace("Mine", "Mind"), "no learner 'Mine'.*Mind"),
    ],
)
def test_a_faulty_learner_is_named(tmp_path, code, message):
    with pytest.raises(TravelError, match=message):
        train_plugin(tmp_path, code)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_the_forest_predicts_exactly_as_xgboost(objective):
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 4)).round(1).astype(np.float32)
    labels = x[:, 0] * x[:, 1] > 0
    x[random.random(x.shape) < 0.2] = np.nan
    base_score = 0.5 if objective == "binary:logistic" else 0
    parameters = {"objective": objective, "base_score": base_score, "gamma": 1, "nthread": 1}
    booster = xgboost.train(parameters, xgboost.DMatrix(x, labels), 40)
    expected = booster.inplace_predict(x, predict_type="margin")
    assert np.array_equal(Forest.from_booster(booster).predict(x), expected)


def test_trees_of_format_1_score_the_same_without_their_arrays():
    config = RankerConfig(smooth_start=False, trees=10)
    model = train_reranker(config, [SAMPLES], 0)
    member = {key: model["members"]["inf"][key] for key in ("blend", "trees")}
    old_model = {"groups": model["groups"], "members": {"inf": member}}
    scores = [Reranker(each).score(SAMPLES.features) for each in (model, old_model)]
    assert scores[0].std() > 0 and np.array_equal(*scores)
