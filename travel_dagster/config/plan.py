"""What a project builds: travel.toml resolved against what the data has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from travel_dagster.config.manifest import Manifest
from travel_dagster.config.project import FILE_NAME, ProjectConfig, validate_settings
from travel_dagster.core.registry import NO_PLUGINS, Plugins
from travel_dagster.dataset.timeline import Period, compute_periods
from travel_dagster.engine.custom_filters import FILTERS
from travel_dagster.engine.scenarios import Scenario, resolve_scenarios
from travel_dagster.engine.strategy import INCOMING_ORDER, INCOMING_ORDER_SETTINGS, Strategy
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.evaluation.metrics.base import get_comparable_metric
from travel_dagster.evaluation.tracks import LOGGED, STRATEGY_TRACKS, Track, build_scenario_track
from travel_dagster.rank.candidate_function import select_functions
from travel_dagster.rank.features import GROUPS
from travel_dagster.rank.features.custom import FEATURES
from travel_dagster.rank.learners.base import LEARNERS
from travel_dagster.recall.base import SourceConfig, get_registered_sources, get_source_kinds
from travel_dagster.recall.own_history import OwnHistoryConfig
from travel_dagster.recall.presets import PRESETS

DEFAULT = "default"
DEAL_REQUIREMENTS = ("deals", "events.deal_id")
SHIPPED_STRATEGIES: dict[str, dict[str, Any]] = {
    DEFAULT: {"ranker": {}},
    "baseline": {
        "sources": ["hot_sales", "item_cf", "viewed", "nearby", "nearby_buyers"],
        "slots": ["viewed", "nearby"] * 4,
    },
    "logged": {"ranker": {}, "learns_from": "impressions"},
    INCOMING_ORDER: INCOMING_ORDER_SETTINGS,
    "deals": {"ranker": {}, "offers": "deals"},
}
BASELINE_SOURCES = ("best_sellers", "deal_best_sellers")


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    periods: list[Period]
    sources: dict[str, SourceConfig]
    kinds: dict[str, str]
    """The kind of each source."""
    strategies: dict[str, Strategy]
    """With their sources and filters filled in. Each source is also a strategy of its own name."""
    left_out: dict[str, str]
    """Sources and strategies that the data cannot support, with what would enable each."""
    scenarios: dict[str, Scenario]
    """The scenarios to backtest, if they are item-based."""
    plugins: Plugins

    def has(self, *needs: str) -> bool:
        return not self.manifest.list_unmet_needs(*needs)

    @property
    def left_out_by_need(self) -> dict[str, list[str]]:
        names_by_need: dict[str, list[str]] = {}
        for name, need in self.left_out.items():
            names_by_need.setdefault(need, []).append(name)
        return names_by_need

    @property
    def offers(self) -> list[str]:
        """What its strategies' lists hold: places, and perhaps deals."""
        return list(dict.fromkeys(strategy.offers for strategy in self.strategies.values()))

    @property
    def lacks_browsing_city(self) -> bool:
        """Whether replayed requests browse their target's city, because none was logged."""
        return _lacks_browsing_city(self.manifest)

    @cached_property
    def evaluation_tracks(self) -> dict[str, Track]:
        """The tracks that the data supports, by name. The first is the project's main one."""
        tracks = {}
        for track in STRATEGY_TRACKS:
            names = [
                name
                for name, strategy in self.strategies.items()
                if (strategy.offers, strategy.learns_from) == (track.offers, track.learns_from)
            ]
            if names and track is LOGGED:
                rivals = (DEFAULT, "best_sellers", *track.baselines)
                names += [name for name in rivals if name in self.strategies and name not in names]
            if names:
                tracks[track.name] = replace(track, strategies=tuple(names), plugins=self.plugins)
        if LOGGED.name in tracks and self.has("impressions.main_data"):
            tracks = {LOGGED.name: tracks[LOGGED.name]} | tracks
        scenario_tracks = [
            build_scenario_track(name, scenario, tracks)
            for name, scenario in self.scenarios.items()
            if self.has(*scenario.required_columns)
        ]
        return tracks | {track.name: track for track in scenario_tracks if track}

    def get_source_digest(self, name: str) -> dict[str, str]:
        """Return the digest of the plugin that defines the source `name`, if one does."""
        return self.plugins.get_digests("source", [self.kinds[name]])

    def get_plugin_digests(
        self, strategies: Iterable[str], learners: bool = True
    ) -> dict[str, str]:
        """Return the digests of the plugins that determine the lists of `strategies`."""
        digests: dict[str, str] = {}
        for strategy in (self.strategies[name] for name in strategies):
            for source in strategy.sources or ():
                digests |= self.get_source_digest(source)
            for registry in (FILTERS, FEATURES) if strategy.ranker else (FILTERS,):
                functions = select_functions(registry, self.plugins, strategy.offers)
                names = [function.name for function in functions]
                digests |= self.plugins.get_digests(registry.kind, names)
            if strategy.ranker and learners:
                digests |= self.plugins.get_digests("learner", [strategy.ranker.learner])
        return dict(sorted(digests.items()))

    def get_training_track(self, name: str) -> Track:
        """Return the track on whose requests the strategy `name` is trained and tuned."""
        strategy = self.strategies[name]
        return next(
            track
            for track in self.evaluation_tracks.values()
            if (track.offers, track.learns_from) == (strategy.offers, strategy.learns_from)
        )


