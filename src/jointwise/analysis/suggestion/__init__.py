"""A schema from gold labels alone."""
