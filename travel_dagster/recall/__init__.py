"""Recall sources."""
