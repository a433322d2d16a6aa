import numpy as np
import pytest

from tests.world import build_batch
from travel_dagster.dataset.batch import Pairs
from travel_dagster.recall.base import get_source_kinds
from travel_dagster.store.artifact import load_artifact, save_artifact

SOURCE_KINDS = ["topics", "tlda", "item_rank", "tags", "top_tag"]


def fit_source(kind, data):
    source, config = get_source_kinds()[kind]
    upstream = {name: fit_source(name, data).model for name in source.upstream}
    return source(config(), source.fit(config(), data, 0, **upstream))


def reload_source(source, directory):
    save_artifact(source.model, directory / "model")
    return type(source)(source.config, load_artifact(directory / "model"))


def answer_users(source, data, user_ids):
    """Return the recalled lists, and each feature as a matrix by user and item."""
    batch = build_batch(data, *({"user_id": user_id} for user_id in user_ids))
    item_count = data.catalogue.size
    offsets = np.arange(len(user_ids) + 1) * item_count
    pairs = Pairs(batch, offsets, np.tile(np.arange(item_count, dtype=np.int32), len(user_ids)))
    features = source.features(pairs)
    return source.recall(batch), {name: features[name].reshape(-1, item_count) for name in features}


@pytest.fixture(scope="module")
def user_ids(demo):
    return [*demo.vocabularies["user"].values[:30], "unknown", None]


@pytest.mark.parametrize("kind", SOURCE_KINDS)
def test_a_stored_model_answers_single_requests_as_the_original_does_a_batch(
    kind, demo, user_ids, tmp_path
):
    past = demo.until(demo.events["time"][15_000])
    source = fit_source(kind, past)
    loaded = reload_source(source, tmp_path)
    assert loaded.check(past.catalogue).passed
    assert loaded.summary(past.catalogue).table.height > 0

    lists, features = answer_users(source, demo, user_ids)

    assert len(lists.scores) > 0
    assert (lists.scores > 0).all()
    for row, user_id in enumerate(user_ids):
        single_list, single_features = answer_users(loaded, demo, [user_id])
        assert single_list.row(0) == lists.row(row)
        expected = {name: values[row : row + 1] for name, values in features.items()}
        np.testing.assert_equal(single_features, expected)


@pytest.mark.parametrize("kind", SOURCE_KINDS)
@pytest.mark.parametrize("event_count", [0, 3])
def test_a_model_of_an_almost_empty_log_is_stored_and_answers(
    kind, event_count, demo, user_ids, tmp_path
):
    past = demo.until(demo.events["time"][event_count])
    loaded = reload_source(fit_source(kind, past), tmp_path)

    lists, _ = answer_users(loaded, demo, user_ids)

    # TLDA needs a traveller with two routes. The others work from the catalogue or the request.
    is_usable = kind != "tlda"
    assert loaded.check(past.catalogue).passed == is_usable
    assert (len(lists.items) > 0) == is_usable
    assert set(lists.items) <= set(range(past.catalogue.size))
    assert loaded.summary(past.catalogue).table.width > 0
