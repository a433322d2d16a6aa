"""Base settings, check results, summaries and thread pools."""
