"""Decode a batch: choose an engine for each shape, weigh the scores, and spread the work over threads."""
