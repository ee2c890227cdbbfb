"""Judge answers against gold: the paper's metrics, and a comparison of methods."""
