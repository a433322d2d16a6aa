import shutil

import pytest

from travel_dagster.recall.als import ALS
from travel_dagster.store import code_version

STAGES = {"als": [ALS], "reranker": ["rank"], "library": [], "report": ["report"]}


def clear_caches():
    for function in vars(code_version).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def compute_versions():
    clear_caches()
    return {name: code_version.compute_code_version(*code) for name, code in STAGES.items()}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package's source, which the versions are computed from."""
    ignore = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(code_version.PACKAGE_DIRECTORY, tmp_path / "package", ignore=ignore)
    monkeypatch.setattr(code_version, "PACKAGE_DIRECTORY", copy)
    yield copy
    clear_caches()


def test_an_edit_changes_the_versions_of_the_stages_that_use_the_file(package):
    expected_changes = {
        "service/app.py": set(),
        "report/report.css": {"report"},
        "recall/als.py": {"als", "library"},
        "rank/softmax.py": {"reranker", "library", "report"},
        "dataset/catalogue.py": set(STAGES),
    }
    versions = compute_versions()
    for name, expected in expected_changes.items():
        with (package / name).open("a") as file:
            file.write("\n")
        previous, versions = versions, compute_versions()
        assert {stage for stage in STAGES if versions[stage] != previous[stage]} == expected, name
