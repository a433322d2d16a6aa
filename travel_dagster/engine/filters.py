"""Which items a request may be offered, and the reason for each exclusion."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl
from numba import njit

from travel_dagster.dataset import bookability
from travel_dagster.dataset.batch import Batch
from travel_dagster.dataset.bookability import StayArguments, check_stay, get_stay_arguments
from travel_dagster.dataset.catalogue import get_column_array
from travel_dagster.dataset.categories import split_label
from travel_dagster.dataset.schema import ITEM_KINDS
from travel_dagster.dataset.vocabulary import MISSING, fold_name
from travel_dagster.engine.strategy import Rules, Strategy
from travel_dagster.engine.trace import record_stage
from travel_dagster.errors import TravelError
from travel_dagster.kernels import inline_kernel
from travel_dagster.kernels.selection import find_lower_bound
from travel_dagster.lists import take
from travel_dagster.rank.features import FittedModels


class FilterResult(IntEnum):
    allowed = 0
    blacklisted = 1
    not_on_sale = 2
    not_available = 3
    purchased = 4
    other_city = 5
    too_far = 6
    not_asked_for = 7
    """Of another kind, category or tag, or the item that the request is about."""
    rejected = 8
    """Rejected or rated low by the user."""
    sold_out = bookability.SOLD_OUT
    """Not available on a night of the stay."""
    too_small = bookability.TOO_SMALL
    """Its capacity is below the number of guests."""
    outside_budget = bookability.OUTSIDE_BUDGET
    """Its mean nightly price is below min_price, above max_price, or unknown."""


# A bit for each reason to exclude an item. Every source obeys `REJECTED` and `ALWAYS`.
PURCHASED, OTHER_CITY, TOO_FAR, REJECTED, ALWAYS = 1, 2, 4, 8, 16
FILTER_BITS = {"purchased": PURCHASED, "other_city": OTHER_CITY, "too_far": TOO_FAR}
# The columns of `FilterArguments.item_table` and `FilterArguments.conditions`.
BLOCKED, FROM, UNTIL, CITY, CATEGORY, TAGS, DAYS, KIND = range(8)
TIME, ANCHOR = BLOCKED, FROM


class FilterArguments(NamedTuple):
    """The arrays of the catalogue and of a batch that `check_item` reads."""

    item_table: np.ndarray
    """A row for each item."""
    points: np.ndarray
    category_offsets: np.ndarray
    category_members: np.ndarray
    """With `category_offsets`, the lists of `Categories.members`."""
    conditions: np.ndarray
    """A row for each request."""
    circles: np.ndarray
    """For each request, x, y, z and radius around the browsed city and around the focus."""
    cache_keys: np.ndarray
    """Increasing numbers. Requests with the same key differ only in their users' own items."""
    owned_offsets: np.ndarray
    owned: np.ndarray
    rejected_offsets: np.ndarray
    rejected: np.ndarray
    stays: StayArguments


def encode_filters(*names: str) -> int:
    """Return the bit mask of the filters `names`."""
    return sum(FILTER_BITS[name] for name in set(names))


