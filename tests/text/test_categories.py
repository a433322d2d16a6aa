import math

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy import sparse
from sklearn.svm import LinearSVC

from travel_dagster.cli.categorize import categorize
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.categories import evaluate_categories
from travel_dagster.text import name_bayes, name_svm
from travel_dagster.text.categories import CategorySettings, fill_categories
from travel_dagster.text.category_model import (
    CategoryModel,
    compute_accuracy_curve,
    count_confusions,
)
from travel_dagster.text.name_bayes import NameBayes, compute_information_gain, count_frequencies
from travel_dagster.text.name_concepts import encode_concepts

ENDINGS = {
    "hotel": ["Hotel", "大酒店"],
    "food": ["Noodle House", "火锅店"],
    "sight": ["Museum", "博物馆"],
}


def generate_examples(count, seed=0, ambiguous_share=0.0):
    """Return random brands with a category's suffix, which `ambiguous_share` of them lack."""
    rng = np.random.default_rng(seed)
    categories = rng.choice(list(ENDINGS), count)
    brands = ["".join(rng.choice(list("bcdfgklprtvaeiou"), 6)) for _ in categories]
    endings = [
        "" if rng.random() < ambiguous_share else rng.choice(ENDINGS[category])
        for category in categories
    ]
    return pl.DataFrame(
        {"name": map(" ".join, zip(brands, endings, strict=True)), "category": categories}
    )


def fit_bayes(names, labels, **settings):
    settings = {"method": "bernoulli", "word_share": 1, "category_words": 0} | settings
    return NameBayes(pl.Series(names), np.array(labels), CategorySettings(**settings))


def test_the_articles_information_gains():
    is_present = sparse.csr_array([[1, 1, 0], [0, 1, 1], [1, 0, 0], [1, 0, 1]])
    tables = count_frequencies(is_present, np.array([0, 0, 1, 1]))
    assert compute_information_gain(*tables) == pytest.approx([0.31, 1, 0], abs=0.005)


def test_the_articles_noodle_shop():
    counts = [{"七天": 2, "牛肉": 4, "馆": 2}, {"拉面": 5, "牛肉": 2, "馆": 1}]
    names = [
        " ".join(word for word, count in word_counts.items() if index < count)
        for word_counts in counts
        for index in range(8)
    ]
    model = fit_bayes(names, [0] * 8 + [1] * 8)
    joint = model.model.predict_joint_log_proba(
        model.vectorize_names(pl.Series(["好 利 来 牛肉 拉面 馆"]))
    )[0]
    hot_pot, fast_food = np.exp(joint) / 0.5
    assert (hot_pot, fast_food) == pytest.approx((0.0105, 0.0324))
    assert round(fast_food / hot_pot, 1) == 3.1


def test_the_brand_is_dropped_and_weak_words_are_not_selected():
    names = ["cake"] * 8 + ["holi bakery"] * 5 + ["noodles"] * 13 + ["rare"]
    labels, name = [0] * 13 + [1] * 14, pl.Series(["holi bakery noodles"])
    assert fit_bayes(names, labels, category_words=1).vectorize_names(name).nnz == 1
    assert fit_bayes(names, labels).vectorize_names(name).nnz == 3
    assert fit_bayes(names, labels, word_share=0.3).words == ["noodles", "cake"]


def test_probabilities_have_a_floor():
    model = fit_bayes(["inn", "cafe"], [0, 1], smoothing=1e-9).model
    assert model.feature_log_prob_.min() == math.log(name_bayes.PROBABILITY_FLOOR)


@pytest.mark.parametrize("method", ["svm", "bernoulli", "multinomial"])
def test_predictions_keep_their_order_and_are_null_without_a_feature(method):
    model = CategoryModel(generate_examples(90), CategorySettings(method=method))
    predictions = model.predict(pl.Series(["故宮博物館", None, "ＲＩＴＺ HOTEL", "!!", "щщщ"]))
    assert predictions["category"].to_list() == ["sight", None, "hotel", None, None]
    assert (predictions["confidence"] > 0.5).to_list() == [True, False, True, False, False]


