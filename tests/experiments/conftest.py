import shutil

import pytest

from tests.projects import cli, create_small_project

FAMILIES = {"families": {"context": {"companions": ["family"]}}, "nobody": {"city": ["Atlantis"]}}


@pytest.fixture(scope="session")
def measured(tmp_path_factory):
    """A small project after one run. Tests that change it use `project`."""
    strategies = {"default": {"ranker": {"trees": 0}}}
    project = create_small_project(
        tmp_path_factory.mktemp("lab"), 20_000, strategies=strategies, segments=FAMILIES
    )
    cli("run", project)
    return project


@pytest.fixture
def project(measured, tmp_path):
    return shutil.copytree(measured.parent, tmp_path / "copy") / measured.name
