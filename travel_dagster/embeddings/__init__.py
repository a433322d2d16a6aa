"""Listing and type embeddings."""
