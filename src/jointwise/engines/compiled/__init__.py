"""The compiled engine: variable elimination, done once a shape, leaves flat arrays that one kernel runs."""
