"""Intervals that may not overlap."""
