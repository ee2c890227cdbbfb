"""Check what the user passes, and sort the examples into groups of one shape."""
