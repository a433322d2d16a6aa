"""Plugins from source text, and the examples of docs/extending.md."""

from dataclasses import replace
from pathlib import Path
from textwrap import dedent

from tests.manual.pages import ROOT, extract_blocks
from travel_dagster.core.plugin_files import load_plugins
from travel_dagster.engine.engine import Engine

IMPORTS = "import polars as pl\nfrom travel_dagster.plugins import feature, filter, source\n"


def load_code(code):
    """Return the plugins of `code`, which starts at line 3 of my_plugins.py."""
    return load_plugins(Path("project"), {"my_plugins.py": IMPORTS + dedent(code).lstrip()})


def read_examples(*markers):
    """Return the Python examples of the extension guide that contain one of `markers`."""
    blocks = extract_blocks(ROOT / "docs/extending.md")
    examples = [text for language, text in blocks if language == "python"]
    return "\n\n".join(text for text in examples if any(marker in text for marker in markers))


def add_plugins(engine, code):
    knowledge = replace(engine.knowledge, plugins=load_code(code))
    return Engine(knowledge, engine.rules, engine.strategies)
