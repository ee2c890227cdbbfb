"""Linear models from features, trained with inference in the loop."""
