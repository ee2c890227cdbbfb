"""Assignments, capacities and matchings, by minimum-cost flow."""
