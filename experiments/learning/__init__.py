"""Local learning, local learning with inference, and global learning, compared on two data sets."""
