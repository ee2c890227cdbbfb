"""Scored pairs of records, to be linked one to one or clustered."""
