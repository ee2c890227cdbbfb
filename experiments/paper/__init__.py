"""The experiments of "Consistent Joint Decision-Making with Heterogeneous Learning Models", run through jointwise."""
