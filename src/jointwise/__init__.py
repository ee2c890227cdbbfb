"""The best consistent labels from several models' scores and your rules."""

from . import _startup  # noqa: F401
from .api import stored as _stored
from .api.decoder import Decoder
from .api.explanation import Explanation
from .api.linear import LinearModel
from .api.migration import names as _old_names
from .api.pairs import cluster, link
from .api.result import Result
from .api.schema import Schema
from .api.suggest import suggest
from .base.errors import InputError, JointwiseError, JointwiseWarning, SchemaError, TooLargeError
from .decoding.naming import BrokenRule
from .decoding.spans import Span
from .schema.fields import Decision, Factor, Hierarchy, Rule

__version__ = "0.1.0"

__all__ = [
    "BrokenRule",
    "Decision",
    "Decoder",
    "Explanation",
    "Factor",
    "Hierarchy",
    "InputError",
    "JointwiseError",
    "JointwiseWarning",
    "LinearModel",
    "Result",
    "Rule",
    "Schema",
    "SchemaError",
    "Span",
    "TooLargeError",
    "cluster",
    "link",
    "suggest",
]
_stored.publish(globals())
_old_names.install()
