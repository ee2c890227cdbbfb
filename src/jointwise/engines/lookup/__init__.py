"""For one flat model, whose label settles every level above it."""
