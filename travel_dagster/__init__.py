"""Turn travel logs into a recommender that you have measured and can ship."""

import importlib
import os
import zlib
from pathlib import Path
from typing import Any

# Idle OpenMP threads spin by default, which makes XGBoost several times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")

# Numba invalidates a cached kernel only when its own file changes. Kernels in other files inline
# code from these files, so the cache directory is named after their checksum.
_PACKAGE = Path(__file__).parent
_SHARED_BY_KERNELS = (
    "kernels/*",
    "lists",
    "dataset/availability",
    "dataset/bookability",
    "dataset/clock",
    "dataset/geo",
    "dataset/schema",
    "embeddings/rows",
    "engine/filters",
    "engine/shortlists",
)
_SHARED_FILES = sorted(path for name in _SHARED_BY_KERNELS for path in _PACKAGE.glob(f"{name}.py"))
_SHARED_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _SHARED_FILES))
os.environ.setdefault(
    "NUMBA_CACHE_DIR", str(_PACKAGE / "__pycache__" / f"kernels-{_SHARED_VERSION:08x}")
)


def __getattr__(name: str) -> Any:
    """Import `Project` lazily, so that other imports of the package stay fast."""
    if name == "Project":
        return importlib.import_module("travel_dagster.api").Project
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
