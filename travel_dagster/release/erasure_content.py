"""Erasure of users from the content of a release.

An erased user keeps their code, so that every other user's rows stay valid. The code loses its id,
its profile, its events and its rows in each model.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from travel_dagster.lists import Lists, compute_offsets, compute_row_indices
from travel_dagster.store.artifact import Artifact


@dataclass
class ReleaseEraser:
    visitor_ids: Collection[str]
    description: dict[str, Any]
    """The content of release.json."""
    user_count: int = 0
    """How many of `visitor_ids` the release had. `erase_users` sets this and `event_count`."""
    event_count: int = 0

    def erase_users(self, content: Artifact) -> Artifact:
        """Return `content` without the users."""
        user_codes = {
            offers: self._find_user_codes(content[offers])
            for offers in ("places", "deals")
            if offers in content
        }
        self.user_count = len(user_codes["places"])
        self.event_count = int(
            np.diff(content["places"]["log"]["offsets"])[user_codes["places"]].sum()
        )
        sources = dict(content["sources"])
        for name, (kind, settings) in self.description["sources"].items():
            if kind in _MODEL_ERASERS:
                sources[name] = _MODEL_ERASERS[kind](sources[name], user_codes[settings["offers"]])
        sources = self._drop_user_rows(sources)
        parts = {
            offers: _erase_from_part(content[offers], codes) for offers, codes in user_codes.items()
        }
        return content | parts | {"sources": sources}

    def _find_user_codes(self, part: Artifact) -> np.ndarray:
        user_ids = part["dataset"]["vocabularies"]["user"]["value"]
        return user_ids.is_in(list(self.visitor_ids)).arg_true().to_numpy()

    def _drop_user_rows(self, value: Any) -> Any:
        """Drop the users from every table with a `user_id` column, as a plugin's model can have."""
        if isinstance(value, dict):
            return {name: self._drop_user_rows(part) for name, part in value.items()}
        if isinstance(value, pl.DataFrame) and "user_id" in value:
            return value.remove(pl.col("user_id").cast(pl.String).is_in(list(self.visitor_ids)))
        return value


def _erase_from_part(part: Artifact, user_codes: np.ndarray) -> Artifact:
    """Return the dataset and log of places or of deals without `user_codes`."""
    dataset, offsets, columns = part["dataset"], part["log"]["offsets"], part["log"]["columns"]
    row_users = compute_row_indices(offsets)
    is_kept = ~np.isin(row_users, user_codes)
    log = {
        "offsets": compute_offsets(np.bincount(row_users[is_kept], minlength=len(offsets) - 1)),
        "columns": {name: values[is_kept] for name, values in columns.items()},
    }
    # A query that nobody else typed can identify the user.
    query_codes = np.setdiff1d(columns["query"][~is_kept], columns["query"][is_kept])
    vocabularies = dataset["vocabularies"] | {
        name: _clear_values(dataset["vocabularies"][name], codes)
        for name, codes in (("user", user_codes), ("query", query_codes))
    }
    profiles = dataset["profiles"].remove(pl.col("user").is_in(user_codes.tolist()))
    feature_tables = {
        name: rows.remove(pl.col("user").is_in(user_codes.tolist())) if "user" in rows else rows
        for name, rows in dataset.get("feature_tables", {}).items()
    }
    erased = {"vocabularies": vocabularies, "profiles": profiles, "feature_tables": feature_tables}
    return part | {"dataset": dataset | erased, "log": log}


def _clear_values(vocabulary: pl.DataFrame, codes: np.ndarray) -> pl.DataFrame:
    """Null the values of `codes`. Each takes a neighbour's `since`, which keeps that sorted."""
    is_kept = ~pl.int_range(pl.len()).is_in(codes.tolist())
    return vocabulary.with_columns(
        value=pl.when(is_kept).then("value"),
        since=pl.when(is_kept).then("since").forward_fill().backward_fill().fill_null(0),
    )


def _erase_from_user_cf(model: Artifact, user_codes: np.ndarray) -> Artifact:
    items: Lists = model["items"]
    users: Lists = model["users"]
    return model | {
        "items": items.filter_entries(~np.isin(items.rows, user_codes)),
        "users": users.filter_entries(~np.isin(users.items, user_codes)),
    }


def _erase_from_tlda(model: Artifact, user_codes: np.ndarray) -> Artifact:
    rows = np.flatnonzero(~np.isin(model["users"], user_codes))
    offsets = rows.searchsorted(np.asarray(model["profile_offsets"]))
    is_used_profile = np.diff(offsets) > 0
    return model | {
        "profiles": model["profiles"][is_used_profile],
        "profile_offsets": np.append(offsets[:-1][is_used_profile], len(rows)),
        "users": model["users"][rows],
        "interests": model["interests"][rows],
        "directions": model["directions"] | {"interests": model["directions"]["interests"][rows]},
        "routes": model["routes"].select_rows(rows),
        "months": model["months"].select_rows(rows),
    }


_MODEL_ERASERS: dict[str, Callable[[Artifact, np.ndarray], Artifact]] = {
    "user_cf": _erase_from_user_cf,
    "tlda": _erase_from_tlda,
}
"""The kinds of source whose models have a row for each user."""
