"""Great Expectations validates the rows, with the built-in expectations and the user's."""

import polars as pl
import pytest

from travel_dagster.errors import TravelError
from travel_dagster.ingest.suites import check_table, list_checks

EVENTS = "user_id,item_id,timestamp,lat,price\n" + "".join(
    f"u,{'ab'[index % 2]},2024-01-{1 + index % 28:02},1,{index}\n" for index in range(98)
)
PRICE_LIMIT = {"type": "expect_column_values_to_be_between", "column": "price", "max_value": 95}


def run_checks(inputs, tables, name="events"):
    checks = check_table(name, tables, inputs.config, inputs.root / "docs")
    assert {check.name: check.blocking for check in checks} == list_checks(name, inputs.config)
    return {check.name: check for check in checks if not check.passed}


def test_user_expectations_report_unexpected_values(inputs):
    known_items = {"type": "expect_column_values_to_match_regex", "column": "item_id", "regex": "a"}
    expectations = {
        "price_limit": PRICE_LIMIT | {"blocking": True},
        "lenient_price_limit": PRICE_LIMIT | {"mostly": 0.9},
        "known_items": known_items,
        "volume": {"type": "expect_table_row_count_to_be_between", "min_value": 100},
    }
    failures = run_checks(inputs, inputs.read(events={"csv": EVENTS, "expectations": expectations}))
    assert {
        name: (check.blocking, check.unexpected_values) for name, check in failures.items()
    } == {
        "price_limit": (True, ("96.0", "97.0")),
        "known_items": (False, ("b",)),
        "volume": (False, ()),
    }
    assert "2 of 98 rows" in failures["price_limit"].message
    assert "observed value is 98" in failures["volume"].message


@pytest.mark.parametrize(
    ("name", "mistake", "message"),
    [
        ("limit", {"type": "expect_column_values_to_be_betwen"}, "limit.type.*Did you mean"),
        ("limit", {"column": "prize"}, "limit.*Did you mean 'price'"),
        ("limit", {"maximum": 1}, "limit.*maximum"),
        ("limit", {"column": "item_id"}, "limit could not be evaluated"),
        ("rows", {}, "built-in check"),
    ],
)
def test_an_invalid_expectation_is_named(inputs, name, mistake, message):
    tables = inputs.read(events={"csv": EVENTS, "expectations": {name: PRICE_LIMIT | mistake}})
    with pytest.raises(TravelError, match=message):
        run_checks(inputs, tables)


@pytest.mark.parametrize(
    ("bad_count", "expected_failures"), [(2, {"ranges"}), (3, {"ranges", "quarantine"})]
)
def test_quarantined_values_are_unexpected_and_stay_text(inputs, bad_count, expected_failures):
    tables = inputs.read(events=EVENTS + "u,a,2024-01-01,<script>x</script>,1\n" * bad_count)
    failures = run_checks(inputs, tables)
    assert failures.keys() == expected_failures
    assert failures["ranges"].unexpected_values == ("<script>x</script>",)
    page = (inputs.root / "docs/events.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page
    assert "default-src 'none'" in page


def test_the_kept_rows_are_validated_too(inputs):
    tables = inputs.read(events=EVENTS, items="item_id\na\n")
    tables["events"] = tables["events"].with_columns(lat=pl.col("price"))
    failures = run_checks(inputs, tables)
    assert failures["ranges"].unexpected_values[0] in {str(float(lat)) for lat in range(91, 98)}
    assert failures["references"].unexpected_values == ("b",)
