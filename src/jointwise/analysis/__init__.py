"""What is learned from answers and gold: fitting, evaluating, explaining and checking."""
