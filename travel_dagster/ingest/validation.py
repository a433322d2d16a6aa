"""Run Great Expectations on the rows of a frame, and render the results as Data Docs."""

import html
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import polars as pl
import polars.selectors as cs

from travel_dagster.errors import TravelError, format_suggestion

if TYPE_CHECKING:
    from great_expectations.core import ExpectationSuiteValidationResult as SuiteResult
    from great_expectations.expectations import Expectation

os.environ["GX_ANALYTICS_ENABLED"] = "false"

# The stock page loads scripts, styles and a tracking image from other hosts. This one is offline.
_OFFLINE_HEAD = """<head>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
  body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; }
  nav, footer, button, img, .modal, .navbar, #navigation, .col-lg-2 { display: none !important; }
  h5, h6 { font-size: 1.1rem; margin: 1.5rem 0 .5rem; }
  table { border-collapse: collapse; width: 100%; }
  th, td { border-top: 1px solid #ddd; padding: .4rem; text-align: left; vertical-align: top; }
  .badge { background: #eee; border-radius: 3px; padding: 0 .3rem; }
  .fa-check-circle::before { content: "passed"; color: #167a3b; font-style: normal; }
  .fa-times::before { content: "failed"; color: #b3261e; font-style: normal; }
</style>"""


def build_expectation(type_name: str, arguments: Mapping[str, Any], setting: str) -> "Expectation":
    """Return the expectation `type_name`. `setting` names its origin in error messages."""
    from great_expectations.expectations import registry

    type_names = registry.list_registered_expectation_implementations()
    if type_name not in type_names:
        suggestion = format_suggestion(type_name, type_names)
        raise TravelError(f"{setting}.type: {type_name!r} is no expectation. {suggestion}")
    try:
        return registry.get_expectation_impl(type_name)(**arguments)
    except (ValueError, TypeError) as error:
        raise TravelError(f"{setting}: {' '.join(str(error).split())}") from error


def validate_rows(name: str, rows: pl.DataFrame, expectations: Sequence["Expectation"]) -> Any:
    """Return the suite result of `expectations` on `rows`, whose data asset is called `name`."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("input").add_dataframe_asset(name)
    definition = asset.add_batch_definition_whole_dataframe("rows")
    # Times become local, so that they compare with the dates and times of travel.toml.
    rows = rows.with_columns(cs.datetime().dt.replace_time_zone(None), cs.date().cast(pl.Datetime))
    # Great Expectations compares times of any other unit one by one in Python.
    rows = rows.cast({cs.datetime(): pl.Datetime("ns")})
    batch = definition.get_batch({"dataframe": rows.to_pandas()})
    suite = gx.ExpectationSuite(name, expectations=expectations)
    return batch.validate(suite, result_format="SUMMARY")


def render_data_docs(suite_results: Sequence["SuiteResult"]) -> str:
    """Return one Data Docs page for all of `suite_results`."""
    from great_expectations.render.renderer import ValidationResultsPageRenderer
    from great_expectations.render.view import DefaultJinjaPageView

    combined = deepcopy(suite_results[0])
    combined.results = [deepcopy(result) for suite in suite_results for result in suite.results]
    for result in combined.results:  # Data Docs inserts cell values as HTML
        result.result = _escape_strings(result.result)
    passed_count = sum(bool(result.success) for result in combined.results)
    combined.success = passed_count == len(combined.results)
    combined.statistics = {
        "evaluated_expectations": len(combined.results),
        "successful_expectations": passed_count,
        "unsuccessful_expectations": len(combined.results) - passed_count,
        "success_percent": 100 * passed_count / len(combined.results),
    }
    page = DefaultJinjaPageView().render(ValidationResultsPageRenderer().render(combined))
    return page.replace("<head>", _OFFLINE_HEAD, 1)


def _escape_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_strings(item) for item in value]
    return html.escape(value) if isinstance(value, str) else value
