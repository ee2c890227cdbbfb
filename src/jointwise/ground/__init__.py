"""Grounding: a schema and an example's shape become variables and formulas, each of which knows its rule."""
