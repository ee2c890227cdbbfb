"""Errors, arrays, names, and bytes in and out."""
