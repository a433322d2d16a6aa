"""A release's lists, tags and vectors as tables. Each is a stream of chunks, to bound memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.clock import to_datetime, to_time
from travel_dagster.dataset.schema import SESSION_VISITOR_PREFIX
from travel_dagster.dataset.stays import STAY_FIELDS, parse_stays
from travel_dagster.engine.chunks import SINGLE_SHARD, Shard
from travel_dagster.engine.past_requests import RequestCap, build_replayed_requests
from travel_dagster.engine.scenarios import DEFAULT_SCENARIO
from travel_dagster.errors import TravelError, format_suggestion
from travel_dagster.lists import compute_row_indices, take
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.project.stored import AssetLoader
from travel_dagster.recall.als import ALS
from travel_dagster.recall.similar_listings import SimilarListings
from travel_dagster.recall.topics import Topics
from travel_dagster.release.recommend import recommend

KINDS = ("users", "cities", "segments", "similar", "tags", "vectors")
DIVISIBLE = ("users", "cities", "similar")
"""The kinds that can be written one `share` at a time."""
CHUNK_ROWS = 200_000
VOTERS_PER_LIST, MAX_VOTERS = 100, 20_000
"""How many of its latest requests represent a segment in one city, and how many are sampled."""
ARM_COLUMNS = ("experiment", "strategy")

Chunks = Iterator[pl.DataFrame]


@dataclass(frozen=True)
class Export:
    project: ProjectFolder
    release: Release
    k: int = 10
    strategy: str | None = None
    scenario: str | None = None
    city: str | None = None
    at: datetime | None = None
    """The time of the requests. By default lists suit any hour, and hold what is on sale now."""
    source: str | None = None
    share: Shard = SINGLE_SHARD
    check_in: date | str | None = None
    check_out: date | str | None = None
    guests: int | None = None
    min_price: float | None = None
    max_price: float | None = None

    def generate_chunks(self, kind: str) -> Chunks:
        """Return the chunks of the export `kind`. All shares together have at least one."""
        if kind not in KINDS:
            raise TravelError(
                f"There is no export {kind!r}. {format_suggestion(kind, list(KINDS))}"
            )
        if self.k < 1:
            raise TravelError(f"k must be at least 1, not {self.k}.")
        cities = self._catalogue.vocabularies["city"]
        if self.city is not None and self._city_code < 0:
            hint = format_suggestion(self.city, cities.values)
            raise TravelError(f"The release knows no city {self.city!r}. {hint}")
        has_stay = parse_stays(
            {"time": [0]} | {name: [value] for name, value in self._stay.items()}
        )
        if has_stay and kind in ("tags", "vectors"):
            raise TravelError(f"The export {kind} has no lists, so it takes no {min(self._stay)}.")
        return getattr(self, f"_export_{kind}")()

    def _export_users(self) -> Chunks:
        users = self._catalogue.vocabularies["user"].table["value"]
        cities = self._catalogue.vocabularies["city"].decode(self._find_user_cities(len(users)))
        requests = pl.DataFrame({"user_id": users, "city": cities})
        # An erased user's id is null, and an anonymous visitor cannot be addressed.
        is_user = ~pl.col("user_id").str.starts_with(SESSION_VISITOR_PREFIX).fill_null(True)
        return self._recommend(requests.filter(is_user).sort("user_id"))

    def _find_user_cities(self, user_count: int) -> np.ndarray:
        """Return each user's home city or, if that has no items, the city of their latest item."""
        if self.city is not None:
            return np.full(user_count, self._city_code)
        catalogue, log = self._catalogue, self._serving_release.engine()[1]
        homes, _ = catalogue.get_home_and_age(
            np.arange(user_count), np.full(user_count, self._time)
        )
        event_cities = take(catalogue.city, log.columns["item"], -1)
        newest_first = np.flatnonzero((event_cities >= 0) & (log.columns["time"] < self._time))[
            ::-1
        ]
        users, first_indexes = np.unique(
            compute_row_indices(log.offsets)[newest_first], return_index=True
        )
        latest_cities = np.full(user_count, -1)
        latest_cities[users] = event_cities[newest_first[first_indexes]]
        return np.where((homes >= 0) & np.isin(homes, catalogue.city), homes, latest_cities)

    def _export_cities(self) -> Chunks:
        """Recommend to an unknown user in each city. Without cities there is one list."""
        codes = (
            np.unique(self._catalogue.city) if self.city is None else np.array([self._city_code])
        )
        cities = self._catalogue.vocabularies["city"].decode(codes).drop_nulls().sort().to_list()
        return self._recommend(pl.DataFrame({"city": cities or [None]}, {"city": pl.String}))

    def _export_segments(self) -> Chunks:
        """Repeat a segment's latest requests in a city; each votes 1 / log2(1 + rank) an item."""
        voters, members = self._sample_voters()
        lists = pl.concat(self._recommend(voters, ["voter"]))
        arm_columns = [name for name in ARM_COLUMNS if name in lists]
        if arm_columns:
            members = members.join(lists.select("voter", *arm_columns).unique(), on="voter")
        keys = ["segment", "city", *arm_columns]
        members = members.with_columns(voters=pl.len().over(keys))
        votes = members.join(lists.select("voter", "item_id", "rank"), on="voter")
        weight = 1 / (1 + pl.col("rank")).log(2) / pl.col("voters")
        # Summed in a fixed order, so that the scores are reproducible to the bit.
        scores = votes.group_by(*keys, "item_id", "voters").agg(
            score=weight.sort().cum_sum().last()
        )
        ranked = scores.sort(*keys, -pl.col("score"), "item_id")
        ranked = ranked.with_columns(rank=pl.int_range(1, pl.len() + 1).over(keys))
        columns = ("segment", "city", "item_id", "rank", "score", "voters", *arm_columns)
        yield ranked.filter(pl.col("rank") <= self.k).select(columns)

    def _export_similar(self) -> Chunks:
        requests = self._items.select("item_id").sort("item_id")
        return self._recommend(requests, ["item_id"], "similar_items", "similar_item_id")

    def _export_tags(self) -> Chunks:
        sources = self.release.engine()[0].knowledge.sources
        source_tags = {name: source.tags() for name, source in sources.items()}
        tagged = {name: tags for name, tags in source_tags.items() if tags}
        tag_names, masks = tagged[self._choose_source(list(tagged), "tags")]
        bits = np.arange(len(tag_names), dtype=np.uint64)
        items, tags = np.nonzero(masks[:, None] >> bits & np.uint64(1))
        table = pl.DataFrame(
            {
                "item_id": self._catalogue.ids.decode(items),
                "tag": pl.Series(tag_names, dtype=pl.String)[tags],
            }
        )
        yield table.join(self._items, on="item_id", how="semi").sort("item_id", "tag")

    def _export_vectors(self) -> Chunks:
        """Items without a vector are left out."""
        sources = self.release.engine()[0].knowledge.sources
        source_names = [
            name
            for source_class in (SimilarListings, ALS, Topics)
            for name, source in sources.items()
            if isinstance(source, source_class)
        ]
        source = sources[self._choose_source(source_names, "similar_listings")]
        if isinstance(source, SimilarListings):
            vectors = source.vectors(self._catalogue)
        else:
            vectors = source.model["vectors" if isinstance(source, ALS) else "shares"]
        items = np.flatnonzero(vectors.any(axis=1))
        columns = {f"v{index}": column for index, column in enumerate(vectors[items].T)}
        table = pl.DataFrame({"item_id": self._catalogue.ids.decode(items), **columns})
        yield table.join(self._items, on="item_id", how="semi").sort("item_id")

    def _recommend(
        self,
        requests: pl.DataFrame,
        key_columns: list[str] | None = None,
        default_scenario: str = DEFAULT_SCENARIO,
        item_column: str = "item_id",
    ) -> Chunks:
        """Yield the lists for `requests`, after each request's `key_columns` (default: all)."""
        release, config = self._serving_release, self.project.config
        scenario = self.scenario or default_scenario
        timestamp = to_datetime(self._time, self._catalogue.timezone)
        chunk_size = max(1, CHUNK_ROWS // self.k)
        has_ab_test = self._has_ab_test(scenario)
        for start in self.share.select_chunks(range(0, max(requests.height, 1), chunk_size)):
            chunk = requests.slice(start, chunk_size)
            full_requests = chunk.with_columns(
                request_id=pl.int_range(start, start + pl.len()).cast(str),
                timestamp=timestamp,
                scenario=pl.lit(scenario),
                **{name: pl.lit(value) for name, value in self._stay.items()},
            )
            lists = recommend(
                release,
                full_requests,
                strategy=self.strategy,
                k=self.k,
                config=config,
                with_routes=has_ab_test,
            )
            rows = lists["request_id"].cast(pl.Int64) - start
            keys = chunk.select(key_columns or chunk.columns)[rows]
            yield keys.hstack(lists.drop("request_id").rename({"item_id": item_column}))

    def _has_ab_test(self, scenario_name: str) -> bool:
        scenario = self.project.config.scenarios.get(scenario_name)
        if scenario is None or self.strategy:
            return False
        return any(len(weights) > 1 for weights in (scenario.strategy, *scenario.segments.values()))

    def _sample_voters(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return past requests to repeat, and a row for each segment that each of them is in."""
        config, dataset = self.project.config, AssetLoader(self.project)("dataset")
        start, cap = self.project.plan.periods[0].start, RequestCap(MAX_VOTERS, config.seed)
        batch = build_replayed_requests(dataset, start, cap, config.rules.repeats).build_batch(
            slice(None)
        )
        vocabularies = dataset.vocabularies
        context = {
            name: vocabularies[f"context.{name}"].decode(values)
            if f"context.{name}" in vocabularies
            else values
            for name, values in batch.context.items()
        }
        # A user who was new then has a history by now, so their request is repeated anonymously.
        users = np.where(np.diff(batch.history.offsets) > 0, batch.user, -1)
        voters = pl.DataFrame({**context, "voter": np.arange(len(batch))}).with_columns(
            user_id=vocabularies["user"].decode(users),
            home_city=vocabularies["city"].decode(batch.home),
            city=vocabularies["city"].decode(batch.city),
            age=batch.age,
        )
        is_in_city = self.city is None or batch.city == vocabularies["city"].encode([self.city])[0]
        members = pl.concat(
            voters.filter(segment.match_requests(batch) & is_in_city).select(
                "voter", "city", segment=pl.lit(name)
            )
            for name, segment in config.all_segments.items()
        )
        members = members.group_by("segment", "city").tail(VOTERS_PER_LIST)
        return voters.join(members, on="voter", how="semi"), members

    def _choose_source(self, source_names: list[str], default_name: str) -> str:
        if not source_names:
            requirement = self.project.plan.left_out.get(default_name)
            fix = f"Enable [sources.{default_name}] and run the project."
            fix = f"It takes {requirement}." if requirement else fix
            raise TravelError(f"Release {self.release.name} has no {default_name}. {fix}")
        if self.source and self.source not in source_names:
            hint = format_suggestion(self.source, source_names)
            raise TravelError(f"The source {self.source!r} has none to export. {hint}")
        return self.source or source_names[0]

    @cached_property
    def _serving_release(self) -> Release:
        return self.release if self.at else self.release.for_unknown_time()

    @property
    def _stay(self) -> dict[str, Any]:
        """The dates, party and budget of every request, as far as they are set."""
        values = {name: getattr(self, name) for name in STAY_FIELDS}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def _catalogue(self) -> Catalogue:
        return self._serving_release.places.catalogue

    @property
    def _city_code(self) -> int:
        return int(self._catalogue.vocabularies["city"].encode([self.city])[0])

    @property
    def _items(self) -> pl.DataFrame:
        catalogue = self._catalogue
        return catalogue.items.filter(self.city is None or catalogue.city == self._city_code)

    @cached_property
    def _time(self) -> int:
        return to_time(self.at, self._catalogue.timezone) if self.at else self.release.typical_time
