import json
import re
import shutil
from datetime import UTC, datetime
from urllib.parse import urlencode

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.browser import open_browser_page
from tests.projects import configure
from tests.service.servers import DEBUG_TOKEN, build_event, wait_until
from travel_dagster import Project
from travel_dagster.project.folder import ProjectFolder
from travel_dagster.project.release_files import rewrite_release
from travel_dagster.release.log import ReleaseLog

MARKUP = '"><img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def page():
    with open_browser_page() as page:
        yield page


def open_page(page, client, **query):
    page.goto(f"{client.base_url}/debug?{urlencode({'token': DEBUG_TOKEN, **query})}")


def list_shown_ids(panel):
    return [row.get_attribute("data-item") for row in panel.locator("[data-item]").all()]


def get_warnings(page):
    return " ".join(page.get_by_role("status").all_inner_texts())


def submit_form(page, button="Recommend", **fields):
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(str(value))
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()


def test_two_strategies_side_by_side(page, client, items):
    location = items["beijing-2"]
    client.post_events(
        build_event("debugged", "beijing-0", "purchase", timestamp="2026-03-01 09:00")
    )
    request = {
        "user_id": "debugged",
        "city": "Beijing",
        "lat": location["lat"],
        "lon": location["lon"],
        "timestamp": "2026-03-01 10:00",
    }
    open_page(page, client)
    page.select_option("[name=strategy]", "default")
    page.select_option("[name=against]", "hot_sales")
    submit_form(
        page,
        **dict(
            zip(("User", "City", "Latitude", "Longitude", "Time"), request.values(), strict=True)
        ),
    )

    left, right = page.locator("section").all()
    for panel, strategy in ((left, "default"), (right, "hot_sales")):
        assert list_shown_ids(panel) == client.recommend_ids(**request, strategy=strategy)
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    best, row = (
        client.recommend(**request, strategy="default")["items"][0],
        left.locator("tbody tr").first,
    )
    for text in (
        items[best["item_id"]]["name"],
        "km from the user",
        best["sources"][0],
        f"{best['score']:.3f}",
    ):
        assert text in row.inner_text()
    contributions = left.locator(".feature").all_inner_texts()
    assert len(contributions) == 30 and "source_mixture" not in "".join(contributions)
    assert all(
        re.fullmatch(r"[+-]\d\S+ \S+ = \S+ \(mean \S+\)\s+\S.+", text) for text in contributions
    )
    assert page.locator("svg g").count() == 20 and page.locator("svg circle").count() == 1
    left.get_by_text("purchased: 1").click()
    with page.expect_navigation():
        left.locator(".removed").get_by_role("button", name=items["beijing-0"]["name"]).click()
    assert "removed by purchased" in left.locator(".why").inner_text()

    page.select_option("[name=scenario]", "similar_items")
    submit_form(page)
    assert "needs item_id" in page.get_by_role("alert").inner_text()


def test_the_whole_history_is_listed_with_posted_events_marked(page, client, items):
    log = client.service.state.engines["places"][1]
    event_counts = log.offsets[1:] - log.offsets[:-1]
    user_id = client.engine.catalogue.vocabularies["user"].values[event_counts.argmax()]
    client.post_events(*(build_event(user_id, "beijing-3", "cart") for _ in range(201)))
    open_page(page, client, user_id=user_id)
    rows = page.locator(".history tbody tr")
    assert rows.count() == event_counts.max() + 201
    assert rows.filter(has=page.locator("mark")).count() == 201
    assert items["beijing-3"]["name"] in rows.first.inner_text()


def test_parts_candidates_and_an_empty_list(page, client):
    open_page(page, client, scenario="search_one_result", item_id="beijing-0", k=60)
    headings = page.locator(".part").all_inner_texts()
    assert len(headings) > 1 and "From part 1 (sources = [item_cf]" in headings[0]

    candidates = [{"item_id": "beijing-9", "discount": 0.5}, "unlisted", "beijing-0", "beijing-1"]
    open_page(page, client)
    submit_form(page, Candidates=json.dumps(candidates), Exclude="beijing-1, beijing-2")
    assert list_shown_ids(page) == client.recommend_ids(candidates=candidates[:3])
    assert "arrived at position 2" in page.locator("[data-item=unlisted]").inner_text()
    submit_form(page, "Explain", **{"Why is this item shown, or not?": "beijing-30"})
    assert "not among the request's candidates" in page.locator(".why").inner_text()

    open_page(page, client, scenario="hotel_search", query="xyz")
    assert "needs a query that names a sight" in page.locator(".empty").inner_text()


