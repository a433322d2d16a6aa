"""The users that `travel-dagster erase` has removed from a project, as salted hashes."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from travel_dagster.dataset.schema import SESSION_VISITOR_PREFIX, with_visitor_ids
from travel_dagster.errors import TravelError
from travel_dagster.store.files import read_json, write_json

ERASED_USERS_FILE = "erased_users.json"
FORMAT_VERSION = 1
_FIELD_SEPARATORS = re.compile(r"""[,;:|\t"'{}]""")
_WORD_SEPARATORS = re.compile(r"""[,;|\s"']""")


@dataclass(frozen=True)
class ErasedUsers:
    """A set of visitor ids that supports membership tests without storing the ids."""

    salt: str = ""
    hashes: frozenset[str] = frozenset()

    @classmethod
    def load(cls, project_directory: Path) -> Self:
        """Return the erased users of the project, or an empty set if it has none."""
        path = project_directory / ERASED_USERS_FILE
        try:
            document = read_json(path)
            if document is None:
                return cls()
            if document["format"] > FORMAT_VERSION:
                raise TravelError(f"{path} has a newer format. Upgrade travel-dagster.")
            return cls(document["salt"], frozenset(document["hashes"]))
        except (ValueError, KeyError, TypeError):
            raise TravelError(
                f"{path} is damaged. Restore it from a backup, or delete it and repeat every "
                "`travel-dagster erase`."
            ) from None

    def save(self, project_directory: Path) -> None:
        document = {"format": FORMAT_VERSION, "salt": self.salt, "hashes": sorted(self.hashes)}
        write_json(project_directory / ERASED_USERS_FILE, document)

    def add_users(self, user_ids: Iterable[str]) -> Self:
        """Return a copy that also contains `user_ids`."""
        salt = self.salt or secrets.token_hex(16)
        return type(self)(salt, self.hashes | {_hash_id(salt, user_id) for user_id in user_ids})

    def __bool__(self) -> bool:
        return bool(self.hashes)

    def __contains__(self, user_id: str | None) -> bool:
        return bool(self.hashes and user_id and _hash_id(self.salt, user_id) in self.hashes)

    def match_rows(self, table: pl.DataFrame) -> pl.Series:
        """Return a mask of the rows of `table` that belong to an erased user."""
        visitors = with_visitor_ids(table) if self else pl.DataFrame()
        if "user_id" not in visitors:
            return pl.repeat(False, table.height, eager=True)
        user_ids = visitors["user_id"]
        matches = [user_id for user_id in user_ids.unique() if user_id in self]
        return user_ids.is_in(matches).fill_null(False)

    def match_text(self, texts: pl.Series) -> pl.Series:
        """Return a mask of the `texts`, such as raw CSV lines, that contain an erased id."""

        def contains_id(text: str) -> bool:
            tokens = {*_FIELD_SEPARATORS.split(text), *_WORD_SEPARATORS.split(text)}
            prefixes = ("", SESSION_VISITOR_PREFIX)
            return any(prefix + token.strip() in self for token in tokens for prefix in prefixes)

        return pl.Series([bool(text) and contains_id(text) for text in texts], dtype=pl.Boolean)


def _hash_id(salt: str, user_id: str) -> str:
    return hashlib.sha256(f"{salt}{user_id}".encode()).hexdigest()
