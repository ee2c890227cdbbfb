"""Fit a weighting on dev data."""
