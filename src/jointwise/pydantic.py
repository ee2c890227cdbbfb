"""Turn a language model's reply into a valid Pydantic object, with a confidence for each field."""

from .api.stored import publish
from .base.errors import needs_extra

with needs_extra("pydantic"):
    from .api.pydantic.extractor import Extraction, Extractor

__all__ = ["Extraction", "Extractor"]
publish(globals())
