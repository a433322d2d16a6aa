import html
import re
from html.parser import HTMLParser

import polars as pl
import pytest

from tests.projects import cli
from tests.report.conftest import MARKUP
from travel_dagster.api import Project
from travel_dagster.evaluation.choices import Choice
from travel_dagster.evaluation.leaderboard import BacktestResults
from travel_dagster.recall.base import get_registered_sources
from travel_dagster.report.breakdowns import compute_source_overlap
from travel_dagster.report.glossary import DESCRIPTIONS


def read_page(project):
    return (project / "report.html").read_text(encoding="utf-8")


def read_text(project, section=None):
    page = read_page(project)
    part = re.search(f'<section id="{section}">.*?</section>', page, re.S)[0] if section else page
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", part)).split())


def parse_elements(project):
    elements, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.feed(read_page(project))
    return elements


def test_it_opens_with_the_answer_and_the_leaderboards_figures(demo):
    project, answer = Project(demo), read_text(demo, "answer")
    best = project.table("leaderboard").filter(track="replayed").row(0, named=True)
    assert f"{best['strategy']} is live" in answer
    assert f"{best['ndcg']:.3f}NDCG@10" in answer
    assert f"{best['ndcg_gain']:+.3f}over {best['baseline']}" in answer
    assert best["baseline"] in ("viewed", "interest")
    figures = project.summary("release").figures
    assert figures["decision"].removeprefix(f"{figures['release']} is live. ") in answer


def test_its_verdicts_are_those_of_the_asset(demo):
    project = Project(demo)
    verdicts = project.table("verdicts").filter(track="replayed")
    stored = project.load("verdicts")["choices"]["replayed"]
    assert [Choice.from_artifact(choice).sentence for choice in stored.values()] == verdicts[
        "verdict"
    ].to_list()
    assert verdicts.height > 1
    for row in verdicts[1:].to_dicts():
        cells = rf"{row['segment']} [^.]*.*? {row['requests']:,}[\d,]+ {row['ship']}"
        assert re.search(cells, read_text(demo, "segments"))


def test_a_comparison_has_the_same_interval_in_every_output(demo):
    project = Project(demo)
    row = (
        project.table("leaderboard").filter(track="replayed", strategy="default").row(0, named=True)
    )
    bounds = row["ndcg_gain_low"], row["ndcg_gain_high"]
    verdict = project.table("verdicts").filter(track="replayed", segment="all")
    assert verdict.select("low", "high").row(0) == pytest.approx(bounds)
    assert "95%: {:+.3f} to {:+.3f}".format(*bounds) in read_text(demo, "answer")
    sentence = "95% interval {:+.4f} to {:+.4f}".format(*bounds)
    assert sentence in cli("compare", demo, "default", row["baseline"]).output
    assert sentence in project.summary("release").figures["decision"]


def test_the_demo_has_every_section_strategy_and_study(demo):
    project, text = Project(demo), read_text(demo)
    sections = [attributes["id"] for tag, attributes in parse_elements(demo) if tag == "section"]
    assert sections == [
        *("answer", "replayed", "segments", "changes", "trade_offs", "periods", "overlap"),
        *("logged", "deals", "scenarios", "topics", "tags", "embeddings", "categories"),
        *("features", "studies", "samples", "quality", "more", "glossary"),
    ]
    assert all(name in text for name in project.table("leaderboard")["strategy"])
    assert all(f"PROJECT {name}" in text for name in ("ablation", "route_experiment", "user_tags"))
    assert "The list on the map" in read_text(demo, "samples")


def test_it_states_the_assumptions_of_its_figures(demo, edge_cases):
    assert "This data is simulated" in read_text(demo, "answer")
    assert "corrected for position bias" in read_text(demo, "logged")
    assert "AUC is over the logged list" in read_text(demo, "logged")
    assert "AUC is over every item that a request could be offered" in read_text(demo, "replayed")
    assert not re.search("A sample of|city stands in", read_text(demo, "replayed"))
    assert "simulated" not in read_text(edge_cases)
    assert re.search(
        "A sample of 10 of the .* the next item's city stands in", read_text(edge_cases, "replayed")
    )


