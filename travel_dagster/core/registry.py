"""Registries of named implementations: the shipped ones, and those of a project's plugin files."""

import importlib
import inspect
import pkgutil
import re
import traceback
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from travel_dagster.errors import TravelError, format_suggestion

T = TypeVar("T")
PLUGINS_ATTRIBUTE = "__travel_plugins__"
"""The list of what a function or class was registered as, or of what a plugin file registered."""


class PluginError(TravelError):
    """A plugin raised an exception or returned an invalid result."""


@dataclass(frozen=True)
class Plugin(Generic[T]):
    """A registered `value`, with the location and the version of its code."""

    kind: str
    name: str
    value: T
    path: str
    line: int
    digest: str
    """Changes with its code. Empty if it is shipped, and random if no file defines it."""

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Convert an exception in the block to a PluginError, unless the code is shipped."""
        try:
            yield
        except Exception as error:
            if not self.digest or isinstance(error, PluginError):
                raise
            problem = f"raised {format_exception(error)}"
            raise self.build_error(problem, find_error_line(error, self.path)) from error

    def renew_digest(self) -> "Plugin[T]":
        """Return it with a digest that matches no cached result, for code from a notebook."""
        return replace(self, digest=uuid.uuid4().hex)

    def build_error(self, problem: str, line: int | None = None) -> PluginError:
        """Return the error "The KIND 'NAME' (FILE, line N) `problem`"."""
        location = f"{Path(self.path).name}, line {line or self.line}"
        return PluginError(f"The {self.kind} {self.name!r} ({location}) {problem}")

    def to_numbers(self, result: Any, frame: pl.DataFrame) -> np.ndarray:
        """Return `result` as a float64 for each row of `frame`, with NaN for null.

        `result` is a Series, an array, a list, a frame of one column, or an expression on `frame`.
        """
        expected = f"It must return a number for each of the {frame.height} rows."
        if isinstance(result, pl.Expr):
            with self.report_errors():
                result = frame.with_columns(_result=result)["_result"]
        if isinstance(result, pl.DataFrame) and result.width == 1:
            result = result.to_series()
        if not isinstance(result, pl.Series):
            shape = (len(result),) if isinstance(result, list) else np.shape(result)
            if len(shape) != 1:
                dimensions = f" of shape {shape}" if shape else ""
                raise self.build_error(f"returned {type(result).__name__}{dimensions}. {expected}")
            with self.report_errors():
                result = pl.Series(result, strict=False)
        if len(result) != frame.height:
            raise self.build_error(f"returned {len(result)} values. {expected}")
        if not (result.dtype.is_numeric() or result.dtype in (pl.Boolean, pl.Null)):
            raise self.build_error(f"returned values of type {result.dtype}. {expected}")
        return result.cast(pl.Float64).to_numpy()


@dataclass(frozen=True)
class Plugins:
    """The plugins of one project or release. Those of others in the process are invisible."""

    entries: tuple[Plugin[Any], ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """The source code of each plugin file, by its name in travel.toml."""

    def get_digests(self, kind: str, names: Collection[str] | None = None) -> dict[str, str]:
        """Return the digest of each plugin of `kind`, or of those in `names`, by "KIND NAME"."""
        return {
            f"{kind} {entry.name}": entry.digest
            for entry in self.entries
            if entry.kind == kind and (names is None or entry.name in names)
        }

    def extend(self, entries: Iterable[Plugin[Any]]) -> "Plugins":
        """Return these plugins with `entries`, which replace those of the same kind and name."""
        merged = {(entry.kind, entry.name): entry for entry in (*self.entries, *entries)}
        return Plugins(tuple(merged.values()), self.files)


NO_PLUGINS = Plugins()


class Registry(Generic[T]):
    """The implementations of one `kind`. Every module of `package` is imported on first use."""

    def __init__(self, kind: str, package: str | None = None) -> None:
        self.kind, self._unimported_package = kind, package
        self._shipped: dict[str, Plugin[T]] = {}

    def add(self, name: str, value: T, definition: Any = None) -> Plugin[T]:
        """Register `value` for the module that is being executed.

        In a module of this package it is shipped, and in a plugin file it belongs to that file.
        `definition` is the decorated function or class. It records the registration, so that a
        notebook can pass it to a backtest.
        """
        frame = _find_module_frame()
        is_shipped = frame.f_globals.get("__name__", "").startswith("travel_dagster.")
        code = getattr(definition, "__code__", None)
        path = code.co_filename if code else frame.f_code.co_filename
        line = code.co_firstlineno if code else frame.f_lineno
        plugin = Plugin(self.kind, name, value, path, line, "" if is_shipped else uuid.uuid4().hex)
        if is_shipped:
            # Sorted by file, so that the order does not depend on which module was imported first.
            entries = (self._shipped | {name: plugin}).items()
            self._shipped = dict(sorted(entries, key=lambda entry: entry[1].path))
            return plugin
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise plugin.build_error("needs a `name` of letters, digits and underscores.")
        frame.f_globals.get(PLUGINS_ATTRIBUTE, []).append((plugin, frame.f_lineno))
        if inspect.isfunction(definition) or inspect.isclass(definition):
            setattr(definition, PLUGINS_ATTRIBUTE, [*list_registrations(definition), plugin])
        return plugin

    def get_all(self, plugins: Plugins = NO_PLUGINS) -> dict[str, Plugin[T]]:
        """Return the shipped implementations, then those of `plugins`, by name."""
        if self._unimported_package:
            package = importlib.import_module(self._unimported_package)
            for module in pkgutil.iter_modules(package.__path__):
                importlib.import_module(f"{package.__name__}.{module.name}")
            self._unimported_package = None
        added = {entry.name: entry for entry in plugins.entries if entry.kind == self.kind}
        for name in added.keys() & self._shipped.keys():
            raise added[name].build_error(f"has the name of a shipped {self.kind}. Rename it.")
        return self._shipped | added

    def get(self, name: str, plugins: Plugins = NO_PLUGINS) -> Plugin[T]:
        """Return the implementation `name`, or raise a TravelError with a suggestion."""
        entries = self.get_all(plugins)
        if name not in entries:
            hint = format_suggestion(name, list(entries)) if entries else "No plugin defines one."
            raise TravelError(f"There is no {self.kind} {name!r}. {hint}")
        return entries[name]


def list_registrations(definition: Any) -> list[Plugin[Any]]:
    """Return what the function or class `definition` was registered as. None is inherited."""
    is_definition = inspect.isfunction(definition) or inspect.isclass(definition)
    return vars(definition).get(PLUGINS_ATTRIBUTE, []) if is_definition else []


def read_summary(definition: Any) -> str:
    """Return the first paragraph of the docstring of `definition`, on one line."""
    return " ".join((inspect.getdoc(definition) or "").split("\n\n")[0].split())


def find_error_line(error: BaseException, path: str) -> int | None:
    """Return the innermost line of the file `path` in the traceback of `error`."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == path]
    return lines[-1] if lines else None


def format_exception(error: BaseException) -> str:
    """Return the type of `error` and the first paragraph of its message."""
    message = str(error).split("\n\n")[0]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _find_module_frame() -> FrameType:
    """Return the innermost stack frame that executes the top level of a module."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    return next((frame for frame in frames if frame.f_code.co_name == "<module>"), frames[-1])
