"""Answers as records, columns and data frames."""
