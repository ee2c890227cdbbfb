"""Weighted sums over separate variables, by dynamic programming on their totals."""
