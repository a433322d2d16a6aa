import re
import shutil

import polars as pl
import pytest

from tests.browser import open_browser_page
from tests.projects import cli, configure
from travel_dagster.api import Project
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.release.log import ReleaseLog
from travel_dagster.report.file import refresh_release_status

GREEN, RED = "rgb(31, 122, 74)", "rgb(180, 35, 24)"
A4_POINTS, A4_CONTENT_PIXELS = (595, 842), 703


@pytest.fixture(scope="module")
def page(demo, edge_cases, held):
    """The projects run first, because Playwright occupies the event loop that Dagster uses."""
    with open_browser_page() as page:
        yield page


def open_report(page, project, width=1100, media="screen"):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto((project / "report.html").as_uri())


def read_element(page, selector):
    return " ".join(page.locator(selector).first.inner_text().split())


def count_coloured(page, colour, selector="body *"):
    script = "(all, colour) => all.filter(each => getComputedStyle(each).color == colour).length"
    return page.locator(selector).evaluate_all(script, colour)


def list_badges(page):
    return set(page.locator(".role").all_text_contents())


@pytest.fixture(scope="module")
def held(bare, tmp_path_factory):
    """A project whose second release routes all traffic to five pinned, unpopular items."""
    root = shutil.copytree(bare.parent, tmp_path_factory.mktemp("held") / "copy")
    project = root / "project"
    counts = pl.read_csv(root / "data/events.csv")["item_id"].value_counts()
    pinned = counts.sort("count", "item_id")["item_id"].head(5).to_list()
    configure(
        project,
        strategies={"campaign": {"sources": ["best_sellers"], "pinned": pinned}},
        scenarios={"guess_you_like": {"strategy": "campaign"}},
    )
    cli("run", project)
    return project


def test_the_top_follows_a_hold_a_promotion_and_a_rollback(page, held):
    log = ReleaseLog(ProjectFolder(held))
    new, old = log.read_latest_decisions()
    old_strategy = log.read_description(old)["serves"]
    open_report(page, held)
    assert read_element(page, "h1") == "The new release is held back"
    assert f"Release {old} answers with {old_strategy}." in read_element(page, "#live")
    assert f"Release {new} would answer with campaign." in read_element(page, "#proposed")
    assert "campaign is worse than" in read_element(page, "#decision")
    assert re.search(f"is worse than .* worse than release {old}", read_element(page, "#result"))
    assert "returning, by " in read_element(page, "#worse")
    assert list_badges(page) == {"proposed"}
    assert not count_coloured(page, GREEN, "#answer *")

    cli("promote", held)
    open_report(page, held)
    assert read_element(page, "h1") == "campaign is live"
    assert f"Release {new} answers with campaign." in read_element(page, "#live")
    assert "Promoted by hand" in read_element(page, "#decision")
    assert "is worse than" in read_element(page, "#result")
    assert list_badges(page) == {"served"}

    configure(held, scenarios={"guess_you_like": {"segments": {"new": "best_sellers"}}})
    refresh_release_status(ProjectFolder(held))
    open_report(page, held)
    assert read_element(page, "h1") == "campaign (best_sellers for new) is live"
    assert list_badges(page) == {"measured"}

    cli("rollback", held)
    open_report(page, held)
    assert read_element(page, "h1") == "The new release was rolled back"
    assert f"Release {old} answers with {old_strategy} (best" in read_element(page, "#live")
    assert "It is not live" in read_element(page, "#proposed")
    assert list_badges(page) == {"withdrawn"}


def test_segments_show_the_served_strategy_and_not_the_best(page, held):
    open_report(page, held)
    row = page.locator("#segments tr", has_text="returning")
    assert re.match(r"returning\sworse, −.*\scampaign\s", row.inner_text(), re.DOTALL)
    assert count_coloured(page, RED, "#segments *")
    assert not count_coloured(page, GREEN, "#segments *")


def test_the_changes_give_metrics_settings_and_list_movement(page, held):
    open_report(page, held)
    leaderboard = Project(held).table("leaderboard")
    ndcg = dict(leaderboard.select("strategy", "ndcg").rows())
    _, old_strategy, new_strategy = read_element(page, "#changes tr:nth-child(2)").split()
    changes = read_element(page, "#changes")
    assert f"NDCG {ndcg[old_strategy]:.3f} {ndcg[new_strategy]:.3f} −" in changes
    assert 'strategies.campaign.sources = ["best_sellers"]' in changes
    replaced, new_first, identical = map(
        float, re.findall(r"([\d.]+)%", read_element(page, "#movement"))
    )
    assert replaced >= 45 and new_first >= 95 and identical == 0


def test_nothing_is_green_with_too_few_users(page, edge_cases):
    open_report(page, edge_cases)
    assert "Too few users" in read_element(page, "#result")
    assert not count_coloured(page, GREEN) and not count_coloured(page, RED)


def test_the_contents_and_every_other_link_lead_somewhere(page, demo):
    open_report(page, demo)
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
    script = (
        "links => links.map(link => link.hash).filter(id => !document.getElementById(id.slice(1)))"
    )
    assert page.locator("a").evaluate_all(script) == []
    assert all(page.locator("#glossary dd").all_inner_texts())
    page.get_by_role("link", name="Data quality").click()
    assert page.locator("#quality").bounding_box()["y"] == pytest.approx(0, abs=1)


def test_a_row_keeps_its_name_on_a_phone(page, demo):
    open_report(page, demo, width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for section in ("replayed", "segments"):
        cells = page.locator(f"#{section} tr").nth(1).locator("td")
        cells.last.scroll_into_view_if_needed()
        name, figure = cells.first.bounding_box(), cells.last.bounding_box()
        assert 0 <= name["x"] < name["x"] + name["width"] <= figure["x"] < 390


def test_print_opens_folded_sections_and_fits_a4(page, demo):
    open_report(page, demo)
    folded = page.locator("details:not([open]) table").first
    assert not folded.is_visible()
    open_report(page, demo, width=A4_CONTENT_PIXELS, media="print")
    script = "all => all.every(each => each.checkVisibility())"
    assert page.locator("details :is(table, svg, ol)").evaluate_all(script)
    script = "all => Math.max(...all.map(each => each.getBoundingClientRect().right))"
    assert page.locator("table, svg").evaluate_all(script) <= A4_CONTENT_PIXELS + 1
    pdf = page.pdf(prefer_css_page_size=True, page_ranges="1")
    size = re.search(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)", pdf).groups()
    assert tuple(map(float, size)) == pytest.approx(A4_POINTS, abs=1)
