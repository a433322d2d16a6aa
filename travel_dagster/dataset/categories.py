"""The categories of items. A label such as `casino|show` puts an item in several."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from travel_dagster.dataset.clock import NEVER
from travel_dagster.dataset.vocabulary import NameVocabulary, Vocabulary, fold_name
from travel_dagster.lists import Lists, compute_offsets

SEPARATOR = "|"


def split_label(label: str) -> list[str]:
    """Return the names in `label`."""
    return [name.strip() for name in label.split(SEPARATOR) if name.strip()]


class Categories:
    """The single categories behind the labels of a catalogue.

    Attributes:
        vocabulary: The labels under their own codes, then the categories that occur only as a part
            of a label.
        members: For each code of `vocabulary`, the codes of the single categories that it names.
        by_item: For each item, the codes of its single categories.
    """

    def __init__(self, labels: Vocabulary, item_labels: np.ndarray) -> None:
        names = {fold_name(name): name for label in labels.values for name in split_label(label)}
        label_keys = set(map(fold_name, labels.values))
        new_names = [name for key, name in names.items() if key not in label_keys]
        new_rows = pl.DataFrame(
            {"value": new_names, "since": [NEVER] * len(new_names)}, labels.table.schema
        )
        self.vocabulary = NameVocabulary(pl.concat([labels.table, new_rows]))
        members = [
            sorted({self.vocabulary.codes_by_key[fold_name(name)] for name in split_label(label)})
            for label in self.vocabulary.values
        ]
        offsets = compute_offsets(np.array([len(codes) for codes in members], np.int64))
        codes = np.array([code for codes in members for code in codes], np.int32)
        self.members = Lists(offsets, codes, np.ones(len(codes), np.float32))
        self.by_item = self.members.select_rows(item_labels)

    def match_items(self, names: Iterable[str]) -> np.ndarray:
        """Return, for each item, whether it is in any of the categories `names`."""
        categories = self.members.select_rows(self.vocabulary.encode(names)).items
        matches = self.by_item.filter_entries(np.isin(self.by_item.items, categories))
        return np.diff(matches.offsets) > 0

    def flag_overlaps(self, first_codes: np.ndarray, second_codes: np.ndarray) -> np.ndarray:
        """Return, for each pair of codes of `vocabulary`, whether they share a category."""
        first, second = (
            self.members.select_rows(first_codes),
            self.members.select_rows(second_codes),
        )
        return (
            np.bincount(first.rows, second.look_up_scores(first.rows, first.items), len(first)) > 0
        )
