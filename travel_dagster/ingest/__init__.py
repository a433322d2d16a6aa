"""Readers, column mappings, expectation suites and schema inference."""