def test_unknown_values_get_a_suggestion(page, client, items):
    user_id = client.engine.catalogue.vocabularies["user"].values[0]
    misspelt = {"city": "Bejing", "category": "musem", "user_id": user_id.upper()}
    open_page(page, client, **misspelt, item_id="bejing-12", why=items["beijing-7"]["name"])
    for expected in ("Beijing", "museum", user_id, "beijing-12", "beijing-7"):
        assert f"Did you mean {expected!r}" in get_warnings(page)
    open_page(page, client, city="beijing", category="museum", user_id=user_id)
    assert get_warnings(page) == ""


def test_a_served_request_is_replayed_by_its_release(page, start_server):
    client = start_server(
        scenarios={"filter_page": {"exploration": {"share": 1, "min_events": 50}}}
    )
    directory = client.project_directory
    client.post_events(build_event("complainer", "beijing-4"))
    request = {"user_id": "complainer", "city": "Beijing", "exclude": ["beijing-0"], "k": 7}
    response = client.recommend(**request, scenario="filter_page", companions="family", guests=1)
    served_ids, old_name = [item["item_id"] for item in response["items"]], response["release"]
    empty_id = client.recommend(scenario="hotel_search", query="xyz")["request_id"]
    served_time = datetime.now(UTC)
    client.post_events(build_event("complainer", served_ids[0], "purchase"))

    new_directory = shutil.copytree(directory / "releases" / old_name, directory / "releases/new")
    rewrite_release(new_directory, lambda content: content | {"rerankers": {}})
    wait_until(lambda: datetime.now(UTC).replace(microsecond=0) > served_time)
    ReleaseLog(ProjectFolder(directory)).publish("new", "live", "A test.")
    wait_until(lambda: client.recommend()["release"] == "new")

    open_page(page, client)
    submit_form(page, "Look up", **{"Served request": response["request_id"]})
    assert list_shown_ids(page) == served_ids and page.locator(".feature").count()
    assert f"Release {old_name} answers" in get_warnings(page)
    assert "is the list that was served" in page.locator(".served").inner_text()
    assert page.locator("[data-item] mark", has_text="exploration").count() == 1
    assert page.input_value("[name=companions]") == "family"

    client.service.write_log()
    open_page(page, client, request_id=empty_id)
    assert "names a sight" in page.locator(".empty").inner_text()
    project = Project(directory)
    explanation = project.explain(served_ids[2], request_id=response["request_id"])
    assert (explanation.rank, explanation.release) == (3, old_name)
    assert explanation.history["item_id", "posted"].rows() == [("beijing-4", True)]
    assert project.explain(**request, timestamp=served_time).release == old_name
    assert project.explain(**request).release == "new"
    assert "No release was live" in project.explain(timestamp="2026-01-01").sentence

    configure(directory, rules={"blacklist": [served_ids[1]]})
    open_page(page, client, request_id=response["request_id"])
    assert f"differs from the served list, which was: {served_ids[0]}" in get_warnings(page)
    open_page(page, client, request_id="unknown")
    assert "No served request" in page.get_by_role("alert").inner_text()


def test_faults_are_shown_and_open_no_breaker(page, start_server, monkeypatch):
    client = start_server(service={"failures": 1})
    engine = client.engine
    marked = {"pinned": ("beijing-20",), "promoted": {"beijing-21": 100}}
    engine.strategies["default"] = engine.strategies["default"].model_copy(update=marked)
    with monkeypatch.context() as patch:
        patch.setattr(engine.knowledge.sources["hot_sales"].source, "recall", lambda _: 1 / 0)
        patch.setattr(engine.knowledge.sources["best_sellers"].breaker, "slow_seconds", 0)
        open_page(page, client, city="Beijing")
    assert "source:hot_sales failed with ZeroDivisionError" in get_warnings(page)
    assert client.get("/health").json()["status"] == "ok"
    assert page.locator("[data-item=beijing-20] mark").all_inner_texts() == ["pinned"]
    assert page.locator("[data-item=beijing-21] mark").first.inner_text().startswith("promoted")

    (client.project_directory / "travel.toml").write_text("[rules", "utf-8")
    engine.catalogue.items = engine.catalogue.items.with_columns(name=pl.lit(MARKUP))
    open_page(page, client)
    assert re.search("not valid TOML.*still in force", page.get_by_role("alert").inner_text())

    submit_form(page, Query=MARKUP, User=MARKUP, City="Beijing")
    assert page.locator("tbody b").first.inner_text() == page.input_value("[name=query]") == MARKUP
    assert MARKUP in get_warnings(page) and page.locator("img").count() == 0
    submit_form(page, Tag=MARKUP)
    assert MARKUP in page.get_by_role("alert").last.inner_text()
    assert page.locator("img").count() == 0


def test_the_api_reference_needs_no_other_host_and_takes_the_token(page, client):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{client.base_url}/docs")
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible(timeout=120_000)
    assert all(url.startswith((str(client.base_url), "data:")) for url in urls)
    paths = client.get("/openapi.json").json()["paths"]
    open_paths = [path for path, methods in paths.items() if "security" not in str(methods)]
    assert open_paths == ["/health"]
