"""The effects planted in the simulation. Tests can detect them from about 30,000 events."""

from datetime import datetime

START, END = datetime(2025, 1, 1), datetime(2026, 3, 1)
"""Every timestamp lies in [START, END): fourteen months, ending in the ski season."""

NO_SKI_TOWN, SKI_CITY, NEIGHBOURS_SLOPE = "Langfang", "Beijing", "beijing-0"
"""In winter, residents of a town without a ski resort browse it but buy at its neighbour's."""

EMPTY_TOWN = "Sanhe"
"""A home town without items. Its residents buy in SKI_CITY."""

FAVOURITES_CITY, VISITORS_FAVOURITE, LOCALS_FAVOURITE = "Shanghai", "shanghai-2", "shanghai-3"

CHAIN_QUERY = "星河乐园"
CHAIN_ITEMS = {"Beijing": "beijing-1", "Shanghai": "shanghai-1"}
"""One query, and the branch that it leads to in each city."""

WINTER_CATEGORY, SUMMER_CATEGORY = "ski resort", "water park"
MORNING_CATEGORY, NIGHT_CATEGORY = "temple", "night market"
WEEKEND_CATEGORY = "farm"
FAMILY_CATEGORY, COUPLES_CATEGORY = "zoo", "hot spring"
RAINY_DAY_CATEGORY, DRY_DAY_CATEGORY = "museum", "park"
AGENCY_CATEGORY = "travel agency"

PEAK_HOURS = (9.5, 14.5, 20.0)

ROUTE_CATEGORIES = ("island tour", "heritage tour", "hiking tour", "food tour")
"""Each traveller prefers one of these until a random day, and the next one from then on."""

STYLES = ("rustic", "modern", "classic")
"""The values of the items' `style` column. Most clicks of a session share one."""

STRICT_ROOM_TYPE, REJECTED_USERS = "entire home", ("has_profile", "no")
"""Hosts of this room type reject most guests with this (column, value)."""

MAX_LEAD_DAYS, MAX_NIGHTS = 150, 7
"""With stays, the season and the weekend that matter are those of check-in, not of the search."""

PARTY_SIZES = {"solo": (1, 1), "couple": (2, 2), "family": (3, 4), "friends": (2, 5)}
"""The fewest and most guests. Only listings with room for them are shown."""

PRICE_ELASTICITY = 4
"""How much a listing's utility falls with the log of its nightly price over its usual one."""
