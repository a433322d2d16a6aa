"""Simulated data, and the demo project on it."""

from pathlib import Path

from filelock import FileLock

from travel_dagster.config.project import FILE_NAME
from travel_dagster.errors import TravelError
from travel_dagster.ingest.file_config import list_data_files
from travel_dagster.project.starter import SIMULATED_MARKER, init_project
from travel_dagster.simulator import write_simulation
from travel_dagster.store.files import write_text

EVENTS = 30_000
EXPERIMENTS = """
[rules]
blacklist_where = { category = ["travel agency"] }

[strategies.meituan]  # the article's recipe: rows up to the last click, 1:10, binary
learns_from = "impressions"
ranker = "meituan"

[strategies.airbnb]  # LambdaMART on graded utility
learns_from = "impressions"
sources = ["best_sellers", "viewed", "similar_listings", "listing_types"]
ranker = "airbnb"
"""


def write_simulated_data(directory: Path, events: int, seed: int = 0, stays: bool = False) -> None:
    """Write about `events` simulated events and their tables, unless real data would be lost."""
    if (
        directory.is_dir()
        and list_data_files(directory)
        and not (directory / SIMULATED_MARKER).exists()
    ):
        raise TravelError(
            f"{directory} already holds data that was not simulated. Choose an empty directory."
        )
    write_text(directory / SIMULATED_MARKER, f"events = {events}\nseed = {seed}\n")
    for path in directory.glob("availability.*"):  # An earlier simulation may have had stays.
        path.unlink()
    write_simulation(directory, events, seed, stays)


def ensure_demo(directory: Path) -> Path:
    """Create the demo project in `directory` unless it exists, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    # Dagster loads the definitions in several processes at once.
    with FileLock(directory / ".demo.lock"):
        path = directory / FILE_NAME
        if not path.exists():
            write_simulated_data(directory / "data", EVENTS)
            init_project(directory, directory / "data", "Asia/Shanghai")
            inferred_settings = path.read_text(encoding="utf-8").partition("\n# [rules]")[0]
            write_text(path, inferred_settings + EXPERIMENTS)
    return directory
