"""Fingerprints, atomic files, and their mirror in a bucket."""
