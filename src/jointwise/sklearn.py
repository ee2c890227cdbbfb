"""scikit-learn classifiers, one a decision, that predict together under a schema's rules."""

from .api.stored import publish
from .base.errors import needs_extra

with needs_extra("sklearn"):
    from .api.sklearn.classifier import JointClassifier

__all__ = ["JointClassifier"]
publish(globals())
