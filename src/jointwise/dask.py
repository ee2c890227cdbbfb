"""Decode a Dask DataFrame or a partitioned Parquet data set."""

from .api.stored import publish
from .base.errors import needs_extra

with needs_extra("dask"):
    from .app.dask.frames import decide, decode

__all__ = ["decide", "decode"]
publish(globals())