def get_first_evaluated_index(periods: Sequence[Period]) -> int:
    """Return the index of the first evaluated period.

    The first reranker is trained in the second period. A shorter timeline is measured without one.
    """
    return 2 if len(periods) > 2 else 1


def get_evaluated_periods(periods: Sequence[Period]) -> Sequence[Period]:
    return periods[get_first_evaluated_index(periods) :]


def get_closed_periods(periods: list[Period]) -> list[Period]:
    """Return the periods of slow studies: all but the newest, so that new events leave them fresh.

    A timeline with a single evaluated period keeps its newest.
    """
    return periods[:-1] if len(get_evaluated_periods(periods)) > 1 else periods


def make_plan(config: ProjectConfig, manifest: Manifest, plugins: Plugins = NO_PLUGINS) -> Plan:
    if manifest.list_unmet_needs(f"events.{config.target}"):
        raise TravelError(
            f"{FILE_NAME}: target is {config.target!r}, but the log has no such event."
        )
    item_columns = manifest.list_columns("items", "deals")
    _validate_columns("rules.blacklist_where", config.rules.blacklist_where, item_columns, "items")
    context_columns = manifest.list_columns("events", "impressions", further_only=True)
    user_columns = manifest.list_columns("users", further_only=True)
    for name, segment in config.segments.items():
        logs = "events and impressions" if "impressions" in manifest.has else "events"
        _validate_columns(f"segments.{name}.context", segment.context, context_columns, logs)
        _validate_columns(f"segments.{name}.user", segment.user, user_columns, "users")
    for name in config.promotion.guards:
        get_comparable_metric(name, plugins)
    left_out: dict[str, str] = {}
    sources, kinds = _resolve_sources(config, manifest, plugins, left_out)
    strategies = _resolve_strategies(config, manifest, plugins, sources, left_out)
    periods = compute_periods(
        manifest.first_time, manifest.last_time, config.period, config.periods, config.timezone
    )
    scenarios = resolve_scenarios(config.scenarios)
    backtested = scenarios if config.evaluation.scenarios else {}
    return Plan(manifest, periods, sources, kinds, strategies, left_out, backtested, plugins)


def _validate_columns(key: str, names: Iterable[str], columns: list[str], table: str) -> None:
    for name in names:
        if name not in columns:
            raise TravelError(
                f"{FILE_NAME}: {key}: {table} have no such column as {name!r}. "
                f"{format_suggestion(name, columns)}"
            )


def _lacks_browsing_city(manifest: Manifest) -> bool:
    return "items.city" in manifest.has and "events.browsing_city" not in manifest.has


def _resolve_sources(
    config: ProjectConfig, manifest: Manifest, plugins: Plugins, left_out: dict[str, str]
) -> tuple[dict[str, SourceConfig], dict[str, str]]:
    """Return the settings and kind of each usable source, and add the others to `left_out`."""
    shipped, classes = get_registered_sources(plugins), get_source_kinds(plugins)
    sources, kinds = {}, {}
    for name in {**shipped, **config.sources}:
        overrides = dict(config.sources.get(name, {}))
        template = str(overrides.pop("kind", name))
        if template not in shipped:
            raise TravelError(
                f"{FILE_NAME}: sources.{name} needs a `kind`: none is {template!r}. "
                f"{format_suggestion(template, list(shipped))}"
            )
        kind, settings = shipped[template]
        if "preset" in overrides:
            settings = settings | _get_preset(name, kind, str(overrides.pop("preset")))
        source = validate_settings(classes[kind][1], settings | overrides, "sources", name)
        if not source.enabled and name in BASELINE_SOURCES:
            raise TravelError(
                f"{FILE_NAME}: sources.{name} cannot be disabled: "
                "every strategy is compared with it."
            )
        if not source.enabled:
            continue
        unmet = manifest.list_unmet_needs(
            *source.needs(), *(DEAL_REQUIREMENTS if source.offers == "deals" else ())
        )
        if unmet:
            left_out[name] = " and ".join(unmet)
        else:
            sources[name], kinds[name] = source, kind
    for name in list(sources):
        missing = [other for other in classes[kinds[name]][0].upstream if other not in sources]
        if missing:
            left_out[name] = left_out.get(missing[0], f"the source {missing[0]}")
            del sources[name], kinds[name]
    return sources, kinds


