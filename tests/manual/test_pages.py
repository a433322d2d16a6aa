"""The links, commands and settings in the manual exist."""

import re
import runpy
import shlex
import tomllib

import click
import pytest

from tests.manual.pages import (
    PAGES,
    ROOT,
    SHELLS,
    extract_blocks,
    extract_commands,
    extract_inline_commands,
)
from travel_dagster.cli import main
from travel_dagster.config.project import ProjectConfig, validate_settings

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_extractors_find_examples():
    """The tests of single pages loop over these results, and would pass if there were none."""
    blocks = [block for page in PAGES for block in extract_blocks(page)]
    assert {"sh", "toml", "python"} <= {language for language, _ in blocks}
    assert any(extract_inline_commands(page) for page in PAGES)
    assert extract_commands("$ travel-dagster run demo  # comment\noutput") == [
        "travel-dagster run demo"
    ]


def test_the_generated_pages_are_current():
    for name, generate in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / name).read_text(encoding="utf-8") == generate(), "run `make docs`"


def extract_links(page):
    """Return the path and the anchor, either of which may be empty, of each relative link."""
    return re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8"))


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@every_page
def test_link_targets_exist(page):
    for path, anchor in extract_links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    listed = {index.parent / path for path, _ in extract_links(index)}
    assert set(PAGES[1:]) - listed == {index}


@every_page
def test_commands_and_their_options_exist(page):
    """This includes inline commands, and those that test_examples.py does not run."""
    lines = [
        line
        for language, text in extract_blocks(page)
        if language in SHELLS
        for line in extract_commands(text)
    ]
    for _, name, *words in (
        shlex.split(line)
        for line in [*lines, *extract_inline_commands(page)]
        if line.startswith("travel-dagster ")
    ):
        command = main.get_command(click.Context(main), name)
        assert command, name
        options = {
            spelling
            for option in command.params
            for spelling in (*option.opts, *option.secondary_opts)
        }
        assert {word.strip("[]") for word in words if re.match(r"\[?--?[a-z]", word)} <= options, (
            name
        )


@every_page
def test_settings_exist(page):
    for text in (text for language, text in extract_blocks(page) if language == "toml"):
        validate_settings(
            ProjectConfig, {**tomllib.loads(text), "tables": {"events": {"path": "events.csv"}}}
        )
