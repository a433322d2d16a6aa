"""`@source`: a user's function from events to scored items as a recall source."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import polars as pl
from pydantic import create_model

from travel_dagster.core.checks import Check
from travel_dagster.core.registry import Plugin
from travel_dagster.core.summary import Chart, Summary
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.catalogue import Catalogue
from travel_dagster.dataset.dataset import Dataset
from travel_dagster.dataset.frames import build_event_frame, build_item_frame
from travel_dagster.lists import Lists
from travel_dagster.recall.base import SOURCES, Source, SourceConfig, SourceKind
from travel_dagster.store.artifact import Artifact

KEY_VOCABULARIES = {"user_id": "user", "city": "city", "home_city": "city", "after_item_id": "item"}
"""The columns by which a function can key its lists."""
SEED_DECAY = 0.5
EMPTY_RESULT = pl.DataFrame(schema={"item_id": pl.String, "score": pl.Float32})


def source(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    reason: str = Source.reason,
    **settings: Any,
) -> Any:
    """Register `function` as a recall source. Use it with or without arguments.

    Args:
        function: Takes a Polars frame of the events up to the end of a period. It returns a frame
            of `item_id`, `score` and at most one of `user_id`, `city`, `home_city` and
            `after_item_id`. Parameters named `items` and `seed` receive the catalogue and the
            project's seed. Each other parameter with a default is a setting of `[sources.NAME]`.
        name: By default the function's.
        reason: The explanation that a traveller sees for an item from this source.
        **settings: Defaults for the settings of every source, such as `size` or `in_default`.
    """
    if function is None:
        return partial(source, name=name, reason=reason, **settings)
    register_function(function, name or function.__name__, reason, **settings)
    return function


def register_function(
    function: Callable[..., Any], name: str, reason: str = Source.reason, **settings: Any
) -> Plugin[SourceKind]:
    _, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        each.name: (_get_setting_type(each.default), each.default)
        for each in parameters
        if each.default is not each.empty and each.name not in ("items", "seed")
    }
    config_class = create_model(f"{name}_config", __base__=SourceConfig, **fields)
    docstring = inspect.getdoc(function) or f"A row is an item that the plugin {name} scored."
    attributes = {"__doc__": docstring, "function": staticmethod(function), "reason": reason}
    source_class: Any = type(name, (FunctionSource,), attributes | {"__module__": __name__})
    kind = SourceKind(source_class, config_class, {name: settings})
    source_class.plugin = SOURCES.add(name, kind, function)
    return source_class.plugin


def _get_setting_type(default: Any) -> Any:
    return type(default) if isinstance(default, bool | int | float | str) else Any


class FunctionSource(Source[SourceConfig]):
    """The scores that `function` returned. They are a table, so that `erase` finds its users."""

    function: ClassVar[Callable[..., Any]]
    plugin: ClassVar[Plugin[SourceKind]]

    @classmethod
    def fit(cls, config: SourceConfig, data: Dataset, seed: int, **upstream: Artifact) -> Artifact:
        events = build_event_frame(data)
        # Many libraries cannot fit on an empty table.
        result = cls._call_function(config, data, events, seed) if events.height else EMPTY_RESULT
        table = cls._validate_result(result)
        key = next((name for name in KEY_VOCABULARIES if name in table.columns), None)
        vocabulary = data.vocabularies[KEY_VOCABULARIES.get(key or "", "item")]
        entries = table.select(
            row=vocabulary.encode_column(key) if key else pl.lit(0, pl.Int32),
            item=data.catalogue.ids.encode_column("item_id"),
            score="score",
        ).filter(pl.col("score").is_finite(), pl.col("score") > 0)
        known = entries.filter(pl.col("row") >= 0, pl.col("item") >= 0)
        if entries.height and known.is_empty():
            ids = table.select(pl.exclude("score")).row(0, named=True)
            raise cls.plugin.build_error(f"returned only ids that the data lacks, such as {ids}.")
        rows, items, scores = (column.to_numpy() for column in known)
        lists = Lists.from_entries(rows, items, scores, len(vocabulary) if key else 1)
        keys = {key: vocabulary.decode(lists.rows)} if key else {}
        columns = {"row": lists.rows, "item": lists.items, "score": lists.scores}
        return {"key": key, "table": pl.DataFrame(keys | columns)}

    @classmethod
    def _call_function(
        cls, config: SourceConfig, data: Dataset, events: pl.DataFrame, seed: int
    ) -> Any:
        available = dict(config) | {"items": build_item_frame(data.catalogue), "seed": seed}
        _, *names = inspect.signature(cls.function).parameters
        arguments = {name: available[name] for name in names if name in available}
        with cls.plugin.report_errors():
            result = cls.function(events, **arguments)
            return result.collect() if isinstance(result, pl.LazyFrame) else result

    @classmethod
    def _validate_result(cls, result: Any) -> pl.DataFrame:
        """Return `result` as a frame with its key and `item_id` as text, and a float `score`."""
        expected = (
            "A source's function returns item_id, score and at most one of "
            f"{', '.join(KEY_VOCABULARIES)}."
        )
        try:
            table = pl.DataFrame(result)
        except TypeError:
            raise cls.plugin.build_error(f"returned {type(result).__name__}. {expected}") from None
        keys = [name for name in KEY_VOCABULARIES if name in table.columns]
        if len(keys) > 1 or not {"item_id", "score"} <= set(table.columns):
            columns = ", ".join(table.columns) or "nothing"
            raise cls.plugin.build_error(f"returned {columns}. {expected}")
        scores = cls.plugin.to_numbers(table["score"], table).astype(np.float32)
        if (scores < 0).any():
            raise cls.plugin.build_error(
                "returned negative scores. Shift them, or drop those rows."
            )
        return table.select(pl.col(*keys, "item_id").cast(pl.String), score=scores)

    @cached_property
    def lists(self) -> Lists:
        rows, items, scores = (
            each.to_numpy() for each in self.model["table"]["row", "item", "score"]
        )
        return Lists.from_sorted_entries(rows, items, scores, 1)

    def recall(self, batch: Batch) -> Lists:
        key = self.model["key"]
        if key == "after_item_id":
            return batch.seeds(SEED_DECAY) @ self.lists
        rows = {"user_id": batch.user, "city": batch.city, "home_city": batch.home}
        return self.lists.select_rows(rows.get(key, np.zeros(len(batch), np.int32)))

    def summary(self, catalogue: Catalogue) -> Summary:
        entries = self.model["table"].sort("row", -pl.col("score"), "item")
        items = catalogue.describe_items(entries["item"].to_numpy())
        table = items.with_columns(entries.drop("row", "item"))
        totals = table.group_by("item_id").agg(pl.sum("score")).sort(-pl.col("score"), "item_id")
        chart = Chart("bars", "Highest total scores", totals.head(10), "item_id", "score")
        return Summary(table, {"lists": entries["row"].n_unique(), "items": totals.height}, chart)

    def check(self, catalogue: Catalogue) -> Check:
        row_count = self.model["table"].height
        message = f"The function returned {row_count:,} known items with a score above 0."
        return Check("usable", row_count > 0, message)
