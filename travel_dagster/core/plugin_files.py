"""Loads plugin files, and computes a digest of the code that each plugin depends on."""

import ast
import sys
import tokenize
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from travel_dagster.core.registry import (
    PLUGINS_ATTRIBUTE,
    Plugin,
    PluginError,
    Plugins,
    find_error_line,
    format_exception,
    list_registrations,
)

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def read_plugins(project_directory: Path, file_names: Iterable[str]) -> Plugins:
    """Return the plugins that the files `file_names` in `project_directory` define now."""
    files = {}
    for name in file_names:
        path = project_directory / name
        if not path.is_file() or path.suffix != ".py":
            raise PluginError(f"travel.toml: plugins: {path} is no Python file.")
        try:
            with tokenize.open(path) as file:
                files[name] = file.read()
        except (SyntaxError, UnicodeDecodeError) as error:
            raise PluginError(f"The plugin file {name} cannot be decoded: {error}") from None
    return load_plugins(project_directory, files)


def load_plugins(project_directory: Path, files: Mapping[str, str]) -> Plugins:
    """Return the plugins that `files`, source code by file name, define."""
    entries: dict[tuple[str, str], Plugin[Any]] = {}
    for name, code in files.items():
        for plugin in _execute_file(str(project_directory / name), code):
            first = entries.setdefault((plugin.kind, plugin.name), plugin)
            if first is not plugin:
                location = f"{Path(first.path).name}, line {first.line}"
                raise plugin.build_error(f"is already defined in {location}. Rename one of them.")
    return Plugins(tuple(entries.values()), files)


@cache
def _execute_file(path: str, code: str) -> list[Plugin[Any]]:
    """Execute `code` as a module of its own, so that versions of one file can coexist."""
    module = ModuleType(f"travel_plugin_{_hash_text(path + code)}")
    registrations: list[tuple[Plugin[Any], int]] = []
    vars(module).update({"__file__": path, PLUGINS_ATTRIBUTE: registrations})
    sys.modules[module.__name__] = module
    try:
        tree = ast.parse(code, path)
        exec(compile(tree, path, "exec"), vars(module))
    except Exception as error:
        line = find_error_line(error, path) or getattr(error, "lineno", None)
        raise PluginError(
            f"The plugin file {Path(path).name} (line {line}) raised {format_exception(error)}"
        ) from error
    statements = [
        next(statement for statement in tree.body if line <= (statement.end_lineno or 0))
        for _, line in registrations
    ]
    plugins = {
        id(plugin): replace(plugin, digest=_hash_dependencies(tree, statement, statements))
        for (plugin, _), statement in zip(registrations, statements, strict=True)
    }
    for value in list(vars(module).values()):
        for plugin in list_registrations(value):
            if id(plugin) not in plugins:  # The file imports it from an installed package.
                digest = _hash_text(Path(plugin.path).read_text(encoding="utf-8"))
                plugins[id(plugin)] = replace(plugin, digest=digest)
    return list(plugins.values())


def _hash_dependencies(tree: ast.Module, root: ast.stmt, plugin_statements: list[ast.stmt]) -> str:
    """Return a hash of `root` and the top-level statements of `tree` that can affect it.

    Comments, formatting, and definitions that `root` does not reach leave it unchanged.
    """
    bound_names = {statement: _list_bound_names(statement) for statement in tree.body}
    pending = [root] + [
        statement
        for statement in tree.body
        if statement not in plugin_statements and _has_side_effects(statement)
    ]
    reached = set(pending)
    while pending:
        used_names = {node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)}
        dependencies = {each for each, names in bound_names.items() if names & used_names}
        pending += dependencies - reached
        reached |= dependencies
    # Importing one more decorator must not change the digests of the file's other plugins.
    dumps = [ast.dump(each) for each in tree.body if each in reached and not _imports_api(each)]
    return _hash_text("\n".join(dumps))


def _list_bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    nodes = list(ast.walk(statement))
    aliases = [node.asname or node.name for node in nodes if isinstance(node, ast.alias)]
    return {alias.split(".")[0] for alias in aliases} | {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


def _has_side_effects(statement: ast.stmt) -> bool:
    """Return whether `statement` may do more than bind the names of `_list_bound_names`."""
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            return bool(statement.decorator_list)
        case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()):
            return False
        case ast.Import() | ast.ImportFrom():
            return statement.names[0].name == "*"
        case ast.Expr(value=ast.Constant()):
            return False
    return True


def _imports_api(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "travel_dagster.plugins"


def _hash_text(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())
