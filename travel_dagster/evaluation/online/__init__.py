"""Measurement on live traffic: A/B tests, interleaving and off-policy estimates."""
