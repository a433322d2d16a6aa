"""Metrics, intervals, tuning and the report."""
