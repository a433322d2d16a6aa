"""The IO manager, which keeps the values of a project's assets in its store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dagster as dg
import polars as pl

from travel_dagster.core.memory import release_free_memory
from travel_dagster.core.threads import map_in_threads
from travel_dagster.dataset.schema import INPUT_TABLES
from travel_dagster.errors import TravelError
from travel_dagster.project.stored import DATASETS, HISTORIES, AssetLoader
from travel_dagster.report.views import summarise_entry
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.store import UNPARTITIONED, Entry

MAX_CACHED_BYTES = 2**20


class PartitionOutput(NamedTuple):
    """The value of one partition, with its fingerprint and check results in `entry`."""

    entry: Entry
    artifact: Artifact
    preview: dict[str, Any] | None


@contextmanager
def convert_errors() -> Iterator[None]:
    """Raise a TravelError, which the user can fix, as a Dagster failure without retries."""
    try:
        yield
    except TravelError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


class StoreIOManager(dg.IOManager):
    """Stores values as Parquet, .npy and JSON files.

    An asset loads as the Polars frame that `travel-dagster show` prints, and several partitions as
    one frame with a `period` column. A dataset or history loads as a `Dataset`. An input with the
    metadata `stored_form` gets the stored tables and arrays instead, in a dict by partition key if
    the asset is partitioned.
    """

    def __init__(self, loader: AssetLoader) -> None:
        self._loader, self._store = loader, loader.project.store
        self._small_models: dict[str, tuple[str, Artifact]] = {}
        """The digest and the value of each entry key."""

    def handle_output(self, context: dg.OutputContext, obj: list[PartitionOutput]) -> None:
        with convert_errors():
            map_in_threads(lambda output: self._store.save(*output), obj)
            for output in obj:
                self._store.make_current(output.entry)
        obj.clear()  # This frees the values: an in-process run references its outputs to the end.
        release_free_memory()

    def load_input(self, context: dg.InputContext) -> Any:
        asset, options = context.asset_key.path[-1], context.definition_metadata or {}
        keys = context.asset_partition_keys if context.has_asset_partitions else None
        with convert_errors():
            if not options.get("stored_form"):
                return self._load_readable(asset, keys, context.dagster_type.typing_type)
            if keys is None:
                return self._load_stored(asset, UNPARTITIONED, options.get("lazy", False))
            return {key: self._load_stored(asset, key) for key in keys}

    def _load_readable(self, asset: str, keys: Any, python_type: Any) -> Any:
        if keys == []:  # Such as the period before the first.
            return pl.LazyFrame() if python_type is pl.LazyFrame else pl.DataFrame()
        entries = {key: self._loader.project.get_entry(asset, key) for key in keys or [None]}
        for entry in entries.values():
            entry.validate_checks()
        if asset in (*DATASETS, *HISTORIES) and python_type not in (pl.DataFrame, pl.LazyFrame):
            return self._loader.load([*entries.values()][-1])
        tables = {key: summarise_entry(self._loader, entry).table for key, entry in entries.items()}
        if len(tables) > 1:
            # A period that is too early for a value has only a note.
            periods = [key for key, entry in entries.items() if entry.inputs]
            tables = {
                key: tables[key].with_columns(period=pl.lit(key)) for key in periods or tables
            }
        table = pl.concat(tables.values(), how="diagonal_relaxed")
        return table.lazy() if python_type is pl.LazyFrame else table

    def _load_stored(self, asset: str, key: str, lazy: bool = False) -> Any:
        label = asset if key == UNPARTITIONED else f"{asset} for {key}"
        entry = self._store.get_current(asset, key)
        if entry is None:
            raise TravelError(f"{label} has not been materialized yet.")
        if entry.inputs and asset not in (*INPUT_TABLES, "categories"):
            self._validate_input_tables()
        stale_input = self._store.find_stale_input(entry)
        if stale_input:
            raise TravelError(
                f"{label} is stale, because {stale_input} has changed. Materialize it first."
            )
        if lazy:
            return self._store.load(entry, lazy=True)
        is_model = asset in self._loader.project.plan.sources or asset.endswith("item_statistics")
        return self._load_model(entry) if is_model else self._loader.load(entry)

    def _load_model(self, entry: Entry) -> Artifact:
        """About ten steps read each model, so small ones stay in memory."""
        digest, model = self._small_models.get(entry.key, ("", {}))
        if digest != entry.digest:
            model = self._loader.load(entry)
            files = self._store.get_path(entry).glob("content/*")
            if sum(path.stat().st_size for path in files) <= MAX_CACHED_BYTES:
                self._small_models[entry.key] = entry.digest, model
        return model

    def _validate_input_tables(self) -> None:
        """A blocking check stops only its own Dagster run. This also stops later ones."""
        for name in filter(self._loader.project.plan.has, INPUT_TABLES):
            entry = self._store.get_current(name)
            if entry:
                entry.validate_checks()
