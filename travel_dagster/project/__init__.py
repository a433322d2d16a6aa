"""A project directory, its releases and the stages of its pipeline."""
