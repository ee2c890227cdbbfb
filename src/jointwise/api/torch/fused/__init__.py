"""The layer's route for a GPU, on which one Triton kernel runs any plan."""
