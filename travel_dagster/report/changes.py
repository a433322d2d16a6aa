"""What changed since the previous release: its metrics, its data, its settings and its lists."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from travel_dagster.dataset.clock import SECOND, to_datetime
from travel_dagster.errors import TravelError
from travel_dagster.evaluation.tracks import REPLAYED
from travel_dagster.evaluation.verdicts import Difference, Scores
from travel_dagster.experiments.history import list_changes
from travel_dagster.experiments.results import Result, list_results
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.release.log import ReleaseLog
from travel_dagster.report.routing import TRACK_SCENARIOS, Routing, read_published_routing
from travel_dagster.report.tracks import TrackReport

MAX_COMPARED_LISTS = 200


@dataclass(frozen=True)
class ListMovement:
    """How the two releases' lists for the same requests differ. Shares are means over requests."""

    request_count: int
    kept_share: float
    """Of the items in the previous list."""
    same_first_share: float
    identical_share: float


@dataclass
class ReleaseChanges:
    """Each pair of values holds the previous release's, then the measured one's."""

    previous: str
    previous_routing: Routing
    problem: str = ""
    """Why the previous release could not be loaded, if so."""
    data: dict[str, tuple[object, object]] = field(default_factory=dict)
    settings: list[str] = field(default_factory=list)
    has_new_code: bool = False
    metrics: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Each on the requests of its own backtest."""
    paired: dict[str, Difference] = field(default_factory=dict)
    """NDCG on the requests that both backtests have, for "all" and for each segment."""
    lists: ListMovement | None = None


def compare_with_previous(
    project: ProjectFolder, name: str, main: TrackReport, replayed: TrackReport | None
) -> ReleaseChanges | None:
    """Compare the release `name` with the one that it replaced or would replace, if there is one.

    Metrics are those of the track of `main`. Lists are compared on requests of `replayed`.
    """
    log = ReleaseLog(project)
    previous_name = log.find_previous() if log.live == name else log.live
    description = previous_name and log.read_description(previous_name)
    if not (previous_name and description):
        return None
    routing = read_published_routing(TRACK_SCENARIOS[main.track.name], description)
    changes = ReleaseChanges(previous_name, routing)
    try:
        previous, current = (
            Release(project.releases / each, project.config.rules) for each in (previous_name, name)
        )
        old_data, new_data = _describe_data(previous), _describe_data(current)
        changes.data = {key: (old_data.get(key), value) for key, value in new_data.items()}
        results = list_results(project)
        old_result, new_result = _find_result(results, previous), _find_result(results, current)
        if old_result and new_result:
            changes.settings = _list_setting_changes(old_result, new_result)
            changes.has_new_code = old_result.facts["code"] != new_result.facts["code"]
            _add_metrics(changes, main, old_result, new_result)
        if replayed:
            changes.lists = _measure_list_movement(previous, current, replayed)
    except TravelError as error:
        changes.problem = str(error).replace(str(project.path), "PROJECT")
    return changes


def _describe_data(release: Release) -> dict[str, object]:
    dataset, description = release.places, release.description
    data: dict[str, object] = {
        "last event": to_datetime(description["last_event"], dataset.timezone).date(),
        "users": len(dataset.vocabularies["user"]),
        "items": dataset.items.height,
    }
    if "data" in description:  # A release of format 1 has no counts.
        data["events"] = sum(description["data"]["events"]["counts"])
    return data


def _find_result(results: list[Result], release: Release) -> Result | None:
    """Return the newest of `results` with the last day, strategies and NDCG of `release`."""
    description = release.description

    def is_match(result: Result) -> bool:
        measured = result.facts["tracks"].get(REPLAYED.name, {}).get("strategies", {})
        ndcg = measured.get(description["serves"], {}).get("ndcg", 0)
        return (
            release.name.startswith(result.facts["last_day"])
            and result.facts["resolved"]["strategies"] == description["strategies"]
            and math.isclose(ndcg, description.get("ndcg") or 0)
        )

    return next(filter(is_match, reversed(results)), None)


def _list_setting_changes(old: Result, new: Result) -> list[str]:
    """A report is shared, so it omits the values under `tables`, which hold addresses and ids."""
    return [
        change.partition(" = ")[0] if change.startswith("tables.") else change
        for change in list_changes(old, new)
        if change not in ("new data", "new code")
    ]


def _add_metrics(changes: ReleaseChanges, main: TrackReport, old: Result, new: Result) -> None:
    track, routing = main.track.name, changes.previous_routing
    is_measured = all(track in old.list_tracks(strategy) for strategy in routing.strategies)
    if not (is_measured and main.is_served_measured and old.facts["k"] == main.k):
        return
    old_requests, old_results = (old.read_table(track, table) for table in ("requests", "results"))
    values = {
        metric: (
            routing.compute_values(old_requests, old_results, metric),
            main.compute_served_values(metric),
        )
        for metric in main.metrics
        if metric in old_results and old_results[metric].count()
    }
    changes.metrics = {key: tuple(map(np.nanmean, pair)) for key, pair in values.items()}

    old_hashes, new_hashes = (result.facts["tracks"][track]["periods"] for result in (old, new))
    shared_periods = [period for period, _ in old_hashes.items() & new_hashes.items()]
    if not shared_periods:
        return
    old_mask, new_mask = (
        requests["period"].is_in(shared_periods).to_numpy()
        for requests in (old_requests, main.backtests.requests)
    )
    old_ndcg, new_ndcg = values["ndcg"]
    pair = ("this release", "the previous one")
    scores = Scores(
        list(pair),
        np.column_stack([new_ndcg[new_mask], old_ndcg[old_mask]]),
        main.backtests.requests["traveller"].filter(new_mask),
    )
    masks = {name: mask[new_mask] for name, mask in main.backtests.segments.items()}
    for name, mask in masks.items():
        if mask.any():
            comparisons = 1 if name == "all" else len(masks) - 1
            changes.paired[name] = scores.select_requests(mask).compare_pairs([pair], comparisons)[
                0
            ]


def _measure_list_movement(
    previous: Release, current: Release, replayed: TrackReport
) -> ListMovement | None:
    """Repeat the backtest's latest requests just after the last event that either release has."""
    requests = replayed.backtests.requests.unique("traveller", keep="last", maintain_order=True)
    time = max(release.description["last_event"] for release in (previous, current)) + SECOND
    requests = requests.tail(MAX_COMPARED_LISTS).with_columns(time=time)
    old_routing = read_published_routing(TRACK_SCENARIOS[REPLAYED.name], previous.description)
    old_lists = _compute_lists(previous, old_routing, requests, replayed.k)
    new_lists = _compute_lists(current, replayed.routing, requests, replayed.k)
    comparisons = [
        (len(set(old) & set(new)) / len(old), old[:1] == new[:1], old == new)
        for old, new in zip(old_lists, new_lists, strict=True)
        if old
    ]
    if not comparisons:
        return None
    return ListMovement(len(comparisons), *np.mean(comparisons, axis=0).tolist())


def _compute_lists(
    release: Release, routing: Routing, requests: pl.DataFrame, k: int
) -> list[list[str]]:
    """Return the item ids with which `release` answers each of `requests`."""
    strategies = pl.Series(routing.choose_strategies(requests))
    item_lists: list[list[str]] = [[] for _ in range(requests.height)]
    for strategy in strategies.unique():
        rows = np.flatnonzero(strategies == strategy)
        columns = requests[rows].select("time", "user_id", "city", "home_city")
        answer = release.answer(strategy, k, columns.to_dict(as_series=False))
        item_ids = answer.candidates.pairs.batch.catalogue.ids.decode(answer.lists.items)
        for row, item_id in zip(rows[answer.lists.rows], item_ids, strict=True):
            item_lists[row].append(item_id)
    return item_lists
