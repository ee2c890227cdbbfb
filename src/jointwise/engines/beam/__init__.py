"""Probabilities for any rules: exact by dense tables or a beam that holds every state, and otherwise estimated."""
