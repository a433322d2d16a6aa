import shutil

import pytest

from tests.projects import cli
from travel_dagster.errors import DamagedFileError
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release import Release
from travel_dagster.project.release_files import load_release, rewrite_release
from travel_dagster.release.log import ReleaseLog


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-9])


def find_file(directory, pattern):
    return max(directory.glob(pattern), key=lambda path: path.stat().st_size)


@pytest.fixture
def log(project):
    """With the run's release, and a copy of it named "second", which is live."""
    log = ReleaseLog(ProjectFolder(project))
    shutil.copytree(log.directory / log.live, log.directory / "second")
    log.publish("second", "live", "")
    return log


@pytest.mark.parametrize(
    ("pattern", "damage_file"),
    [
        ("content/*.npy", flip_byte),
        ("content/*.parquet", truncate_file),
        ("content/index.json", lambda path: path.unlink()),
        ("release.json", flip_byte),
        ("release.json", truncate_file),
    ],
)
def test_the_last_intact_release_answers_and_the_file_is_named(project, log, pattern, damage_file):
    first_name, path = log.find_previous(), find_file(log.directory / "second", pattern)
    damage_file(path)
    release = Release.current(ProjectFolder(project))
    assert release.name == first_name and str(path) in release.problems[0]
    assert log.roll_back() == first_name
    with pytest.raises(DamagedFileError, match=path.name):
        log.promote("second")


def test_a_damaged_pointer_falls_back_on_the_log(project, log):
    truncate_file(log.directory / "current.json")
    release = Release.current(ProjectFolder(project))
    assert release.name == "second" and "current.json" in release.problems[0]


def test_a_damaged_catalogue_is_reported(project):
    truncate_file(project / "releases/catalogue.parquet")
    assert "catalogue.parquet" in Release.current(ProjectFolder(project)).problems[0]


def test_a_run_writes_a_damaged_release_again(project):
    path = find_file(project / "releases", "*/content/*.npy")
    flip_byte(path)
    output = cli("export", project, "cities", "--out", project / "out.csv", succeeds=False).output
    assert f"{path} is damaged" in output
    cli("run", project)
    assert Release.current(ProjectFolder(project)).problems == []


def test_a_rewritten_release_has_new_checksums_and_no_old_file(project):
    release = Release.current(ProjectFolder(project))
    rewrite_release(release.directory, lambda content: content | {"extra": b"bytes"})
    description, content = load_release(release.directory)
    assert content["extra"] == b"bytes" and description["serves"] == release.description["serves"]
    assert not (release.directory / "content").exists() and release.is_outdated()
