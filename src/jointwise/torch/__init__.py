"""Train PyTorch models through a schema's rules."""

from ..errors import needs_extra

with needs_extra("torch"):
    from .layer import JointLayer

__all__ = ["JointLayer"]
