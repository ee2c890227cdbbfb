"""Data frames, which `jointwise.dask` exports, and chunks on a cluster."""
