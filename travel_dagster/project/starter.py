"""Write a first travel.toml for the user's data, and summarize what was inferred."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from travel_dagster.config.project import FILE_NAME, ProjectConfig, load_config, validate_settings
from travel_dagster.dataset.schema import with_visitor_ids
from travel_dagster.dataset.timeline import Length, choose_period_length
from travel_dagster.errors import TravelError
from travel_dagster.ingest.inference import Answers, InferredTables, Question, TableInference
from travel_dagster.ingest.inference.draft import format_names, format_setting, replace_unprintable
from travel_dagster.ingest.readers.read_report import OUTCOMES, format_most_frequent_reason
from travel_dagster.ingest.readers.tables import read_event_log, validate_mappings
from travel_dagster.store.files import write_text

SIMULATED_MARKER = ".simulated"
"""A file that `simulate` leaves beside its tables."""
MIN_REPEAT_SHARE = 0.5
"""`rules.repeats` is turned on if excluding past items would exclude most target events."""

_TARGETS = ("purchase", "view", "consume", "review", "cart", "inquiry", "favorite")
_DRAFT_HEADER = "# Incomplete: edit this file, or run `init` again to replace it.\n"
_TEMPLATE = """\
{timezone}  # of times without an offset
period = "{period}"  # the step of the backtest: hour, 6 hours, day, week, month, quarter or year
target = "{target}"  # the event to predict
{simulated}
{tables}
{rules}
# blacklist = ["an item id"]
"""
_RULES_HINT = "# [rules]\n# repeats = true  # also offer what a user has already had"


@dataclass(frozen=True)
class LogSummary:
    """The settings that follow from the whole log, and the figures behind them."""

    target: str = "purchase"
    period: Length = "month"
    repeat_share: float = 0
    lines: list[str] = field(default_factory=list)


def init_project(
    project_directory: Path,
    data: str | Path,
    timezone: str = "UTC",
    *,
    encoding: str | None = None,
    date_format: str | None = None,
    answers: Answers | None = None,
    ask: Callable[[Question], str] | None = None,
    report: Callable[[str], None] | None = None,
) -> ProjectConfig:
    """Infer the settings for `data` and write them to travel.toml in `project_directory`.

    Args:
        project_directory: The project, which is created if it does not exist.
        data: A directory, a file, a zip archive or a database URL.
        timezone: The zone of times without an offset.
        encoding: The encoding of text files that are not UTF-8.
        date_format: The strftime pattern of the log's times, if they are ambiguous.
        answers: Columns and event types that are not to be inferred.
        ask: Returns one of a question's choices. Without it, an open question is an error.
        report: Receives each line of the summary.

    Raises:
        TravelError: A question is open or the data cannot be read. If the tables could be told
            apart, travel.toml is written all the same, with `"?"` for what is unknown.
    """
    path = project_directory / FILE_NAME
    previous_text = path.read_text(encoding="utf-8") if path.exists() else None
    if previous_text is not None and not previous_text.startswith(_DRAFT_HEADER):
        raise TravelError(f"{path} already exists. Edit it, or delete it to start again.")
    inference = TableInference(data, project_directory, encoding)
    answers = answers or Answers()
    answers.columns = _parse_filled_lines(previous_text or "") | answers.columns
    tables = inference.infer_tables(answers)
    while ask and tables.questions:
        tables.questions[0].record_answer(answers, ask(tables.questions[0]))
        tables = inference.infer_tables(answers)
    for draft in tables.drafts:
        if date_format and "timestamp" in draft.columns:
            draft.settings["date_format"] = date_format

    def format_config(summary: LogSummary, *, mark_questions: bool = True) -> str:
        is_simulated = Path(data, SIMULATED_MARKER).exists()
        text = tables.format_toml(mark_questions=mark_questions)
        return _format_config(text, timezone, summary, is_simulated=is_simulated)

    summary = LogSummary()
    assumed = validate_settings(
        ProjectConfig, tomllib.loads(format_config(summary, mark_questions=False))
    )
    if previous_text is not None:
        write_text(path.with_suffix(".toml.bak"), previous_text)
    write_text(path, _DRAFT_HEADER + format_config(summary))
    if tables.questions:
        # The period and the target are right even if the user edits the file and calls `run`.
        with suppress(TravelError):
            guess = _summarize_log(assumed, project_directory)
            write_text(path, _DRAFT_HEADER + format_config(LogSummary(guess.target, guess.period)))
        question = tables.questions[0]
        raise TravelError(
            f"{question.format_choices()}\n"
            f'Run init again with {question.flag}, or fill in the "?" in {path}.'
        )
    summary = _summarize_log(assumed, project_directory)
    write_text(path, format_config(summary))
    if report:
        for line in _describe_project(tables, summary, timezone):
            report(replace_unprintable(line))
    return load_config(project_directory)


def _parse_filled_lines(draft_text: str) -> dict[str, str]:
    """Return the columns that the user wrote in place of `"?"` in an incomplete travel.toml."""
    columns = {}
    for table, section in re.findall(r"(?m)^\[tables\.(\w+)\.columns\]\n((?:.+\n)*)", draft_text):
        for role, name in re.findall(r'(?m)^(\w+) = "([^"?]+)" +# fill in', section):
            columns[f"{table}.{role}"] = name
    return columns


def _format_config(tables: str, timezone: str, summary: LogSummary, *, is_simulated: bool) -> str:
    rules = _RULES_HINT
    if summary.repeat_share > MIN_REPEAT_SHARE:
        reason = f"{summary.repeat_share:.0%} of the target events are returns to an item"
        rules = f"[rules]\n{format_setting('repeats', value=True, comment=reason)}"
    return _TEMPLATE.format(
        timezone=format_setting("timezone", timezone),
        period=summary.period,
        target=summary.target,
        simulated="simulated = true  # labels every figure as such\n" * is_simulated,
        tables=tables,
        rules=rules,
    )


def _summarize_log(config: ProjectConfig, project_directory: Path) -> LogSummary:
    validate_mappings(config.tables, project_directory)
    events, read_report = read_event_log(config.tables, project_directory, config.timezone)
    counts = dict(events["event_type"].value_counts(sort=True).iter_rows())
    target = next((name for name in _TARGETS if name in counts), None)
    if target is None:
        raise TravelError(
            f"No usable event is about an item; see {project_directory / FILE_NAME}."
            f"{format_most_frequent_reason(read_report.build_quarantine())}"
        )
    times, target_events = events["timestamp"], events.filter(event_type=target)
    lines = [
        f"Events: {', '.join(f'{count:,} {name}' for name, count in counts.items())}, by "
        f"{_format_visitors(events)} on {events['item_id'].drop_nulls().n_unique():,} items.",
        f"Time span: {times[0]:%Y-%m-%d %H:%M} to {times[-1]:%Y-%m-%d %H:%M}.",
    ]
    dropped = {outcome: read_report.build_row_counts()[outcome].sum() for outcome in OUTCOMES[1:]}
    if any(dropped.values()):
        details = ", ".join(f"{count:,} {outcome}" for outcome, count in dropped.items() if count)
        reason = format_most_frequent_reason(read_report.build_quarantine())
        lines.append(f"Rows not used: {details}.{reason}")
    period = _choose_period(target_events["timestamp"], config.periods)
    return LogSummary(target, period, compute_repeat_share(target_events), lines)


def _format_visitors(events: pl.DataFrame) -> str:
    counts = {"users": events["user_id"].drop_nulls().n_unique()}
    if "session_id" in events:
        session_ids = events["session_id"].filter(events["user_id"].is_null())
        counts["logged-out visitors"] = session_ids.drop_nulls().n_unique()
    return " and ".join(f"{count:,} {noun}" for noun, count in counts.items() if count)


def _choose_period(times: pl.Series, period_count: int) -> Length:
    period = choose_period_length(times, period_count)
    is_monthly = (times.dt.day() == 1).all() and times.dt.date().n_unique() > 1
    return "month" if is_monthly and period not in ("quarter", "year") else period


def compute_repeat_share(events: pl.DataFrame) -> float:
    """Return the share of visits to an item that the visitor had visited on an earlier day.

    A visitor's events on one item and one day are one visit, such as an order of two rooms.
    """
    visits = (
        with_visitor_ids(events)
        .select("user_id", "item_id", pl.col("timestamp").dt.date())
        .drop_nulls()
        .unique()
    )
    return 1 - visits.n_unique(["user_id", "item_id"]) / visits.height if visits.height else 0


def _describe_project(tables: InferredTables, summary: LogSummary, timezone: str) -> Iterator[str]:
    for draft in tables.drafts:
        yield from draft.describe()
    if tables.unused_sources:
        yield f"Not used: {format_names(tables.unused_sources)}"
    yield ""
    yield from summary.lines
    if tables.has_offsets:
        yield f"Time zone: {timezone}, for hours, weekdays and periods. The times are instants."
    else:
        advice = " If they are local times, set `timezone` (--timezone)." * (timezone == "UTC")
        yield f"Time zone: the times have no offset, and are taken as {timezone}.{advice}"
    if summary.repeat_share > MIN_REPEAT_SHARE:
        yield f"Repeats: on, as {summary.repeat_share:.0%} of the target events return to an item."
    names = ", ".join(draft.name for draft in tables.drafts)
    yield f"Found {names}. Predicting {summary.target} events, by {summary.period}."
