"""The options of training, checked."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from ...base.errors import InputError, unknown

LOSSES = ("perceptron", "crf")


@dataclass(frozen=True)
class Settings:
    loss: str
    constrained: bool
    epochs: int
    batch_size: int
    learning_rate: float
    l2: float | None
    seed: int

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise InputError(unknown("loss", self.loss, LOSSES))
        if self.constrained not in (True, False):
            raise InputError(f"constrained must be True or False, not {self.constrained!r}")
        for name, least in (("epochs", 1), ("batch_size", 1), ("seed", 0)):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < least:
                raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
        if not isinstance(self.learning_rate, Real) or not 0 < self.learning_rate <= 1e6:
            raise InputError(f"learning_rate must be a number above 0, up to a million, not {self.learning_rate!r}")
        if self.l2 is not None and self.loss != "crf":
            raise InputError("l2 is for the loss 'crf'; the perceptron is regularised by averaging and by few epochs")
        if self.l2 is not None and not (isinstance(self.l2, Real) and 0 <= self.l2 < math.inf):
            raise InputError(f"l2 must be a number from 0 up, not {self.l2!r}")
