"""The schema: decisions, rules and factors, from a file or from Python, checked once."""
