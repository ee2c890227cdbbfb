"""The engines, the one interface that they share, and the choice between them."""
