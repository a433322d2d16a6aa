"""The models that a reranker can be. Each module registers one in `base.LEARNERS`."""
