"""Exact sums over the orders of a few items, by a dynamic program over their subsets."""
