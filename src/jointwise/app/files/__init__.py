"""Scores from files, and answers to them."""
