"""Fit a weighting on dev data, and what other learners share."""
