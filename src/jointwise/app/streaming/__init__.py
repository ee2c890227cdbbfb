"""The work on one chunk of a run, which is the same in this process and on a cluster."""
