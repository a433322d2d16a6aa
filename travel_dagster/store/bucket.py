"""Directories and JSON under one prefix of an S3-compatible bucket. It needs the `s3` extra."""

import json
import os
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar
from zipfile import BadZipFile, ZipFile

from travel_dagster.errors import TravelError, require_extra
from travel_dagster.store.files import write_atomically

T = TypeVar("T")
KEYS, ENDPOINT = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "AWS_ENDPOINT_URL"
RETRIES = 6
ERROR_HINTS = {
    "NoSuchBucket": "There is no such bucket. Create it, or correct cluster.store.",
    "InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|ExpiredToken": (
        f"The server refuses the keys. Check {', '.join(KEYS)} and AWS_SESSION_TOKEN."
    ),
    "AccessDenied|403 Forbidden": (
        f"Access is denied. {KEYS[0]} must be allowed to list, read, write and delete there."
    ),
    "redirect|AuthorizationHeaderMalformed": (
        "The bucket is in another region. Name it in AWS_REGION."
    ),
    "error sending request": f"The server does not answer. Check that it is up, and {ENDPOINT}.",
}


class Bucket:
    def __init__(self, url: str) -> None:
        require_extra("s3", "cluster.store", "obstore")
        from obstore.store import S3Store

        # Without keys the library would ask the network for a machine's role.
        missing = [name for name in KEYS if not os.environ.get(name)]
        if missing:
            raise TravelError(f"cluster.store needs {' and '.join(missing)} in the environment.")
        if not re.fullmatch(
            r"https?://[\w.:\[\]-]+(/[\w./-]*)?", os.environ.get(ENDPOINT, "https://unset")
        ):
            raise TravelError(
                f"{ENDPOINT} must be a URL like https://HOST:PORT, or unset for Amazon S3."
            )
        self.url = url
        self._store = self._request(
            lambda: S3Store.from_url(
                url,
                # The usual limit on a whole request would cut a large download short.
                client_options={
                    "allow_http": True,
                    "timeout": timedelta(hours=6),
                    "read_timeout": "2min",
                },
                retry_config={"max_retries": RETRIES},
            )
        )

    def is_empty(self) -> bool:
        """The zero-byte object by which a web console marks a new directory does not count."""
        return not self._request(
            lambda: any(item["size"] for page in self._store.list() for item in page)
        )

    def list_keys(self, prefix: str) -> set[str]:
        return {item["path"] for item in self._request(lambda: self._store.list(prefix).collect())}

    def has(self, key: str) -> bool:
        return self._request(lambda: _call_unless_missing(self._store.head, key)) is not None

    def read_json(self, key: str) -> Any:
        """Return the value of the object `key`, or None if there is none."""
        response = self._request(lambda: _call_unless_missing(self._store.get, key))
        return response and json.loads(bytes(self._request(response.bytes)))

    def write_json(self, key: str, value: Any) -> None:
        self._request(lambda: self._store.put(key, json.dumps(value).encode()))

    def upload(self, directory: Path, key: str) -> None:
        """Upload `directory` as one ZIP file, which appears atomically and carries checksums.

        obstore sends a large file as a multipart upload.
        """
        with TemporaryFile(dir=directory.parent) as zip_file:
            with ZipFile(zip_file, "w") as archive:
                for path in sorted(directory.rglob("*")):
                    archive.write(path, path.relative_to(directory))
            zip_file.seek(0)
            self._request(lambda: self._store.put(key, zip_file))

    def download(self, key: str, directory: Path) -> None:
        """Extract the ZIP file `key` to `directory`, unless that exists."""
        if directory.exists():
            return
        with write_atomically(directory) as draft, TemporaryFile(dir=directory.parent) as zip_file:
            response = self._request(lambda: _call_unless_missing(self._store.get, key))
            if response is None:
                raise TravelError(f"{self.url}/{key} has been deleted. Run again to replace it.")
            self._request(lambda: zip_file.writelines(response.stream()))
            draft.mkdir()
            try:
                ZipFile(zip_file).extractall(draft)
            except BadZipFile:
                raise TravelError(
                    f"{self.url}/{key} is damaged. Delete it and run again."
                ) from None

    def delete(self, keys: Iterable[str]) -> None:
        sorted_keys = sorted(keys)
        if sorted_keys:
            self._request(lambda: self._store.delete(sorted_keys))

    def _request(self, send: Callable[[], T]) -> T:
        from obstore.exceptions import BaseError

        try:
            return send()
        except (BaseError, FileNotFoundError) as error:
            message = str(error)
        # Raised outside the handler: the message can quote the key and the session token, and
        # Dagster records even a suppressed cause.
        codes = " ".join(re.findall(r"(?<=status code: )\d+|(?<=<Code>)\w+", message)[:2])
        hints = [hint for pattern, hint in ERROR_HINTS.items() if re.search(pattern, message)]
        hints.append(
            f"The request failed ({codes or 'no code'}). Check the server, and {ENDPOINT}."
        )
        raise TravelError(f"Cannot use {self.url}. {hints[0]}")


def _call_unless_missing(request: Callable[[str], T], key: str) -> T | None:
    try:
        return request(key)
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise
        return None
