"""A store that machines share through a bucket.

Entries are immutable, so no copy of one can be out of date. Which entries are current is recorded
separately for each run. The launcher's own store holds every entry when the run has ended.
"""

import re
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from travel_dagster.errors import TravelError
from travel_dagster.store.artifact import Artifact
from travel_dagster.store.bucket import Bucket
from travel_dagster.store.store import (
    FORMAT,
    UNPARTITIONED,
    Entry,
    Store,
    delete_directory,
    validate_format,
)

MARKER_KEY = "travel-dagster.json"
ENTRY_KEY = re.compile(r"assets/\w+/(all|\d{4}-\d\d-\d\d(T\d\d)?)/[0-9a-f]{32}\.zip")
RUN_KEY = re.compile(r"runs/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/[\w/-]+\.(zip|json)")


def claim_bucket(bucket: Bucket, project_id: str, directory_name: str) -> None:
    """Raise TravelError unless `bucket` is empty or belongs to `project_id`, and mark it so.

    A marker from before project ids has only `directory_name`, and is upgraded if that matches.
    """
    marker = {"format": FORMAT} if bucket.is_empty() else bucket.read_json(MARKER_KEY)
    if marker is None:
        raise TravelError(
            f"{bucket.url} holds other files. Give cluster.store a prefix of its own."
        )
    validate_format(marker["format"], bucket.url)
    if "project_id" not in marker and marker.get("project", directory_name) == directory_name:
        bucket.write_json(MARKER_KEY, {"format": FORMAT, "project_id": project_id})
    elif marker.get("project_id") != project_id:
        owner = marker.get("project_id") or marker["project"]
        raise TravelError(
            f"{bucket.url} is the store of the project {owner!r}, not of {project_id!r}. Give "
            "cluster.store a prefix of its own, or set cluster.project_id if this is that project."
        )


def clear_bucket(url: str, project_id: str, directory_name: str) -> None:
    """Delete every entry and run file of the project from the bucket at `url`."""
    bucket = Bucket(url)
    claim_bucket(bucket, project_id, directory_name)
    bucket.delete(filter(ENTRY_KEY.fullmatch, bucket.list_keys("assets")))
    delete_run_objects(bucket)


def delete_run_objects(bucket: Bucket) -> None:
    bucket.delete(filter(RUN_KEY.fullmatch, bucket.list_keys("runs")))


def delete_unused_entries(bucket: Bucket, store: Store) -> None:
    """Delete the entries in `bucket` that `store` does not have."""
    keys = filter(ENTRY_KEY.fullmatch, bucket.list_keys("assets"))
    bucket.delete(key for key in keys if not (store.directory / key.removesuffix(".zip")).exists())


def upload_entries(store: Store, bucket: Bucket, run_id: str, current: Collection[str]) -> None:
    """Upload the current entries of `store`, and make those of the assets `current` the run's."""
    uploaded_keys = bucket.list_keys("assets")
    for entry in store.list_entries():
        if _get_entry_key(entry) not in uploaded_keys:
            bucket.upload(store.get_path(entry), _get_entry_key(entry))
        if entry.asset in current:
            bucket.write_json(_get_pointer_key(run_id, entry.key), asdict(entry))


def download_entries(store: Store, bucket: Bucket, run_id: str) -> None:
    """Make the run's entries the current ones of `store`."""
    for entry in BucketStore(store.directory, bucket, run_id).list_entries():
        bucket.download(_get_entry_key(entry), store.get_path(entry))
        store.make_current(entry)


class BucketStore(Store):
    """A worker's store for one run. Its `directory` caches the entries that it has needed."""

    def __init__(self, directory: Path, bucket: Bucket, run_id: str) -> None:
        super().__init__(directory)
        self._bucket, self._run_id = bucket, run_id
        self._pointers: dict[str, Entry] = {}  # A run sets each pointer to one value only.

    def get_current(self, asset: str, period: str = UNPARTITIONED) -> Entry | None:
        key = f"{asset}/{period}"
        if key not in self._pointers:
            fields = self._bucket.read_json(_get_pointer_key(self._run_id, key))
            if fields:
                self._pointers[key] = Entry.from_json(fields)
        return self._pointers.get(key)

    def list_entries(self, asset: str | None = None) -> list[Entry]:
        keys = self._bucket.list_keys(f"runs/{self._run_id}/current/{asset or ''}")
        entries = [
            self.get_current(*key.removesuffix(".json").split("/")[-2:]) for key in sorted(keys)
        ]
        return list(filter(None, entries))

    def make_current(self, entry: Entry) -> None:
        self._bucket.write_json(_get_pointer_key(self._run_id, entry.key), asdict(entry))
        self._pointers[entry.key] = entry

    def find_entry(self, asset: str, period: str, fingerprint: str) -> Entry | None:
        """Return the entry only if it is in the bucket, where every worker can get it."""
        key = f"assets/{asset}/{period}/{fingerprint}.zip"
        if not self._bucket.has(key):
            return None
        self._bucket.download(key, self.directory / key.removesuffix(".zip"))
        return super().find_entry(asset, period, fingerprint)

    def get_path(self, entry: Entry) -> Path:
        self._bucket.download(_get_entry_key(entry), super().get_path(entry))
        return super().get_path(entry)

    def save(self, entry: Entry, artifact: Artifact, preview: dict[str, Any] | None = None) -> None:
        super().save(entry, artifact, preview)
        self._bucket.upload(super().get_path(entry), _get_entry_key(entry))

    def prune_cache(self) -> None:
        """Delete the cached entries that the bucket no longer has."""
        keys = self._bucket.list_keys("assets")
        for path in list(self.directory.glob("assets/*/*/*")):
            if f"{path.relative_to(self.directory).as_posix()}.zip" not in keys:
                delete_directory(path)


def _get_entry_key(entry: Entry) -> str:
    return f"assets/{entry.key}/{entry.fingerprint}.zip"


def _get_pointer_key(run_id: str, entry_key: str) -> str:
    return f"runs/{run_id}/current/{entry_key}.json"
