"""A narrow constraint as a table over its variables' labels."""

import numpy as np

from ..base.arrays import Ints
from .check import breach_test
from .problem import Template, per_template


@per_template
def breach_table(template: Template) -> Ints:
    """How many times each tuple of labels breaks it, with an axis for each variable."""
    rows = np.indices(template.sizes, np.int32).reshape(len(template.sizes), -1).T
    return breach_test(template.constraint, template.sizes)(rows).astype(np.int64).reshape(template.sizes)
