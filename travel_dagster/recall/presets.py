"""The settings of the published articles, which `preset = NAME` gives a source."""

from typing import Any

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    # The article leaves α open. At 0.9, an order at the end of the window counts a twentieth.
    "hot_sales": {"meituan": {"window_days": 28, "alpha": 0.9}},
    "item_cf": {"meituan": {"window_days": 30}},
    "topics": {"tlda": {"topics": 50, "prior_words": 50}},
}
"""By kind of source."""
