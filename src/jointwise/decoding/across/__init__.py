"""Rules across rows: quotas, groups, links and clusters."""
