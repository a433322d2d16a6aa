"""Comparison, tuning, ablation and the history of results."""
