"""Hashes of the source files that a stage executes, found by following imports."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple, Self

from travel_dagster.store.fingerprint import fingerprint, hash_file

PACKAGE, PACKAGE_DIRECTORY = "travel_dagster", Path(__file__).parent.parent
NUMERICAL_LIBRARIES = (
    "polars",
    "numpy",
    "numba",
    "scipy",
    "scikit-learn",
    "gensim",
    "implicit",
    "xgboost",
    "xgboost-cpu",
)
FRONT_ENDS = ("api", "cli", "report", "service")
"""They are no part of the library's version, because no model or measurement depends on them."""
WIRING = ("project/steps.py", "project/stored.py", "config/plan.py")
"""Every stage executes these files. They import all stages, so their imports are not followed."""
DATA_SUFFIXES = (".html", ".css", ".js", ".txt", ".toml")
IMPORT = re.compile(rf"^ *from ({PACKAGE}[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class Stage(NamedTuple):
    """What determines the result of a stage, besides its inputs."""

    code_version: str
    settings: Any

    @classmethod
    def from_code(cls, *code: Any, settings: Any = None) -> Self:
        """`code` is as in `compute_code_version`."""
        return cls(compute_code_version(*code), settings)


@cache
def compute_code_version(*code: Any) -> str:
    """Return a hash of `code`, of all that it imports, and of the `NUMERICAL_LIBRARIES` versions.

    Args:
        code: Functions, classes, and names of subpackages such as "rank". By default, the whole
            package without its `FRONT_ENDS`. Code from other packages is ignored.
    """
    if not code:
        paths = [path for path in PACKAGE_DIRECTORY.glob("[a-z]*") if path.suffix in ("", ".py")]
        code = tuple(path.stem for path in paths if path.stem not in FRONT_ENDS)
    files = {PACKAGE_DIRECTORY / name for name in WIRING}
    pending = {path for each in code for path in _list_defining_files(each)} - files
    while pending:
        files |= pending
        pending = {path for source in pending for path in _list_used_files(source)} - files
    return fingerprint([_hash_source(path) for path in sorted(files)], _read_library_versions())


def _list_defining_files(code: Any) -> Iterator[Path]:
    if isinstance(code, str):
        yield from PACKAGE_DIRECTORY.joinpath(*code.split(".")).rglob("*.py")
    yield from _resolve_module(f"{PACKAGE}.{code}" if isinstance(code, str) else code.__module__)


@cache
def _resolve_module(name: str) -> list[Path]:
    """Return the file of the module `name` and the `__init__.py` of each package around it."""
    package, *parts = name.split(".")
    if package != PACKAGE or not parts:
        return []
    path = PACKAGE_DIRECTORY.joinpath(*parts)
    files = [file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()]
    return files + _resolve_module(name.rpartition(".")[0])


@cache
def _list_used_files(source: Path) -> list[Path]:
    """Return the modules that `source` imports anywhere, and the data files beside it."""
    if source.suffix != ".py" or source.is_relative_to(PACKAGE_DIRECTORY / "assets"):
        return []  # The assets are wiring too.
    text = source.read_text(encoding="utf-8")
    modules = [
        path
        for module, names in IMPORT.findall(text)
        for name in re.findall(r"\w+", names)
        for path in _resolve_module(f"{module}.{name}")  # The name may be a submodule.
    ]
    return modules + _list_data_files(source.parent)


@cache
def _list_data_files(directory: Path) -> list[Path]:
    paths = [*directory.iterdir(), *directory.glob("templates/*")]
    return [path for path in paths if path.suffix in DATA_SUFFIXES]


@cache
def _read_library_versions() -> list[list[str]]:
    return [
        [distribution.version for distribution in distributions(name=name)][:1]
        for name in NUMERICAL_LIBRARIES
    ]


_hash_source = cache(hash_file)
