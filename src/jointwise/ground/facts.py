"""Rules see an example's facts only through a few expressions, so examples that agree on those share a problem."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..schema.language import tree
from ..schema.language.tree import children, descendants
from ..schema.model import Model
from .alike import FAULTS
from .frame import Frame
from .interpret import Interpreter
from .problem import Shape


def readings(model: Model) -> list[tree.Node]:
    """The largest expressions that read facts and nothing else of an example, such as `given.size > 0.5`."""
    found: list[tree.Node] = []
    for part in model.parts:
        for node in _largest(part) if part.usage.facts else ():
            if node not in found:
                found.append(node)
    return found


def _largest(part: Any) -> Iterator[tree.Node]:
    for child in children(part):
        inside = list(descendants(child))
        if any(isinstance(each, tree.Fact) for each in inside):
            bound = {name for each in inside if isinstance(each, tree.Loop) for name in each.names}
            open_ended = isinstance(child, tree.Loop) or any(
                isinstance(each, tree.Cell | tree.Axis | tree.Labels)
                or (isinstance(each, tree.Variable) and each.name not in bound)
                for each in inside
            )
            yield from _largest(child) if open_ended else [child]


class FactReader:
    """This works out the expressions through which rules see an example's facts."""

    def __init__(self, model: Model) -> None:
        interpreter = Interpreter(model.decisions)
        self._model, self._readings = model, [interpreter.closure(node) for node in readings(model)]
        self._no_shape = Shape((0,) * len(model.axes.names), (), ())

    def read(self, facts: Mapping[str, Any]) -> tuple[bool | str, ...] | None:
        """Each reading's truth, or else its value as text. None if one fails, which grounding reports if it matters."""
        frame = Frame(self._model, self._no_shape, {}, [])
        frame.given = dict(facts)
        try:
            values = [reading(frame) for reading in self._readings]
        except FAULTS:
            return None
        return tuple([value if type(value) is bool else repr(value) for value in values])
