"""Tag entities with a Hugging Face model, within your rules."""

from .api.stored import publish
from .base.errors import needs_extra

with needs_extra("transformers"):
    from .api.transformers import EntityTagger

__all__ = ["EntityTagger"]
publish(globals())
