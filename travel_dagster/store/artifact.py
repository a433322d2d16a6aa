"""The stored form of every asset: a directory of Parquet, .npy, raw bytes and JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xxhash

from travel_dagster.lists import Lists
from travel_dagster.store.files import report_damage, write_parquet

Artifact = dict[str, Any]
"""Named tables, arrays, `Lists`, bytes, JSON values and nested artifacts."""

INDEX = "index.json"
MAX_COPIED_BYTES = 2**20
"""A larger array is memory-mapped, which is slower to open and holds a file descriptor."""


def save_artifact(artifact: Artifact, directory: Path) -> None:
    """Create `directory`, and write `artifact` into it."""
    directory.mkdir()
    file_names: list[str] = []

    def reserve_path(suffix: str) -> Path:
        # Files are numbered because keys can be users' text.
        file_names.append(f"{len(file_names)}{suffix}")
        return directory / file_names[-1]

    def save_value(value: Any) -> dict[str, Any]:
        if isinstance(value, pl.DataFrame):
            write_parquet(value, reserve_path(".parquet"), compression="lz4", statistics=False)
            return {"table": file_names[-1]}
        if isinstance(value, np.ndarray):
            np.save(reserve_path(".npy"), value, allow_pickle=False)
            return {"array": file_names[-1]}
        if isinstance(value, bytes):
            reserve_path(".bin").write_bytes(value)
            return {"bytes": file_names[-1]}
        if isinstance(value, Lists):
            return {"lists": [save_value(array) for array in value.arrays]}
        if isinstance(value, dict):
            return {"parts": {name: save_value(part) for name, part in value.items()}}
        return {"value": value}

    index = json.dumps(save_value(artifact), ensure_ascii=False)
    (directory / INDEX).write_text(index, encoding="utf-8")


def load_artifact(directory: Path, lazy: bool = False) -> Artifact:
    """Return the artifact in `directory`. If `lazy`, its tables are LazyFrames."""

    def load_file(node_type: str, path: Path) -> Any:
        with report_damage(path):
            match node_type:
                case "table":
                    return (pl.scan_parquet if lazy else pl.read_parquet)(path, glob=False)
                case "array":
                    if path.stat().st_size <= MAX_COPIED_BYTES:
                        return np.load(path)
                    # Copy-on-write keeps it writable, so Numba compiles no read-only variants.
                    return np.asarray(np.load(path, mmap_mode="c"))
                case "index":
                    return json.loads(path.read_bytes())
            return path.read_bytes()

    def load_node(node: dict[str, Any]) -> Any:
        ((node_type, content),) = node.items()
        match node_type:
            case "lists":
                return Lists(*map(load_node, content))
            case "parts":
                return {name: load_node(part) for name, part in content.items()}
            case "value":
                return content
        return load_file(node_type, directory / content)

    return load_node(load_file("index", directory / INDEX))


def compute_digest(value: Any) -> str:
    """Return a hash of an artifact or any part of one. It is stable for one version of Polars."""
    hasher = xxhash.xxh3_128()
    if isinstance(value, pl.DataFrame):
        hasher.update(str(value.schema).encode())
        if value.width:
            hasher.update(value.hash_rows().to_numpy().data)
    elif isinstance(value, np.ndarray):
        hasher.update(f"{value.dtype}{value.shape}".encode())
        hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
    elif isinstance(value, bytes):
        hasher.update(value)
    elif isinstance(value, Lists):
        hasher.update("".join(map(compute_digest, value.arrays)).encode())
    elif isinstance(value, dict):
        hasher.update(
            json.dumps({name: compute_digest(part) for name, part in value.items()}).encode()
        )
    else:
        hasher.update(json.dumps(value, default=str).encode())
    return hasher.hexdigest()