def test_the_solver_agrees_with_scikit_learn_on_rescaled_features():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=80)
    vectors = (rng.random((80, 12)) < 0.2 + 0.6 * (np.arange(12) % 3 == labels[:, None])).astype(
        np.float32
    )
    variances = rng.uniform(0.25, 3, (12, 3)).astype(np.float32)
    weights, intercepts = name_svm.fit_svms(
        sparse.csr_array(vectors), labels, variances, epochs=200
    )
    for category, scale in enumerate(np.sqrt(variances.T)):
        svm = LinearSVC(C=name_svm.COST, tol=1e-8).fit(vectors * scale, labels == category)
        assert weights[:, category] == pytest.approx(svm.coef_[0] * scale, abs=1e-3)
        assert intercepts[category] == pytest.approx(svm.intercept_[0], abs=1e-3)


def test_the_weight_limit_keeps_the_most_frequent_features(monkeypatch):
    monkeypatch.setattr(name_svm, "MAX_WEIGHTS", 300)
    unseen = generate_examples(50, seed=1)
    assert (
        CategoryModel(generate_examples(90), CategorySettings())
        .predict(unseen["name"])["category"]
        .equals(unseen["category"])
    )


def test_concept_pairs_capture_interactions():
    kinds = {
        "sushi {} (hotel)": "a",
        "pizza {} (museum)": "a",
        "sushi {} (museum)": "b",
        "pizza {} (hotel)": "b",
    }
    rows = [
        (name.format(number), category) for name, category in kinds.items() for number in range(30)
    ]
    model = CategoryModel(
        pl.DataFrame(rows, ["name", "category"], orient="row"), CategorySettings()
    )
    assert model.predict(pl.Series([name.format(77) for name in kinds]))[
        "category"
    ].to_list() == list(kinds.values())


def test_unseen_words_are_classified_by_their_concepts():
    model = CategoryModel(generate_examples(90), CategorySettings())
    predictions = model.predict(
        pl.Series(["Ryokan", "如家賓館", "Dumplings", "米线", "Planetarium", "天文台資料館"])
    )
    assert predictions["category"].to_list() == ["hotel", "hotel", "food", "food", "sight", "sight"]


def test_the_lexicon_matches_whole_words_and_the_longest_phrase():
    def encode_senses(*heads):
        return encode_concepts(pl.Series(heads))[0].to_list()

    burger, dog, pub = encode_senses("burger", "dog", "pub")
    assert len({burger, dog, pub, ""}) == 4
    assert encode_senses("hot dogs", "dog pub", "xy汉堡pub", "republic", "") == [
        burger,
        dog + pub,
        burger + pub,
        "",
        "",
    ]


def test_confidence_and_threshold_hold_on_new_names():
    model = CategoryModel(
        generate_examples(1500, ambiguous_share=0.4), CategorySettings(target_accuracy=0.99)
    )
    unseen = generate_examples(3000, seed=1, ambiguous_share=0.4)
    predictions = model.predict(unseen["name"]).with_columns(
        right=pl.col("category") == unseen["category"]
    )
    is_confident = pl.col("confidence") > 0.7
    for half in (predictions.filter(is_confident), predictions.filter(~is_confident)):
        assert half["confidence"].mean() == pytest.approx(half["right"].mean(), abs=0.06)
    assert predictions["right"].mean() < 0.8
    assert 0.5 < model.threshold < 0.99
    assert (
        0.975 < predictions.filter(pl.col("confidence") >= model.threshold)["right"].mean() < 0.998
    )


def test_the_order_of_rows_and_the_batch_change_nothing():
    examples, names = (
        generate_examples(100, ambiguous_share=0.3),
        generate_examples(5, seed=1)["name"],
    )
    reversed_model = CategoryModel(examples.reverse(), CategorySettings())
    single_predictions = pl.concat(
        reversed_model.predict(names[index : index + 1]) for index in range(5)
    )
    assert CategoryModel(examples, CategorySettings()).predict(names).equals(single_predictions)