def _get_preset(source: str, kind: str, name: str) -> dict[str, Any]:
    presets = PRESETS.get(kind, {})
    if name not in presets:
        hint = f"Only these kinds have one: {', '.join(PRESETS)}."
        hint = format_suggestion(name, list(presets)) if presets else hint
        raise TravelError(f"{FILE_NAME}: sources.{source}: there is no preset {name!r}. {hint}")
    return presets[name]


def _resolve_strategies(
    config: ProjectConfig,
    manifest: Manifest,
    plugins: Plugins,
    sources: dict[str, SourceConfig],
    left_out: dict[str, str],
) -> dict[str, Strategy]:
    """Return each usable strategy with its sources and filters, and add the rest to `left_out`."""
    single_source = {
        name: {
            "sources": [name],
            "offers": source.offers,
            "filters": ["too_far"],
            "candidates": 100,
        }
        for name, source in sources.items()
    }
    default_filters = ("other_city",) if _lacks_browsing_city(manifest) else ("too_far",)
    source_names = [*get_registered_sources(plugins), *config.sources]
    strategies = {}
    for name in {**SHIPPED_STRATEGIES, **config.strategies, **single_source}:
        settings = {
            **SHIPPED_STRATEGIES.get(name, {}),
            **single_source.get(name, {}),
            **config.strategies.get(name, {}),
        }
        if settings.pop("enabled", True) is False:
            if name in (DEFAULT, INCOMING_ORDER, *BASELINE_SOURCES):
                raise TravelError(f"{FILE_NAME}: strategies.{name} cannot be disabled.")
            continue
        # TOML has no null, so `ranker = false` removes the ranker of a shipped strategy.
        if settings.get("ranker") is False:
            del settings["ranker"]
        strategy = validate_settings(Strategy, settings, "strategies", name)
        _validate_strategy(name, strategy, source_names, sources, plugins)
        usable_sources = _select_sources(strategy, sources)
        unmet = manifest.list_unmet_needs(
            *(DEAL_REQUIREMENTS if strategy.offers == "deals" else ()),
            *(["impressions"] if strategy.learns_from == "impressions" else ()),
            *strategy.list_needs(),
        )
        if unmet or not usable_sources:
            left_out[name] = " and ".join(unmet) or "one of its sources"
            continue
        filters = default_filters if strategy.filters is None else strategy.filters
        resolved = {"sources": usable_sources, "filters": filters}
        strategies[name] = strategy.model_copy(update=resolved)
    if DEFAULT not in strategies:
        raise TravelError(f"{FILE_NAME}: strategies.default has no source that this data supports.")
    return strategies


def _select_sources(strategy: Strategy, sources: dict[str, SourceConfig]) -> tuple[str, ...]:
    if strategy.sources is not None:
        return tuple(name for name in dict.fromkeys(strategy.sources) if name in sources)
    names = [
        name
        for name, source in sources.items()
        if source.in_default and source.offers == strategy.offers
    ]
    if strategy.learns_from == "impressions":
        # These cannot score an item that the catalogue lacks. The session features can.
        names = [name for name in names if not isinstance(sources[name], OwnHistoryConfig)]
    return tuple(names)


def _validate_strategy(
    name: str,
    strategy: Strategy,
    source_names: list[str],
    sources: dict[str, SourceConfig],
    plugins: Plugins,
) -> None:
    """`source_names` are all that exist, and `sources` those that the data supports."""
    key = f"{FILE_NAME}: strategies.{name}"
    for source in (*(strategy.sources or ()), *strategy.slots):
        if source not in source_names:
            raise TravelError(
                f"{key}: no source is {source!r}. {format_suggestion(source, source_names)}"
            )
        if source in sources and sources[source].offers != strategy.offers:
            raise TravelError(f"{key} offers {strategy.offers}, but {source} does not.")
    if strategy.ranker:
        LEARNERS.get(strategy.ranker.learner, plugins)
    for feature in strategy.ranker.without if strategy.ranker else ():
        patterns = [*_list_feature_patterns(plugins), *source_names]
        if not any(fnmatchcase(feature, pattern) for pattern in patterns):
            hint = format_suggestion(feature, patterns)
            raise TravelError(f"{key}.ranker.without: no feature is {feature!r}. {hint}")
    if strategy.offers == "deals" and strategy.learns_from == "impressions":
        raise TravelError(f"{key}: impressions show places, so deals cannot learn from them.")
    if name == DEFAULT and (strategy.offers, strategy.learns_from) != ("places", "replay"):
        raise TravelError(f"{key} offers places and learns from replay. Name another.")


def _list_feature_patterns(plugins: Plugins) -> list[str]:
    notes = [
        *(group.notes for group in GROUPS.values()),
        *(source.feature_notes for source, _ in get_source_kinds(plugins).values()),
    ]
    return [
        *GROUPS,
        *FEATURES.get_all(plugins),
        *(pattern for group_notes in notes for pattern in group_notes),
    ]
