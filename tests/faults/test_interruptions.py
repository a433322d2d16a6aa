"""Whatever stops a run, the current release still answers and the next run completes."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import cli
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import read_live_name

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")

KILLED_WHILE_RANKING = """
import os, pathlib, signal
replace = pathlib.Path.replace
def replace_or_die(draft, path):
    if "reranker" in path.parts:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(draft, path)
pathlib.Path.replace = replace_or_die
"""
# Past this size the kernel fails a write as on a full disk, in Polars, NumPy and SQLite alike.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"


def start_run(project, prelude=""):
    program = f"{prelude}\nfrom travel_dagster.cli import main\nmain()"
    command = [sys.executable, "-B", "-c", program, "run", project]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def get_answers(project):
    out = project.parent / "lists.csv"
    cli("recommend", project, "--requests", project.parent / "requests.csv", "--out", out)
    return out.read_text(encoding="utf-8")


def get_live_release(project):
    return read_live_name(project / "releases")


def run_to_completion(project):
    cli("run", project)
    assert ProjectFolder(project).is_up_to_date()
    assert not [draft for draft in project.rglob(".writing-*") if draft.is_dir()]
    return get_live_release(project)


def test_a_kill_at_any_write(outdated, tmp_path, monkeypatch):
    """Every write ends in a rename, so copies taken before each are all that a kill can leave."""
    before, copies, replace = get_answers(outdated), [], Path.replace

    def link(source, target):
        # Stored files never change in place, so a link is as good as a copy. Linking an input
        # file would change its ctime while the run reads it.
        is_input = Path(source).parent.name == "data"
        return shutil.copy2(source, target) if is_input else Path(target).hardlink_to(source)

    def copy_then_replace(draft, path):
        copy = tmp_path / f"kill-{len(copies)}"
        shutil.copytree(
            outdated.parent,
            copy,
            copy_function=link,
            ignore=shutil.ignore_patterns(".dagster", ".lock"),
        )
        copies.append(copy / "project")
        return replace(draft, path)

    with monkeypatch.context() as patch:
        # A copy is consistent only if no other thread writes meanwhile.
        patch.setattr("travel_dagster.core.threads.THREADS", 1)
        patch.setattr(Path, "replace", copy_then_replace)
        finished = run_to_completion(outdated)
    after = get_answers(outdated)
    assert after != before
    assert len(copies) > 20
    for project in copies[::4] + copies[-8:]:
        assert get_answers(project) == (after if get_live_release(project) == finished else before)
    while_publishing = next(
        project for project in copies if any((project / "releases").glob(".writing-*"))
    )
    for project in (copies[len(copies) // 2], while_publishing):
        assert run_to_completion(project) == finished
        assert get_answers(project) == after


@posix
@pytest.mark.slow
def test_a_real_kill(outdated):
    before, old = get_answers(outdated), get_live_release(outdated)
    run = start_run(outdated, KILLED_WHILE_RANKING)
    output = run.communicate()[0]
    assert run.returncode == -signal.SIGKILL, output
    assert get_answers(outdated) == before
    assert run_to_completion(outdated) != old


@posix
@pytest.mark.parametrize("size", [2_000, 400_000], ids=["in the store", "in the run history"])
def test_a_full_disk(outdated, size):
    before, old = get_answers(outdated), get_live_release(outdated)
    run = start_run(outdated, LIMIT_FILE_SIZE.format(size))
    output = run.communicate()[0]
    assert run.returncode == 1, output
    assert get_answers(outdated) == before
    assert run_to_completion(outdated) != old
    assert "Traceback" not in output, output


def test_two_runs_at_once(outdated):
    old = get_live_release(outdated)
    runs = [start_run(outdated), start_run(outdated)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert get_live_release(outdated) != old
    assert ProjectFolder(outdated).is_up_to_date()
    assert get_answers(outdated).count("\n") == 51


def test_a_moved_project_has_nothing_to_redo(published, tmp_path):
    before = get_answers(published)
    moved = published.parent.rename(tmp_path / "新 [folder] 50%") / "project"
    assert "up to date" in cli("run", moved).output
    assert get_answers(moved) == before


def test_a_release_answers_without_the_data(published):
    before = get_answers(published)
    shutil.rmtree(published.parent / "data")
    assert get_answers(published) == before
    assert "events.csv does not exist" in cli("run", published, succeeds=False).output


@pytest.mark.parametrize("marker", [".store/format.json", "releases/*/release.json"])
def test_a_newer_format_is_refused_by_name(published, marker):
    (path,) = published.glob(marker)
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format": 99}))
    arguments = (
        "--requests",
        published.parent / "requests.csv",
        "--out",
        published.parent / "lists.csv",
    )
    message = cli("recommend", published, *arguments, succeeds=False).output
    assert f"{path.parent} has format 99" in message


def test_bad_input_stops_every_run_until_it_is_fixed(published):
    before, items = get_answers(published), published.parent / "data/items.csv"
    valid_text = items.read_text(encoding="utf-8")
    duplicate_row = valid_text.splitlines()[1].replace(",", ",Other ", 1)
    items.write_text(f"{valid_text}{duplicate_row}\n", encoding="utf-8")
    for _ in range(2):
        message = cli("run", published, succeeds=False).output
        assert f"items.csv line {valid_text.count(chr(10)) + 1}, column item_id" in message
    assert get_answers(published) == before
    items.write_text(valid_text, encoding="utf-8")
    run_to_completion(published)
    assert get_answers(published) == before
