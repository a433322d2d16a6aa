import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def test_they_are_stored_without_outputs():
    assert len(NOTEBOOKS) == 5
    for path in NOTEBOOKS:
        assert not any(
            cell.get("outputs") or cell.get("execution_count")
            for cell in nbformat.read(path, 4).cells
        )


@pytest.mark.parametrize(
    ("project", "without_plots"), [("demo", []), ("bare", ["3_topics_tags_embeddings"])]
)
def test_they_run_and_draw(project, without_plots, request, monkeypatch, tmp_path):
    directory, paths = request.getfixturevalue(project), NOTEBOOKS[:-1]
    if project == "bare":  # The last notebook trains rerankers and stores results.
        directory, paths = shutil.copytree(directory, tmp_path / "project"), NOTEBOOKS
    monkeypatch.setenv("TRAVEL_DAGSTER_PROJECT", str(directory))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = {path.stem: nbformat.read(path, 4).cells for path in paths}
    # One kernel, cleared between the notebooks, saves importing everything five times.
    joined = nbformat.v4.new_notebook()
    joined.cells = [
        cell for own in cells.values() for cell in (nbformat.v4.new_code_cell("%reset -f"), *own)
    ]
    NotebookClient(joined, timeout=600, kernel_name="python3").execute()
    for name, own in cells.items():
        outputs = [output for cell in own for output in cell.get("outputs", [])]
        assert any("image/svg+xml" in output.get("data", {}) for output in outputs) == (
            name not in without_plots
        )
        assert not [output.text for output in outputs if output.get("name") == "stderr"]
