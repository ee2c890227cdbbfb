"""What the kernels and their caller agree on."""

SLOT_BYTES = 64  # one value for each example of a tile

# The columns of the kernel's table of sources, which has a row for each block of scores.
ADDRESS, STRIDE = range(2)
GIVEN, BLOCKS = range(2, 4)  # how many cells the array has, and how many the problem: the rest are padding
LABELS, SIZE = range(4, 6)  # how many columns a cell has, and how many slots: the rest are spare labels
MODE, REPEATS, BIASED = range(6, 9)

UNSHIFTED = -1  # the mode of a padded problem's factor, whose spare tuples have to stay at 0

# The columns of the table of when steps wake. A step runs if a tile has an example that is longer than its own entry;
# if only its reader does, its slots take the values that they have in padding.
ITSELF, READERS = range(2)

# What the kernel flags about an example.
SUSPECT = 1  # its input may be invalid
IMPRECISE = 2  # the rules cost it so much score that float32 may have lost the rest
EXCLUDED = 4  # it has no valid answer
