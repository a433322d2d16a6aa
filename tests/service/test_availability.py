"""Stays in requests, and `POST /availability`."""

import pytest

from travel_dagster.api import Project

# No other test asks for these nights, so the shared service can take the updates.
STAY = {"city": "Beijing", "check_in": "2031-05-01", "check_out": "2031-05-03"}


def test_an_update_holds_for_the_next_request_and_for_other_processes(client):
    sold_out, expensive, departed, *_ = client.recommend_ids(**STAY, max_price=5000)
    rows = [
        {"item_id": sold_out, "date": "2031-05-02", "available": False},
        {"item_id": expensive, "date": "2031-05-01", "price": 10_001},
        {"item_id": departed, "date": "2031-05-03", "available": 0},
        {"item_id": "brand-new", "date": "2031-05-01", "available": 0, "units": 0},
    ]
    assert client.post("/availability", json=rows).json() == {
        "accepted": 4,
        "outdated": 0,
        "unknown_items": ["brand-new"],
        "ignored": ["units"],
    }
    project = Project(client.project_directory)
    for item_ids in (
        client.recommend_ids(**STAY, max_price=5000),
        project.recommend(**STAY, max_price=5000)["item_id"].to_list(),
        project.export("cities", **STAY, max_price=5000)["item_id"].to_list(),
    ):
        assert len(item_ids) == 10
        assert not {sold_out, expensive} & set(item_ids)
    candidates = [sold_out, expensive, departed, "brand-new", "unheard-of"]
    reranked = client.recommend_ids(**STAY, candidates=candidates)
    assert set(reranked) == {expensive, departed, "unheard-of"}


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/recommend", STAY | {"check_out": "2031-04-30"}, "2031-04-30 is before check_in"),
        ("/recommend", STAY | {"check_out": "2034-05-03"}, "is more than 365 days after"),
        ("/recommend", {"check_in": "soon"}, "check_in: Input should be a valid date"),
        ("/availability", {"item_id": "a", "date": "2031-05-01"}, "give available, price or both"),
        ("/availability", {"item_id": "a", "date": "9999-01-01", "price": 1}, "the year must be"),
        (
            "/availability",
            {"item_id": "a", "date": "2031-05-01", "price": 1, "valid_from": "2099-01-01"},
            "is in the future",
        ),
        (
            "/availability",
            [{"item_id": "a", "date": 86_400 * day, "price": 1} for day in range(400, 1600)],
            "1,200 distinct dates",
        ),
    ],
)
def test_bad_dates_are_refused(client, route, body, message):
    response = client.post(route, json=body)
    assert response.status_code == 422
    assert message in response.json()["detail"]
