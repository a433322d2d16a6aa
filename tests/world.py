"""Small datasets and batches for tests, built without files."""

from datetime import datetime, timedelta
from functools import cache

import polars as pl
import polars.selectors as cs

from travel_dagster.dataset.clock import to_time
from travel_dagster.dataset.encoding import encode
from travel_dagster.dataset.requests import make_batch
from travel_dagster.dataset.schema import STAY_COLUMNS, Tables
from travel_dagster.engine.engine import Engine
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.rank.features import FittedModels
from travel_dagster.rank.statistics import fit_statistics
from travel_dagster.recall.base import get_registered_sources, get_source_kinds
from travel_dagster.simulator import simulate

ZONE = "Asia/Shanghai"
START = datetime(2025, 3, 3)  # a Monday


def get_datetime(days):
    return START + timedelta(days=days)


def get_time(days):
    return to_time(get_datetime(days), ZONE)


def localize_table(table):
    nights = [*STAY_COLUMNS, "date"] if "item_id" in table else []
    dates = cs.date() - cs.by_name(*nights, require_all=False)
    return table.with_columns(dates.cast(pl.Datetime("us"))).with_columns(
        cs.datetime().dt.cast_time_unit("us").dt.replace_time_zone(ZONE),
        cs.integer().cast(pl.Float64),
    )


def build_event_row(user_id, item_id, days, event_type="purchase", columns=None):
    row = {"user_id": user_id, "item_id": item_id, "timestamp": get_datetime(days)}
    return {**row, "event_type": event_type, **(columns or {})}


def build_tables(events, items=None, users=None, **other_tables):
    """Return `Tables` from `events`, tuples for `build_event_row`, and dicts of columns."""
    rows = [build_event_row(*event) for event in events]
    event_table = localize_table(pl.DataFrame(rows, infer_schema_length=None))
    tables = {name: localize_table(pl.DataFrame(columns)) for name, columns in other_tables.items()}
    for name, key, columns in (("items", "item_id", items), ("users", "user_id", users)):
        tables[name] = (
            localize_table(pl.DataFrame(columns))
            if columns
            else event_table.select(key).drop_nulls().unique().sort(key)
        )
    return Tables(event_table, **tables)


def build_dataset(events, items=None, users=None, target="purchase", **other_tables):
    return encode(build_tables(events, items, users, **other_tables), ZONE, target)


@cache
def get_simulated_tables(events=12_000, stays=False):
    tables = simulate(events, stays=stays)
    return Tables(**{name: localize_table(table) for name, table in tables.items()})


@cache
def get_simulated_dataset(events=12_000):
    return encode(get_simulated_tables(events), ZONE, "purchase")


def build_batch(data, *requests, recent=None, offered=None):
    """Return a batch of `requests`, dicts whose `time` defaults to just after the last event."""
    rows = [{"time": data.now + 1, **request} for request in requests]
    columns = {
        name: [row.get(name) for row in rows] for name in {name for row in rows for name in row}
    }
    return make_batch(data.catalogue, data.log, columns, recent, offered)


def fit_source(name, data, upstream=None, **settings):
    kind, default_settings = get_registered_sources()[name]
    source, config_type = get_source_kinds()[kind]
    config = config_type(**{**default_settings, **settings})
    upstream = upstream or {other: fit_source(other, data).model for other in source.upstream}
    return source(config, source.fit(config, data, 0, **upstream))


def compute_scores(source, data, **request):
    """Return one request's scores by external id, best first."""
    scores = source.recall(build_batch(data, request)).row(0)
    return {
        data.catalogue.ids.values[item]: scores[item]
        for item in sorted(scores, key=scores.get, reverse=True)
    }


def build_engine(
    data, sources=("best_sellers",), rules=None, history=None, reranker=None, **strategy
):
    """Return an engine with one strategy, "test", fitted on `history`, by default `data`."""
    history = history or data
    knowledge = FittedModels(
        data.catalogue,
        fit_statistics(history),
        {name: fit_source(name, history) for name in sources},
    )
    strategies = {"test": Strategy(sources=sources, **strategy)}
    return Engine(
        knowledge, Rules(**(rules or {})), strategies, {"test": reranker} if reranker else {}
    )


def recommend_ids(engine, data, k=10, recent=None, offered=None, **request):
    answer = engine.answer(build_batch(data, request, recent=recent, offered=offered), "test", k)
    return data.catalogue.ids.decode(answer.lists.items).to_list()


def get_feature_columns(features):
    return dict(zip(features.groups, features.build_matrix(list(features.groups)).T, strict=True))
