"""The promotion gate, batch recommendation, export and erasure."""
