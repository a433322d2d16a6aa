"""The items over which AUC is computed: the same for every strategy, and independent of labels."""

from dataclasses import dataclass

import numpy as np

from travel_dagster.dataset.batch import Batch
from travel_dagster.lists import Lists


@dataclass(frozen=True)
class ItemSets:
    """For each request of `batch`, the items that it could be offered.

    They are its logged list, or else all items of the browsed city that exist at its time, without
    its anchor and, unless `repeats` are allowed, its user's earlier targets.
    """

    batch: Batch
    has_kind: np.ndarray
    """For each item of the catalogue, whether it is of a kind that the track offers."""
    repeats: bool

    def contains(self, lists: Lists) -> np.ndarray:
        """Return a mask of the entries of `lists`, which must hold no anchor or barred repeat."""
        if self.batch.offered is not None:
            return np.ones(len(lists.items), bool)
        catalogue, items = self.batch.catalogue, lists.items
        times, cities = self.batch.time[lists.rows], self.batch.required_city[lists.rows]
        exists = (catalogue.exists_from[items] <= times) & (times <= catalogue.exists_until[items])
        return exists & self.has_kind[items] & ((cities < 0) | (catalogue.city[items] == cities))

    def count_items(self) -> np.ndarray:
        batch, catalogue = self.batch, self.batch.catalogue
        if batch.offered is not None:
            return np.diff(batch.offered.offsets)
        counts = np.zeros(len(batch), np.int64)
        for city in np.unique(batch.required_city):
            rows = batch.required_city == city
            items = self.has_kind & ((catalogue.city == city) | (city < 0))
            opened = np.sort(catalogue.exists_from[items]).searchsorted(batch.time[rows], "right")
            closed = np.sort(catalogue.exists_until[items]).searchsorted(batch.time[rows], "left")
            counts[rows] = opened - closed
        barred = self._list_barred_items()
        return counts - np.bincount(barred.rows[self.contains(barred)], minlength=len(batch))

    def _list_barred_items(self) -> Lists:
        batch = self.batch
        owned = Lists.empty(len(batch)) if self.repeats else batch.purchased
        anchored_rows = np.flatnonzero(batch.anchor >= 0)
        rows = np.append(owned.rows, anchored_rows)
        items = np.append(owned.items, batch.anchor[anchored_rows])
        return Lists.from_entries(rows, items, np.ones(len(rows)), len(batch))
