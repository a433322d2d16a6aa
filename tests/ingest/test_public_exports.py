"""`init` reads the layouts of public data sets correctly, after at most one question."""

import pytest

from tests.ingest.exports import VISITS
from tests.ingest.public_exports import PUBLIC_EXPORTS
from tests.ingest.test_inference import FUNNEL, PURCHASES, REFUNDS, VIEWS, Project, count_events
from travel_dagster.dataset.schema import with_visitor_ids

EXPECTED = {  # the answer if there is a question, the event counts and the number of visitors
    "amazon_2018": ("column_2", PURCHASES, 40),
    "taobao": ("column_1", FUNNEL, 40),
    "argo_travel": ("name", PURCHASES, 40),
    "disneyland_reviews": ("none", {"purchase": 375}, 375),
    "rees46": (None, FUNNEL, 40),
    "otto": (None, FUNNEL, 40),
    "coveo_sessions": (None, FUNNEL, 40),
    "diginetica": (None, VIEWS, 40),
    "ponpare": (None, VIEWS, 40),
    "atliq_hotels": (None, REFUNDS, 400),
    "deskdrop": (None, {"view": 300, "favorite": 100}, 40),
}


@pytest.mark.parametrize("name", PUBLIC_EXPORTS)
def test_a_public_layout_is_read_correctly(inputs, name):
    answer, event_counts, visitor_count = EXPECTED.get(name, (None, PURCHASES, 40))
    answers = [answer] if answer else []
    tables = Project(inputs).init(PUBLIC_EXPORTS[name](), ask=lambda _: answers.pop())
    events = tables["events"]
    assert count_events(tables) == event_counts
    assert with_visitor_ids(events)["user_id"].n_unique() == visitor_count
    assert tables["items"].height == events["item_id"].n_unique() == VISITS["item"].n_unique()
    assert [f"{time:%Y-%m}" for time in events["timestamp"][[0, -1]]] == ["2023-01", "2023-08"]
    assert tables["findings"].is_empty()
    if name == "ta_feng":
        assert events["price"].min() == 40.5