class Eligibility:
    """The catalogue in the layout that the filters read: one cache line for each item."""

    def __init__(self, knowledge: FittedModels, rules: Rules) -> None:
        catalogue, items = knowledge.catalogue, knowledge.catalogue.items
        self.catalogue, self.rules, self.centres = catalogue, rules, knowledge.statistics["centres"]
        source_tags = list(filter(None, (source.tags() for source in knowledge.sources.values())))
        self.tag_names, tag_masks = source_tags[0] if source_tags else ([], np.zeros(0, np.uint64))
        self.item_table = np.zeros((catalogue.size, 8), np.int64)
        self.item_table[~get_column_array(items, "on_sale"), BLOCKED] = FilterResult.not_on_sale
        self.item_table[_flag_blacklisted(items, rules), BLOCKED] = FilterResult.blacklisted
        self.item_table[:, FROM], self.item_table[:, UNTIL] = (
            catalogue.exists_from,
            catalogue.exists_until,
        )
        self.item_table[:, CITY], self.item_table[:, CATEGORY] = catalogue.city, catalogue.category
        self.item_table[:, TAGS] = take(tag_masks.view(np.int64), np.arange(catalogue.size), 0)
        self.item_table[:, DAYS] = _encode_valid_days(items)
        kind_bits = {kind: 1 << bit for bit, kind in enumerate(ITEM_KINDS)}
        self.item_table[:, KIND] = items["kind"].replace_strict(kind_bits, default=kind_bits["poi"])
        self._category_members = catalogue.categories.members
        self._start_times = np.sort(catalogue.exists_from)
        self._end_times = np.sort(catalogue.exists_until)

    def build_arguments(self, batch: Batch, strategy: Strategy) -> FilterArguments:
        """Return the filter arguments for answering `batch` with `strategy`."""
        conditions, circles = _build_conditions(
            batch.time,
            batch.anchor,
            batch.city,
            batch.category,
            np.array([self._encode_tag(tag) for tag in batch.tag], np.uint64).view(np.int64),
            _get_weekdays_of_use(batch),
            sum(1 << ITEM_KINDS.index(kind) for kind in set(strategy.kinds or ITEM_KINDS)),
            batch.focus,
            batch.required_city,
            self.centres,
            float(self.rules.too_far_km),
            float(strategy.within_km or np.nan),
        )
        cache_keys = _compute_cache_keys(
            conditions, circles, batch.city, self._start_times, self._end_times
        )
        stays = get_stay_arguments(batch)
        if batch.stays is not None and len(batch) > 1:
            cache_keys[1:] += _flag_stay_changes(stays.requests).cumsum()
        return FilterArguments(
            self.item_table,
            self.catalogue.points,
            self._category_members.offsets,
            self._category_members.items,
            conditions,
            circles,
            cache_keys,
            batch.purchased.offsets,
            batch.purchased.items,
            batch.rejected.offsets,
            batch.rejected.items,
            stays,
        )

    def flag_allowed_candidates(self, batch: Batch) -> np.ndarray:
        """Return whether each of a caller's candidates may be shown and can be booked."""
        assert batch.offered is not None
        items = batch.offered.items
        is_allowed = take(self.item_table[:, BLOCKED], items, 0) == FilterResult.allowed
        if batch.stays is not None:
            results = bookability.check_offered_items(batch)
            for reason in np.unique(results[results > 0]):
                before, is_allowed = items[is_allowed], is_allowed & (results != reason)
                record_stage(FilterResult(reason).name, before, items[is_allowed])
        return is_allowed

    def _encode_tag(self, tag: str | None) -> int:
        if tag and tag not in self.tag_names:
            raise TravelError(
                f"There is no tag {tag!r}. The tags are: {', '.join(self.tag_names) or 'none'}."
            )
        return 1 << self.tag_names.index(tag) if tag else 0


def _get_weekdays_of_use(batch: Batch) -> np.ndarray:
    """Return the weekday on which a deal must be valid: that of check-in, else of the request."""
    if batch.stays is None:
        return batch.clock.weekday
    weekdays = batch.stays.weekday
    return np.where(np.isnan(weekdays), batch.clock.weekday, weekdays).astype(np.int32)


def _flag_stay_changes(requests: np.ndarray) -> np.ndarray:
    """Return whether each row of `StayArguments.requests` differs from the one before it."""
    values = np.nan_to_num(requests, nan=-1)
    values[np.isnan(requests[:, bookability.CHECK_IN]), bookability.TIME] = 0
    return (values[1:] != values[:-1]).any(axis=1)


def _flag_blacklisted(items: pl.DataFrame, rules: Rules) -> np.ndarray:
    matches = [pl.col("item_id").is_in(rules.blacklist)]
    if "linked" in items.columns:
        linked_ids = pl.col("linked").str.split("\n")
        matches.append(linked_ids.list.eval(pl.element().is_in(rules.blacklist)).list.any())
    matches += [
        pl.col(column).is_in(_select_matching_cells(items[column], values).implode())
        for column, values in rules.blacklist_where.items()
        if column in items.columns
    ]
    return items.select(pl.any_horizontal(matches).fill_null(False)).to_series().to_numpy()


