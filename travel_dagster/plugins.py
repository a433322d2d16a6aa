"""The decorators for a project's own features, sources, filters, learners and metrics."""

from travel_dagster.engine.custom_filters import filter
from travel_dagster.evaluation.metrics.decorator import metric
from travel_dagster.rank.features.custom import feature
from travel_dagster.rank.learners.custom import learner
from travel_dagster.recall.custom import source

__all__ = ["feature", "filter", "learner", "metric", "source"]
