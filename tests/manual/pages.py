"""The examples in README.md and docs/."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELLS = ("sh", "console")
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def extract_blocks(page, runnable_only=False):
    """Return the language and text of each fenced code block of `page`.

    `runnable_only` omits output (`text`), and each block after a `<!-- not run: REASON -->` line.
    """
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (language, text)
        for skip_marker, language, text in blocks
        if not (runnable_only and (skip_marker or language == "text"))
    ]


def extract_commands(text):
    """Return the commands in `text`, without comments. With `$` prompts, other lines are output."""
    lines = text.replace("\\\n", " ").splitlines()
    prompted = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")] or lines
    arguments = (shlex.split(line, comments=True) for line in prompted)
    return [shlex.join(words) for words in arguments if words]


def extract_inline_commands(page):
    return re.findall(r"`(travel-dagster [^`]+)`", page.read_text(encoding="utf-8"))
