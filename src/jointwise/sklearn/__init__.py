"""scikit-learn classifiers, one a decision, that predict together under a schema's rules."""

from ..errors import needs_extra

with needs_extra("sklearn"):
    from .classifier import JointClassifier

__all__ = ["JointClassifier"]
