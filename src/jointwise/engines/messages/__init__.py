"""Rules and factors on a few variables each, by message passing with a bound and a search of what that leaves open."""
