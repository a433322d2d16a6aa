"""Hashes of settings and files."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash
from pydantic import BaseModel


def fingerprint(*parts: Any) -> str:
    """Return a hash of JSON values and Pydantic models."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, default=to_json_value).encode())


def to_json_value(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else str(value)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