def _select_matching_cells(column: pl.Series, values: tuple[str, ...]) -> pl.Series:
    """Return the cells that `values` match. Text matches by `fold_name`, whole or in a part."""
    if column.dtype != pl.String or column.name.endswith("_id"):
        # Casting the values, not the column, lets "5" match a star level of 5.0.
        return pl.Series(values).cast(column.dtype, strict=False)
    keys = set(map(fold_name, values))
    cells = [
        cell
        for cell in column.drop_nulls().unique()
        if not keys.isdisjoint(map(fold_name, [cell, *split_label(cell)]))
    ]
    return pl.Series(cells, dtype=pl.String)


def _encode_valid_days(items: pl.DataFrame) -> np.ndarray | int:
    """Return a mask for each item, with a bit for each weekday on which it is valid."""
    if "valid_days" not in items.columns:
        return 0x7F
    day_bits = (
        pl.col("valid_days").str.contains(str(day + 1)).fill_null(True) * (1 << day)
        for day in range(7)
    )
    return items.select(pl.sum_horizontal(day_bits)).to_series().to_numpy()


@njit(cache=True, nogil=True)
def _build_conditions(
    times: np.ndarray,
    anchors: np.ndarray,
    browsed_cities: np.ndarray,
    categories: np.ndarray,
    tags: np.ndarray,
    weekdays: np.ndarray,
    kinds: int,
    focus: np.ndarray,
    required_cities: np.ndarray,
    centres: np.ndarray,
    too_far_km: float,
    within_km: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `conditions` and `circles` of `FilterArguments`."""
    conditions, circles = np.zeros((len(times), 8), np.int64), np.empty((len(times), 2, 4))
    for request, city in enumerate(browsed_cities):
        conditions[request, TIME] = times[request]
        conditions[request, ANCHOR] = anchors[request]
        conditions[request, CITY] = required_cities[request]
        conditions[request, CATEGORY] = categories[request]
        conditions[request, TAGS] = tags[request]
        conditions[request, DAYS] = 1 << weekdays[request]
        conditions[request, KIND] = kinds
        for axis in range(3):
            circles[request, 0, axis] = centres[city, axis] if 0 <= city < len(centres) else np.nan
            circles[request, 1, axis] = focus[request, axis]
        circles[request, 0, 3], circles[request, 1, 3] = too_far_km, within_km
    return conditions, circles


@njit(cache=True, nogil=True)
def _compute_cache_keys(
    conditions: np.ndarray,
    circles: np.ndarray,
    browsed_cities: np.ndarray,
    start_times: np.ndarray,
    end_times: np.ndarray,
) -> np.ndarray:
    keys, change_count = np.ones(len(conditions), np.int64), -1
    for request in range(len(conditions)):
        # Two times are equivalent if no item becomes available or unavailable between them.
        previous_count, time = change_count, conditions[request, TIME]
        change_count = find_lower_bound(start_times, 0, len(start_times), time + 1)
        change_count += find_lower_bound(end_times, 0, len(end_times), time)
        if request:
            is_same = change_count == previous_count and not circles[request, 1, 3] > 0
            is_same &= browsed_cities[request] == browsed_cities[request - 1]
            for column in range(TIME + 1, conditions.shape[1]):
                is_same &= conditions[request, column] == conditions[request - 1, column]
            keys[request] = keys[request - 1] + (not is_same)
    return keys


@njit(cache=True, nogil=True)
def apply_filters(
    offsets: np.ndarray, items: np.ndarray, bits: np.ndarray, filters: FilterArguments
) -> np.ndarray:
    """Return each item's `FilterResult`. `offsets` and `bits` have a row for each source."""
    verdicts, marks = np.empty(len(items), np.uint8), np.zeros(len(filters.item_table), np.uint32)
    for request in range(len(filters.conditions)):
        mark_user_items(request, filters, marks)
        for source in range(len(offsets)):
            for entry in range(offsets[source, request], offsets[source, request + 1]):
                item = items[entry]
                verdicts[entry] = check_item(item, request, bits[source], filters, marks[item])
    return verdicts


@inline_kernel
def mark_user_items(request: int, filters: FilterArguments, marks: np.ndarray) -> None:
    """Move the `PURCHASED` and `REJECTED` bits of `marks` from the last request to `request`."""
    _move_bit(PURCHASED, request, filters.owned_offsets, filters.owned, marks)
    _move_bit(REJECTED, request, filters.rejected_offsets, filters.rejected, marks)


@inline_kernel
def _move_bit(
    bit: int, request: int, offsets: np.ndarray, items: np.ndarray, marks: np.ndarray
) -> None:
    for entry in range(offsets[max(request - 1, 0)], offsets[request]):
        marks[items[entry]] &= ~bit
    for entry in range(offsets[request], offsets[request + 1]):
        marks[items[entry]] |= bit


@inline_kernel
def compute_exclusion_bits(item: int, request: int, filters: FilterArguments) -> int:
    """Return the bits of the filters that exclude `item`, whoever the user is."""
    if check_item(item, request, 0, filters, 0):
        return ALWAYS
    city_bit = OTHER_CITY if _check_conditions(item, request, OTHER_CITY, filters, 0) else 0
    return city_bit | (TOO_FAR if _check_conditions(item, request, TOO_FAR, filters, 0) else 0)


@inline_kernel
def check_item(item: int, request: int, bits: int, filters: FilterArguments, mark: int) -> int:
    """Return the `FilterResult` of `item` under `bits`. `mark` is from `mark_user_items`."""
    result = _check_conditions(item, request, bits, filters, mark)
    return result or check_stay(item, request, filters.stays)


@inline_kernel
def _check_conditions(
    item: int, request: int, bits: int, filters: FilterArguments, mark: int
) -> int:
    facts, conditions, circles = filters.item_table, filters.conditions, filters.circles
    if bits & OTHER_CITY and 0 <= conditions[request, CITY] != facts[item, CITY]:
        return FilterResult.other_city.value
    if facts[item, BLOCKED]:
        return facts[item, BLOCKED]
    if not (
        facts[item, FROM] <= conditions[request, TIME] <= facts[item, UNTIL]
        and facts[item, DAYS] & conditions[request, DAYS]
    ):
        return FilterResult.not_available.value
    if mark & bits & PURCHASED:
        return FilterResult.purchased.value
    if mark & REJECTED:
        return FilterResult.rejected.value
    if (
        item == conditions[request, ANCHOR]
        or not facts[item, KIND] & conditions[request, KIND]
        or facts[item, TAGS] & conditions[request, TAGS] != conditions[request, TAGS]
        or not _matches_category(item, conditions[request, CATEGORY], filters)
    ):
        return FilterResult.not_asked_for.value
    # A city's own items are never too far from it, however large it is.
    checks_city_distance = bits & TOO_FAR and facts[item, CITY] != conditions[request, CITY]
    for circle in range(0 if checks_city_distance else 1, 2):
        radius = circles[request, circle, 3]
        if radius > 0 and not np.isnan(circles[request, circle, 0]):
            squared_km = 0.0
            for axis in range(3):
                squared_km += (filters.points[item, axis] - circles[request, circle, axis]) ** 2
            if squared_km > radius**2 or (circle == 1 and np.isnan(squared_km)):
                return FilterResult.too_far.value
    return FilterResult.allowed.value


@inline_kernel
def get_member_range(label: int, filters: FilterArguments) -> tuple[int, int]:
    """Return the start and stop of the categories of `label` in `filters.category_members`."""
    if label < 0:
        return 0, 0
    return filters.category_offsets[label], filters.category_offsets[label + 1]


@inline_kernel
def is_in_category(item: int, category: int, filters: FilterArguments) -> bool:
    """Return whether the single `category` is one of those of `item`."""
    entry, stop = get_member_range(filters.item_table[item, CATEGORY], filters)
    while entry < stop and filters.category_members[entry] != category:
        entry += 1
    return entry < stop


@inline_kernel
def _matches_category(item: int, label: int, filters: FilterArguments) -> bool:
    """Return whether `item` is in a category of the requested `label`, or none is requested."""
    entry, stop = get_member_range(label, filters)
    while entry < stop and not is_in_category(item, filters.category_members[entry], filters):
        entry += 1
    return entry < stop or label == MISSING
