"""Named subsets of requests, for measuring and for routing."""

import numpy as np

from travel_dagster.core.settings import Settings
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.vocabulary import Vocabulary

Values = tuple[str | float, ...]


class Segment(Settings):
    """A request is in the segment if it meets every condition that is set."""

    local: bool | None = None
    """Browsing their home city, or without one."""
    returning: bool | None = None
    """With an earlier event."""
    city: tuple[str, ...] = ()
    """Browsing one of these."""
    home_city: tuple[str, ...] = ()
    """Living in one of these."""
    age: tuple[float, float] | None = None
    """From the first age to the second, inclusive."""
    context: dict[str, Values] = {}  # noqa: RUF012 (Pydantic copies defaults)
    """Values of further columns of events or impressions, such as `companions = ["family"]`. A
    list of candidates has the value of its first row."""
    user: dict[str, Values] = {}  # noqa: RUF012
    """Values of further columns of users."""

    def match_requests(self, batch: Batch) -> np.ndarray:
        catalogue, mask = batch.catalogue, np.ones(len(batch), bool)
        if self.local is not None:
            mask &= batch.local == self.local
        if self.returning is not None:
            mask &= (np.diff(batch.history.offsets) > 0) == self.returning
        for codes, names in ((batch.city, self.city), (batch.home, self.home_city)):
            if names:
                mask &= _match_values(codes, names, catalogue.vocabularies["city"])
        if self.age:
            mask &= (self.age[0] <= batch.age) & (batch.age <= self.age[1])
        for name, values in self.context.items():
            mask &= _match_context(batch, name, values)
        for name, values in self.user.items():
            mask &= _match_profile(batch, name, values)
        return mask


SHIPPED_SEGMENTS = {
    "local": Segment(local=True),
    "visitor": Segment(local=False),
    "new": Segment(returning=False),
    "returning": Segment(returning=True),
}


def _match_context(batch: Batch, name: str, values: Values) -> np.ndarray:
    """A request without the column `name`, which an older release may lack, does not match."""
    mask = np.zeros(len(batch), bool)
    if name in batch.context:
        vocabulary = batch.catalogue.vocabularies.get(f"context.{name}")
        mask |= _match_values(batch.context[name], values, vocabulary)
    if batch.offered is not None and name in batch.logged:
        rows = np.flatnonzero(np.diff(batch.offered.offsets))
        mask[rows] |= _match_values(batch.logged[name][batch.offered.offsets[rows]], values)
    return mask


def _match_profile(batch: Batch, name: str, values: Values) -> np.ndarray:
    if name not in batch.catalogue.profiles:
        return np.zeros(len(batch), bool)
    column = batch.catalogue.profiles[name]
    rows = batch.catalogue.find_profile_rows(batch.user, batch.time).tolist()
    return np.array([row >= 0 and column[row] in values for row in rows], bool)


def _match_values(
    column: np.ndarray, values: Values, vocabulary: Vocabulary | None = None
) -> np.ndarray:
    """Return a mask of `column`, which holds codes of `vocabulary`, text or numbers."""
    # An id such as 5 is text in the data, but may be a number in travel.toml.
    texts = [value if isinstance(value, str) else f"{value:.15g}" for value in values]
    if vocabulary is not None:
        return np.isin(column, vocabulary.encode(texts)) & (column >= 0)
    if column.dtype == object:
        return np.array([text in texts for text in column], bool)
    numbers = [value for value in values if not isinstance(value, str)]
    return np.isin(column, np.array(numbers, column.dtype))
