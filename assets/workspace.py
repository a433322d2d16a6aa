"""The code location of `travel-dagster ui`: the project in TRAVEL_DAGSTER_PROJECT, or the demo."""

import os
from pathlib import Path

import dagster as dg

from travel_dagster.assets.definitions import travel_definitions
from travel_dagster.assets.instance import PROJECT_VARIABLE
from travel_dagster.project.demo import ensure_demo

defs = dg.Definitions.merge(
    travel_definitions(os.environ.get(PROJECT_VARIABLE) or ensure_demo(Path("demo"))),
    dg.Definitions(executor=dg.in_process_executor),
)
