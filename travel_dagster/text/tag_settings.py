"""The settings of the tag rules."""

import tomllib
from importlib.resources import files
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, PositiveInt, StringConstraints, field_validator

from travel_dagster.core.settings import Settings

MAX_TAGS = 64
Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class TagRule(Settings):
    """An item gets the tag if it matches any of the keys that are set."""

    enabled: bool = True
    """False removes a shipped tag."""
    ticket_types: tuple[Word, ...] = ()
    """One of the item's deals has one of these ticket types."""
    words: tuple[Word, ...] = ()
    """The title of one of its deals, or its own name, holds one of these words."""
    tickets_together: tuple[tuple[Word, ...], ...] = ()
    """Its deals have every ticket type of one of these groups."""
    categories: tuple[Word, ...] = ()
    """It is in one of these categories."""
    buyers: tuple[Word, ...] = ()
    """Users of this kind are over-represented among its recent buyers. Such a user has one of these
    values in a column of users, or in the context or ticket type of at least half of their orders.
    """
    weekdays: tuple[Annotated[int, Field(ge=1, le=7)], ...] = ()
    """Visits fall on these days (1 is Monday) far more than other items' do."""
    hours: tuple[Annotated[int, Field(ge=0, le=23)], ...] = ()
    """Visits fall in these hours far more than other items' do."""
    km_from_centre: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    """It lies between these distances from the median position of its city's items."""
    top_with_locals: float | None = Field(None, gt=0, le=1)
    """It is in this top share of its city's items by residents' recent orders."""
    spread: bool = True
    """Whether the tag also goes to items with descriptions and reviews like the tagged ones."""


def load_default_rules() -> dict[str, dict[str, Any]]:
    return tomllib.loads((files(__package__) / "tags.toml").read_text(encoding="utf-8"))


class TagSettings(Settings):
    rules: dict[str, TagRule] = Field(default_factory=dict, validate_default=True)
    """By tag name. A key given for a shipped tag replaces only that key; a new name adds a tag."""
    recent_days: PositiveInt | None = None
    """How far back `buyers` and `top_with_locals` look. Unset: 30 days, or more in a sparse log."""
    spread_precision: float = Field(0.7, gt=0, le=1)
    """A tag is spread only if its text model is at least this precise on held-out items."""

    @field_validator("rules", mode="before")
    @classmethod
    def _merge_with_defaults(cls, overrides: Any) -> Any:
        if not isinstance(overrides, dict):
            return overrides
        rules: dict[str, Any] = load_default_rules()
        for name, rule in overrides.items():
            rules[name] = rules.get(name, {}) | rule if isinstance(rule, dict) else rule
        if len(rules) > MAX_TAGS:
            raise ValueError(f"there can be at most {MAX_TAGS} tags, shipped ones included")
        return rules

    @property
    def active_rules(self) -> dict[str, TagRule]:
        return {name: rule for name, rule in self.rules.items() if rule.enabled}
