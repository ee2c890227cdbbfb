"""Decode a Dask DataFrame or a partitioned Parquet data set."""

from ..errors import needs_extra

with needs_extra("dask"):
    from .frames import decode

__all__ = ["decode"]
