"""Recall, merge, filter, features, rank and post-rank, over a batch of requests."""
