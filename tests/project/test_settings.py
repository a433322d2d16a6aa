"""What travel.toml resolves to."""

from datetime import date

import pytest

from travel_dagster.config.manifest import Manifest
from travel_dagster.config.plan import make_plan
from travel_dagster.config.project import ProjectConfig, override_config, validate_settings
from travel_dagster.errors import TravelError
from travel_dagster.recall.presets import PRESETS

MANIFEST = Manifest(
    first_day=date(2025, 1, 1),
    last_day=date(2025, 9, 1),
    has=("events.purchase", "items.description"),
)


def build_config(**settings):
    return validate_settings(
        ProjectConfig, {"tables": {"events": {"path": "events.csv"}}, **settings}
    )


def resolve_sources(**sources):
    return make_plan(build_config(sources=sources), MANIFEST).sources


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in PRESETS for name in PRESETS[kind]]
)
def test_a_preset_is_the_same_as_writing_its_values(kind, name):
    assert (
        resolve_sources(**{kind: {"preset": name}})
        == resolve_sources(**{kind: PRESETS[kind][name]})
        != resolve_sources()
    )


def test_own_keys_beat_a_preset_which_keeps_a_variants_settings():
    source = resolve_sources(
        mine={"kind": "hot_sales_weekpart", "preset": "meituan", "alpha": 0.5}
    )["mine"]
    assert (source.window_days, source.alpha, source.split) == (28, 0.5, "weekpart")


@pytest.mark.parametrize(
    ("source", "hint"), [("hot_sales", "Did you mean 'meituan'"), ("als", "Only these kinds")]
)
def test_an_unknown_preset_is_refused(source, hint):
    with pytest.raises(TravelError, match=hint):
        resolve_sources(**{source: {"preset": "meitun"}})


def test_a_trial_of_one_key_keeps_a_ranker_that_was_named_by_its_preset():
    config = override_config(
        build_config(strategies={"mine": {"ranker": "lambdamart"}}),
        "strategies.mine.ranker.depth = 5",
    )
    ranker = make_plan(config, MANIFEST).strategies["mine"].ranker
    assert (ranker.objective, ranker.depth) == ("lambdamart", 5)
