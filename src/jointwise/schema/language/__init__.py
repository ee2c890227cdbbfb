"""The rule language: text in, a checked tree out. Nothing here is ever evaluated by Python."""
