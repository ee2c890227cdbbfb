"""The nodes of a hierarchy, from whichever form it was written or published in."""
