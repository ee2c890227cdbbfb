"""The integer program: the exact engine for problems that are too entangled to compile."""