def test_it_states_what_its_shares_leave_out(edge_cases):
    project = Project(edge_cases)
    purchases = project.table("events").filter(event_type="purchase").sort("timestamp")
    start = re.search(r"since ([\d-]+)\.", read_text(edge_cases, "answer"))[1]
    is_repeat = ~pl.struct("user_id", "item_id").is_first_distinct()
    repeats = purchases.select(is_repeat.filter(pl.col("timestamp").cast(pl.String) >= start))
    expected = f"before: {repeats.to_series().sum()} of the other {repeats.height} purchase events"
    assert expected in read_text(edge_cases, "answer")
    item_count = project.table("events")["item_id"].n_unique()
    unseen_count = project.table("items").height - item_count
    expected = f"share of the {item_count} items .* leaves out {unseen_count} more"
    assert re.search(expected, read_text(edge_cases, "replayed"))


def test_it_shows_what_the_models_found(demo):
    project = Project(demo)
    assert all(words in read_text(demo, "topics") for words in project.table("topics")["words"])
    figures = project.summary("tags").figures
    family = f"family{figures['family: items']}{figures['family: items by spreading']}"
    assert f"{family}{figures['family: held-out precision']:.3f}" in read_text(demo, "tags")
    most_viewed = project.table("similar_listings").row(0, named=True)
    neighbour = f"{most_viewed['name']}{most_viewed['most_similar_name']} ("
    assert neighbour in read_text(demo, "embeddings")
    predicted_count = project.table("categories")["category_predicted"].sum()
    assert f"{predicted_count} of those got one from their name" in read_text(demo, "categories")


def test_every_shipped_source_has_a_line_in_the_glossary():
    assert get_registered_sources().keys() <= DESCRIPTIONS.keys()


def test_files_with_bad_rows_come_first(edge_cases):
    assert re.search("items.csv.*events.csv", read_text(edge_cases, "quality").split("encoding")[1])


def test_it_needs_no_network_and_names_no_user(demo):
    elements = parse_elements(demo)
    links = [
        value
        for _, attributes in elements
        for name, value in attributes.items()
        if re.search("href|src", name)
    ]
    assert links
    assert all(link.startswith("#") for link in links)
    assert not re.search(r"url\((?!#)|@import", read_page(demo))
    assert not set(Project(demo).table("users")["user_id"]) & set(
        re.split(r"[\s<>]", read_page(demo))
    )


def test_users_text_stays_text(edge_cases):
    assert "script" not in {tag for tag, _ in parse_elements(edge_cases)}
    assert MARKUP in read_text(edge_cases, "samples")
    assert MARKUP in read_text(edge_cases, "quality")


def test_three_columns_get_lists_without_a_map_and_the_missing_columns(bare):
    assert "<ol>" in read_page(bare)
    assert "map" not in read_text(bare, "samples")
    assert "impressionslogged" in read_text(bare, "more")


def test_a_deleted_report_comes_back_the_same(bare):
    page = read_page(bare)
    (bare / "report.html").unlink()
    cli("run", bare)
    assert read_page(bare) == page


def test_impressions_alone_lead_with_the_logged_lists(run_project):
    project = run_project(lambda tables: {"impressions": tables["impressions"]})
    assert "logged_order" in read_text(project, "logged")
    assert re.search("MRR@10.*logged lists", read_text(project, "answer"))


def test_nothing_measurable(run_project):
    events = pl.DataFrame(
        {"user_id": list("abc"), "item_id": list("xyx"), "timestamp": "2025-01-01 10:00"}
    )
    project = run_project(lambda _: {"events": events})
    assert "Nothing could be measured" in read_text(project, "answer")
    assert Project(project).export("users")["user_id", "item_id"].rows() == [
        ("a", "y"),
        ("b", "x"),
        ("c", "y"),
    ]
    assert set(Project(project).export("segments")["item_id"]) == {"x", "y"}


def test_overlap_by_hand():
    listed = [
        ("a", 0, "x"),
        ("a", 0, "y"),
        ("a", 1, "x"),
        ("a", 1, "z"),
        ("b", 0, "x"),
        ("b", 1, "y"),
    ]
    hits = [("a", 0, 1), ("a", 1, 1), ("b", 0, 1), ("b", 1, 0)]
    tables = (
        pl.DataFrame({"request": [0, 1]}),
        pl.DataFrame(hits, ["strategy", "request", "hit_rate"], orient="row"),
        pl.DataFrame(listed, ["strategy", "request", "item_id"], orient="row"),
        pl.DataFrame({"strategy": ["a", "b"]}),
    )
    backtests = BacktestResults(*(table.with_columns(period=pl.lit("p")) for table in tables), 3)
    assert compute_source_overlap(backtests, ["b", "a"]).rows() == [
        ("b", 0.5, 0, 1, 0.5),
        ("a", 1, 0.5, 0.25, 1),
    ]
