"""travel.toml, and the plan that follows from it."""
