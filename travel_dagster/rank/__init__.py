"""Features, training samples and the reranker."""
