"""The displayed lists of a batch, assembled from one or more of the engine's answers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.engine.answer import Answer
from travel_dagster.engine.scenarios import Part
from travel_dagster.engine.strategy import Strategy
from travel_dagster.engine.trace import Stage, pop_stages, record_stage
from travel_dagster.errors import TravelError
from travel_dagster.lists import Lists, compute_indices_in_rows

MAX_OFFSET = 10_000


def parse_offset(value: float | None) -> int:
    """Return a request's `offset`. It is not in `RANGES`, which applies to every table."""
    if value and not 0 <= value <= MAX_OFFSET:
        raise TravelError(f"offset must be from 0 to {MAX_OFFSET:,}, not {value:g}.")
    return int(value or 0)


@dataclass(frozen=True)
class Step:
    """One part of a scenario, with its strategy and its answer."""

    part: Part
    strategy: Strategy
    answer: Answer
    offered_ids: list[str] | None = None
    """Each entry's item id if the caller supplied the candidates, which the catalogue may lack."""
    stages: tuple[Stage, ...] = field(default_factory=pop_stages)
    """Under `trace_stages`, those that produced `answer`."""
    is_eligible: np.ndarray | None = None
    """For each entry of `answer`, whether it meets the conditions of `part`. None if all do."""

    @property
    def item_ids(self) -> list[str]:
        ids = self.answer.candidates.pairs.batch.catalogue.ids
        return self.offered_ids or [ids.values[item] for item in self.answer.lists.items.tolist()]

    @property
    def id_column(self) -> pl.Series:
        """`item_ids` as a Series, which is faster for a batch and slower for one request."""
        ids = self.answer.candidates.pairs.batch.catalogue.ids
        return (
            pl.Series(self.offered_ids)
            if self.offered_ids
            else ids.table["value"][self.answer.lists.items]
        )


class Entry(NamedTuple):
    item_id: str
    score: float
    sources: list[str]
    step: Step
    origin: int
    """As in `Answer.origins`."""


@dataclass(frozen=True, eq=False)
class Page:
    steps: tuple[Step, ...]
    lists: Lists
    """The `items` are indices into the concatenated entries of the answers of `steps`."""
    offset: int = 0
    """The number of entries that were left out at the head of each list."""

    @classmethod
    def from_step(cls, step: Step) -> "Page":
        step_lists = step.answer.lists
        indices = np.arange(len(step_lists.items), dtype=np.int32)
        return cls((step,), Lists(step_lists.offsets, indices, step_lists.scores))

    def append_step(self, step: Step, is_eligible: np.ndarray, k: int) -> "Page":
        """Fill each list up to `k` with the entries of `step` for which `is_eligible` is true.

        Items that a list already has are skipped, and new scores are capped at its last score.
        """
        steps, step_lists = (*self.steps, replace(step, is_eligible=is_eligible)), step.answer.lists
        items = np.concatenate([part.answer.lists.items for part in steps])
        new_entries = (step_lists.offsets, step_lists.scores, is_eligible)
        return Page(steps, Lists(*_append_entries(*self.lists.arrays, items, *new_entries, k)))

    def skip_entries(self, offset: int) -> "Page":
        """Return the page without the first `offset` entries of each list."""
        if not offset:
            return self
        is_kept = compute_indices_in_rows(self.lists.offsets) >= offset
        page = replace(self, lists=self.lists.filter_entries(is_kept), offset=offset)
        record_stage("offset", self.item_codes, page.item_codes)
        return page

    @property
    def item_codes(self) -> np.ndarray:
        """The item of each entry of `lists`."""
        step_items = [step.answer.lists.items for step in self.steps]
        return np.concatenate([np.zeros(0, np.int32), *step_items])[self.lists.items]

    def list_entries(self, request: int) -> list[Entry]:
        """Return the list of the request at index `request`."""
        ids, sources, origins = self._entry_attributes
        return [
            Entry(ids[index], score, sources[index].split("|"), *origins[index])
            for index, score in self.lists.row(request).items()
        ]

    def to_frame(self, rows: np.ndarray) -> pl.DataFrame:
        """Return item_id, rank, score, sources and `row`, which is `rows[request]`, per entry."""
        lists = self.lists
        ids = pl.concat([pl.Series(dtype=pl.String), *(step.id_column for step in self.steps)])
        sources = pl.Series([self._sources]).str.split("\n")[0]
        columns = {
            "item_id": ids[lists.items],
            "rank": compute_indices_in_rows(lists.offsets) + self.offset + 1,
            "score": lists.scores,
        }
        return pl.DataFrame({**columns, "sources": sources[lists.items], "row": rows[lists.rows]})

    @property
    def _sources(self) -> str:
        return "".join(step.answer.format_sources() for step in self.steps)

    @cached_property
    def _entry_attributes(self) -> tuple[list[str], list[str], list[tuple[Step, int]]]:
        return (
            [item_id for step in self.steps for item_id in step.item_ids],
            self._sources.split("\n"),
            [(step, origin) for step in self.steps for origin in step.answer.origins.tolist()],
        )


@njit(cache=True, nogil=True)
def _append_entries(
    offsets: np.ndarray,
    indices: np.ndarray,
    scores: np.ndarray,
    items: np.ndarray,
    new_offsets: np.ndarray,
    new_scores: np.ndarray,
    is_eligible: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the merged lists. `indices` refer to `items`, which ends with the new entries."""
    merged_offsets, count, first_new = np.zeros_like(offsets), 0, len(items) - len(new_scores)
    merged_indices, merged_scores = np.empty(len(items), np.int32), np.empty(len(items), np.float32)
    last_row_by_item = np.zeros(items.max() + 1 if len(items) else 0, np.int32)
    for row in range(len(offsets) - 1):
        max_score = np.float32(np.inf)
        for entry in range(offsets[row], offsets[row + 1]):
            merged_indices[count], merged_scores[count] = indices[entry], scores[entry]
            max_score = scores[entry]
            count += 1
            last_row_by_item[items[indices[entry]]] = row + 1
        for new_entry in range(new_offsets[row], new_offsets[row + 1]):
            is_duplicate = last_row_by_item[items[first_new + new_entry]] == row + 1
            if is_eligible[new_entry] and count - merged_offsets[row] < k and not is_duplicate:
                merged_indices[count] = first_new + new_entry
                merged_scores[count] = min(new_scores[new_entry], max_score)
                count += 1
        merged_offsets[row + 1] = count
    return merged_offsets, merged_indices[:count], merged_scores[:count]
