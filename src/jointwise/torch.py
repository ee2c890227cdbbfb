"""Train PyTorch models through a schema's rules."""

from .api.stored import publish
from .base.errors import needs_extra

with needs_extra("torch"):
    from .api.torch.layer import JointLayer

__all__ = ["JointLayer"]
publish(globals())
