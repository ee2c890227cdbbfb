"""What the comparison needs of a data set."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import jointwise as jw


class Split(NamedTuple):
    features: Any
    gold: dict[str, np.ndarray]  # by decision, objects [example, *axes], with None where there is no cell
    layout: dict[str, Any]  # `lengths` and `missing`, if the examples differ in size


class DataSet(NamedTuple):
    schema: jw.Schema
    train: Sequence[Any]
    dev: Sequence[Any]
    test: Sequence[Any]
    # Takes the examples to train on, from which alone it builds the vocabulary, and gives what encodes any examples.
    encoder: Callable[[Sequence[Any]], Callable[[Sequence[Any]], Split]]