def test_curve_and_confusions():
    rows = [("p", "a", "a", 0.9), ("q", "a", "b", 0.5), ("r", "b", "b", 0.5), ("s", "a", None, 0.0)]
    held_out = pl.DataFrame(rows, ["name", "category", "predicted", "confidence"], orient="row")
    curve = compute_accuracy_curve(held_out).select("threshold", "coverage", "accuracy")
    assert curve.rows() == [(0.9, 0.25, 1), (0.5, 0.75, 2 / 3)]
    assert count_confusions(held_out).rows() == [("a", "b", 1, 1 / 3, "q")]


def test_the_evaluation_summary_is_consistent():
    summary = evaluate_categories(generate_examples(200, ambiguous_share=0.4), CategorySettings())
    last_point = summary.chart.data.row(-1, named=True)
    assert last_point["answered"] - last_point["right"] == summary.table["names"].sum() > 0
    assert summary.figures["accuracy"] >= 0.9 > last_point["accuracy"]
    assert (
        "20 items"
        in evaluate_categories(generate_examples(5), CategorySettings()).figures["verdict"]
    )


def test_filling_marks_its_predictions_and_overwrites_nothing():
    extra_items = pl.DataFrame(
        {
            "name": ["Grand Hotel", "Riverside Hotel", "bacodi", None],
            "category": ["food", None, None, None],
        }
    )
    items = pl.concat([generate_examples(90), extra_items])
    result = fill_categories(items, CategorySettings())
    assert result.head(91).select(items.columns).equals(items.head(91))
    assert result["category"].tail(3).to_list() == ["hotel", None, None]
    assert result["category_predicted"].arg_true().to_list() == [91]
    assert result["category_confidence"].is_not_null().equals(result["category_predicted"])


@pytest.mark.parametrize(
    "items",
    [
        generate_examples(10),
        generate_examples(60, ambiguous_share=1),
        generate_examples(60).with_columns(category=pl.lit("one")),
    ],
)
def test_nothing_is_filled_without_enough_evidence(items):
    items = pl.concat([items, pl.DataFrame({"name": ["bacodi Hotel"], "category": [None]})])
    assert not fill_categories(items, CategorySettings())["category_predicted"].any()


@pytest.fixture
def run_categorize(tmp_path):
    def invoke_command(train, names, *options, out="out.csv"):
        train.write_csv(tmp_path / "train.csv")
        pl.DataFrame({"Name": names}, {"Name": pl.String}).write_parquet(tmp_path / "names.parquet")
        files = {"--train": "train.csv", "--names": "names.parquet", "--out": out}
        arguments = [f"{option}={tmp_path / name}" for option, name in files.items()]
        CliRunner().invoke(categorize, [*arguments, *options], catch_exceptions=False)
        return pl.read_csv(tmp_path / out, infer_schema=False)

    return invoke_command


def test_the_command_writes_predictions_in_input_order(run_categorize):
    names, train = (
        ["Ritz Hotel", "bacodi", "0870", "Ritz Hotel"],
        generate_examples(200, ambiguous_share=0.3),
    )
    out = run_categorize(train, names)
    assert out.columns == ["name", "category", "confidence"]
    assert out["name"].to_list() == names
    assert out["category"].is_not_null().to_list() == [True, True, False, True]
    thresholded = run_categorize(
        train,
        ["Ritz Hotel", *generate_examples(20, seed=1, ambiguous_share=1)["name"]],
        "--target-accuracy=0.97",
    )["category"]
    assert thresholded[0] == "hotel"
    assert thresholded.null_count() > 14
    assert run_categorize(train, []).is_empty()


def test_the_command_learns_from_two_rows(run_categorize):
    train = pl.DataFrame({"name": ["Sun Hotel", "Moon Cafe"], "category": ["01", "02"]})
    assert run_categorize(train, ["Star Cafe"])["category"].to_list() == ["02"]


def test_the_command_reports_invalid_input(run_categorize):
    with pytest.raises(TravelError, match="no column 'category'"):
        run_categorize(generate_examples(9).rename({"category": "type"}), ["x"])
    with pytest.raises(TravelError, match="two categories"):
        run_categorize(generate_examples(1), ["x"])
    with pytest.raises(TravelError, match="overwrite"):
        run_categorize(generate_examples(9), ["x"], out="train.csv")
