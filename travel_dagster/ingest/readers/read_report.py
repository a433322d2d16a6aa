"""The record of what became of every row that was read, and why."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from travel_dagster.ingest.readers.sheet import LINE

FILE = "__file__"
ORIGIN = (FILE, LINE)
MAX_VALUE_CHARACTERS = 200
_MAX_LISTED_FILES = 5
TEXT, COUNT = pl.String(), pl.Int64()
QUARANTINE = {
    "table": TEXT,
    "file": TEXT,
    "line": COUNT,
    "column": TEXT,
    "value": TEXT,
    "reason": TEXT,
    "check": TEXT,
}
FINDINGS = {"table": TEXT, "check": TEXT, "rows": COUNT, "message": TEXT}
OUTCOMES = ("kept", "quarantined", "deferred", "repeated", "filtered", "empty")
READING = {"table": TEXT, "file": TEXT, "encoding": TEXT} | dict.fromkeys(
    ("rows", *OUTCOMES), COUNT
)


@dataclass
class ReadReport:
    """The record of one table, whose rows carry `FILE`, an index into `files`, and `LINE`."""

    table: str
    files: list[str]
    paths: dict[int, Path] = field(default_factory=dict)
    encodings: dict[int, str | None] = field(default_factory=dict)
    counts: dict[str, Counter[int]] = field(
        default_factory=lambda: {name: Counter() for name in ("rows", *OUTCOMES)}
    )
    """For `rows` and each of `OUTCOMES`, the number of rows in each file."""
    invalid_rows: list[pl.DataFrame] = field(default_factory=list)
    """The `ORIGIN` of the rows that could not be parsed, and their `timestamp` if it is valid."""
    record_ids: list[pl.DataFrame] = field(default_factory=list)
    """`ORIGIN` and the hashes of the files' unmapped id columns, such as `order_id`."""
    _entries: list[pl.DataFrame] = field(default_factory=list)
    _findings: list[tuple[str, str, int, str]] = field(default_factory=list)

    def count_rows(self, outcome: str, rows: pl.DataFrame) -> None:
        self.counts[outcome].update(dict(rows[FILE].value_counts().iter_rows()))

    def quarantine_rows(
        self,
        rows: pl.DataFrame,
        check: str,
        column: str | None,
        values: pl.Series,
        reason: str | pl.Series,
        outcome: str = "quarantined",
    ) -> None:
        """List `rows` in the quarantine. `check` names the check that reports them."""
        if rows.height:
            self.count_rows(outcome, rows)
            self._entries.append(self._make_entries(rows, check, column, values, reason))

    def add_finding(self, check: str, row_count: int, message: str) -> None:
        self._findings.append((self.table, check, row_count, message))

    def report_rows(
        self, rows: pl.DataFrame, check: str, column: str, reason: str, summary: str
    ) -> None:
        """Report `rows`, which stay in the table, with the first as the example."""
        if rows.height:
            first = rows.sort(ORIGIN).head(1)
            example = format_first_entry(
                self._make_entries(first, check, column, first[column], reason)
            )
            self.add_finding(check, rows.height, f"{summary} First: {example}.")

    def report_skipped_files(self, names: list[str]) -> None:
        """Report the files under the table's `path` that were not read."""
        if names:
            examples = ", ".join(names[:_MAX_LISTED_FILES])
            message = (
                f"Skipped {len(names):,} file(s) of an unsupported format: {examples}. "
                "Convert those that hold rows, and move the others."
            )
            self.add_finding("files", len(names), message)

    def restrict_to_columns(self, columns: set[str]) -> None:
        """Count the rows that were quarantined for a column outside `columns` as filtered."""
        for entries in self._entries:
            if entries["column"][0] not in columns:
                counts = Counter(map(self.files.index, entries["file"]))
                self.counts["quarantined"].subtract(counts)
                self.counts["filtered"].update(counts)
        self._entries = [entries for entries in self._entries if entries["column"][0] in columns]

    def build_quarantine(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=QUARANTINE), *self._entries]).sort("file", "line")

    def build_findings(self) -> pl.DataFrame:
        summaries = [
            (
                self.table,
                check,
                len(rows),
                f"{len(rows):,} quarantined. First: {format_first_entry(rows)}.",
            )
            for (check,), rows in self.build_quarantine().group_by("check", maintain_order=True)
        ]
        return pl.DataFrame([*summaries, *self._findings], schema=FINDINGS, orient="row")

    def build_row_counts(self) -> pl.DataFrame:
        counters = self.counts.values()
        rows = [
            (self.table, name, self.encodings.get(index), *(counts[index] for counts in counters))
            for index, name in enumerate(self.files)
        ]
        return pl.DataFrame(rows, schema=READING, orient="row")

    def _make_entries(
        self,
        rows: pl.DataFrame,
        check: str,
        column: str | None,
        values: pl.Series,
        reason: str | pl.Series,
    ) -> pl.DataFrame:
        return rows.select(
            table=pl.lit(self.table),
            file=pl.Series(self.files).gather(rows[FILE]),
            line=pl.col(LINE).cast(COUNT),
            column=pl.lit(column, TEXT),
            value=values.cast(TEXT).str.head(MAX_VALUE_CHARACTERS),
            reason=pl.lit(reason),
            check=pl.lit(check),
        )


def format_first_entry(quarantine: pl.DataFrame) -> str:
    """Format the first entry of `quarantine`: its file, line, column, value and reason."""
    entry = quarantine.row(0, named=True)
    column = f", column {entry['column']}" if entry["column"] else ""
    value = "the value" if entry["value"] is None else repr(entry["value"])
    return f"{entry['file']} line {entry['line']}{column}: {value} {entry['reason']}"


def format_most_frequent_reason(quarantine: pl.DataFrame) -> str:
    """Return a sentence on the most frequent reason, with a leading space, or an empty string."""
    if quarantine.is_empty():
        return ""
    frequency = pl.len().over("column", "reason")
    by_frequency = quarantine.sort(frequency, descending=True, maintain_order=True)
    return f" Most bad rows are like {format_first_entry(by_frequency)}."
