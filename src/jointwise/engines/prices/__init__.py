"""Prices keep a quick engine at work beside a few sums that it does not take."""
