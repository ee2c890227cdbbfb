"""From the best answer to one that can be acted on: coherent probabilities, costs, and withholding."""
