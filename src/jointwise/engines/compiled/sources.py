"""What the kernels and their caller agree on."""

SLOT_BYTES = 64  # one value for each example of a tile

# The columns of the kernel's table of sources, which has a row for each block of scores.
ADDRESS, STRIDE, BLOCKS, LABELS, MODE, REPEATS, BIASED = range(7)

# What the kernel flags about an example.
SUSPECT = 1  # its input may be invalid
IMPRECISE = 2  # the rules cost it so much score that float32 may have lost the rest
EXCLUDED = 4  # it has no valid answer
