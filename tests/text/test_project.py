import io

import polars as pl
import pytest

from tests.projects import cli, configure, create_small_project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    tables = ("events", "items", "users", "deals")
    sources = ("topics", "tlda", "item_rank", "tags", "top_tag")
    path = create_small_project(tmp_path_factory.mktemp("text"), tables=tables)
    configure(path, sources={name: {"enabled": True} for name in sources})
    configure(
        path, sources={"tags": {"rules": {"ski": {"categories": ["ski resort"], "spread": False}}}}
    )
    cli("run", path)
    return path


def show_asset(project, asset):
    return pl.read_csv(io.StringIO(cli("show", project, asset, "--format", "csv").stdout))


def test_missing_categories_are_filled_and_the_analysis_assets_have_rows(project):
    items, completed = show_asset(project, "items"), show_asset(project, "categories")
    predicted = completed.filter("category_predicted")["item_id"]
    uncategorised = items.filter(pl.col("category").is_null())["item_id"]
    assert len(predicted) > 0
    assert set(predicted) <= set(uncategorised)
    for asset in ("user_tags", "trip_stages", "travel_profile", "route_experiment", "route_sweeps"):
        assert show_asset(project, asset).height


def test_a_request_for_a_tag_gets_only_items_with_it(project, tmp_path):
    requests = pl.DataFrame({"request_id": ["family", "ski"]}).with_columns(
        tag="request_id", timestamp=pl.lit("2026-03-02")
    )
    requests.write_csv(tmp_path / "requests.csv")
    cli(
        "recommend",
        project,
        "--requests",
        tmp_path / "requests.csv",
        "-k",
        3,
        "--out",
        tmp_path / "out.csv",
    )
    recommended = pl.read_csv(tmp_path / "out.csv").select("item_id", tag="request_id")
    assert (
        recommended.join(show_asset(project, "tags"), on=["item_id", "tag"], how="semi").height == 6
    )
