"""Rules on pairs of yes/no conditions, by minimum cut."""
