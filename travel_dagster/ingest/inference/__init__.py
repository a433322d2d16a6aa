"""Infer the `[tables]` section of travel.toml from the names and values in the user's data.

`profiles` samples the sources. `logs` picks those with events or impressions, `roles` and `keys`
assign their columns, and `events`, `impressions` and `listings` draft the tables' settings.
"""

from travel_dagster.ingest.inference.draft import Answers, Question
from travel_dagster.ingest.inference.tables import InferredTables, TableInference

__all__ = ["Answers", "InferredTables", "Question", "TableInference"]
