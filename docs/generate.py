"""Generates the reference pages: `make docs`. A test fails when they are out of date."""

import ast
import inspect
import json
import re
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from travel_dagster.assets import travel_definitions
from travel_dagster.config.project import ProjectConfig
from travel_dagster.core.settings import Settings, find_model_classes
from travel_dagster.engine.strategy import Strategy
from travel_dagster.project.demo import ensure_demo
from travel_dagster.rank.features import GROUPS
from travel_dagster.recall.base import SourceConfig, get_registered_sources, get_source_kinds
from travel_dagster.recall.presets import PRESETS

NOTICE = "<!-- Written by docs/generate.py. Edit the code's docstrings, then run `make docs`. -->"
WORDS = {str: "text", int: "whole number", float: "number", bool: "true or false"}


def format_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |"
        for row in lines
    )


def describe_type(annotation: Any) -> str:
    origin, arguments = (
        get_origin(annotation),
        [part for part in get_args(annotation) if part not in (NoneType, ...)],
    )
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is Annotated:
        return describe_type(arguments[0])
    if origin in (tuple, list):
        return f"list of {describe_type(arguments[0])}"
    if origin is None or origin is dict:
        return WORDS.get(annotation, "table")
    return " or ".join(dict.fromkeys(map(describe_type, arguments)))


def format_default(value: Any) -> str:
    text = json.dumps(to_jsonable_python(value), ensure_ascii=False)
    return (
        ""
        if value is None or isinstance(value, BaseModel) or len(text) > 70 or text in ("[]", "{}")
        else f"`{text}`"
    )


def format_assignments(settings: dict[str, Any]) -> str:
    return ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in settings.items())


def read_field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstrings of the fields. Pydantic would read them at every command's start."""
    notes = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Settings):
            for pair in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(note))):
                        notes[name] = note
    return notes


def render_section(
    title: str,
    model: type[BaseModel],
    done: dict[type, str],
    base_model: type[BaseModel] = BaseModel,
) -> list[str]:
    """Return the table of `model`, then those of its nested models that are not in `done`."""
    done[model], rows, inner, notes = title, [], [], read_field_docstrings(model)
    for name, field in model.model_fields.items():
        inherited = (
            getattr(base_model, "model_fields", {}).get(name)
            if base_model is not BaseModel
            else None
        )
        if inherited and inherited.default == field.default:
            continue
        note = field.description or notes.get(name, "")
        default = (
            "required"
            if field.is_required()
            else format_default(field.get_default(call_default_factory=True))
        )
        for nested in find_model_classes(field.annotation):
            path = f"{title}.{name}".removeprefix(".") + ".NAME" * (
                get_origin(field.annotation) is dict
            )
            inner += render_section(path, nested, done) if nested not in done else []
            note += f" See `[{done[nested]}]`."
        rows.append([f"`{name}`", describe_type(field.annotation), default, note])
    heading = f"## `[{title}]`" if title else "## Top level"
    return (
        [heading, format_table(["key", "values", "default", "meaning"], rows), *inner]
        if rows
        else inner
    )


def render_configuration() -> str:
    done: dict[type, str] = {}
    parts = render_section("", ProjectConfig, done) + render_section(
        "strategies.NAME", Strategy, done
    )
    parts += render_section("sources.NAME", SourceConfig, done)
    parts.append(
        "A shipped source is changed under its name. A new one gives a shipped name as its "
        "`kind`, and starts from that one's settings. Each kind below adds keys, or has other "
        "defaults. A `preset` gives an article's values to the keys that you leave unset."
    )
    for kind, (_, config) in sorted(get_source_kinds().items()):
        own = render_section(f"sources.{kind}", config, done, base_model=SourceConfig)
        variants = {
            name: settings
            for name, (like, settings) in get_registered_sources().items()
            if like == kind and settings
        }
        listed = [
            f"- `{name}` is this with {format_assignments(settings)}."
            for name, settings in variants.items()
        ]
        listed += [
            f'- `preset = "{name}"` gives {format_assignments(settings)}.'
            for name, settings in PRESETS.get(kind, {}).items()
        ]
        parts += [*own[:2], *(["\n".join(listed)] if listed else []), *own[2:]]
    return render_page(
        "Configuration",
        "Every key of `travel.toml`. A blank default means none, or that it follows the data.",
        parts,
    )


def render_features() -> str:
    groups = {name: group.notes for name, group in GROUPS.items()}
    groups |= {
        kind: source.feature_notes
        for kind, (source, _) in sorted(get_source_kinds().items())
        if source.feature_notes
    }
    parts = [
        f"## `{name}`\n\n"
        + format_table(["feature", "meaning"], [[f"`{key}`", note] for key, note in notes.items()])
        for name, notes in groups.items()
    ]
    lead = (
        "What a reranker can see, by group; `*` stands for any text. A feature exists where the "
        'data has its columns. `ranker = { without = ["lifts", "price"] }` switches off groups or '
        "single features."
    )
    return render_page("Ranking features", lead, parts)


def render_assets() -> str:
    with tempfile.TemporaryDirectory() as directory:
        definitions = travel_definitions(ensure_demo(Path(directory) / "demo"))
    groups = defaultdict(list)
    for asset in definitions.assets:
        spec, checks = asset.get_asset_spec(), ", ".join(check.name for check in asset.check_specs)
        by_period = "yes" if asset.partitions_def else ""
        groups[spec.group_name].append(
            [f"`{spec.key.path[-1]}`", by_period, spec.description, checks]
        )
    order = ["inputs", "catalogue", "recall", "topics", "embeddings", "ranking", "evaluation"]
    parts = [
        f"## {group}\n\n"
        + format_table(["asset", "by period", "what it is", "checks"], sorted(groups[group]))
        for group in dict.fromkeys([*order, *sorted(groups)])
    ]
    lead = (
        "The assets of the demo, which has them all. A project has those that its data supports. "
        "`travel-dagster show PROJECT ASSET` prints one."
    )
    return render_page("Assets", lead, parts)


def render_page(title: str, lead: str, parts: list[str]) -> str:
    return (
        re.sub(r" +\n", "\n", "\n\n".join([f"# {title}", NOTICE, inspect.cleandoc(lead), *parts]))
        + "\n"
    )


PAGES = {
    "configuration.md": render_configuration,
    "features.md": render_features,
    "assets.md": render_assets,
}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (Path(__file__).parent / name).write_text(write(), encoding="utf-8")
