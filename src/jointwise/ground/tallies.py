"""Bounds on sums over the rows of a large group. Rows that are alike add the same terms, so one stands for them all."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Ints
from ..schema.across import ROWS
from ..schema.language import tree
from ..schema.language.walk import descendants, mentions
from ..schema.model import Model
from ..schema.rules import RuleSpec, bounds_of, checked_penalty
from .formula import Formula, rename, scope
from .frame import Missing
from .groups import GroupFrame, GroupInterpreter
from .instances import blaming
from .interpret import Evaluate, Loops
from .sums import Sum, bounded, graded_bound
from .values import addend


class Tally(NamedTuple):
    at: dict[str, Any]  # the loop variables of its instance
    terms: dict[tuple[int, Formula], int]  # the weight of a formula, over the own variables of each row of a kind
    low: float
    high: float
    penalty: float | None


def _row_loop(node: object) -> tree.Loop | None:
    """For a sum each of whose terms reads one row, and cares for nothing of it but its decisions and facts."""
    if not (isinstance(node, tree.Aggregate) and node.function == "sum" and isinstance(node.terms, tree.Generator)):
        return None
    loop = next((each for each in node.terms.loops if each.source == tree.Axis(ROWS) and len(each.names) == 1), None)
    if loop is None:
        return None
    row, inside = tree.Variable(loop.names[0]), list(descendants(node))
    cells = [each for each in inside if isinstance(each, tree.Cell)]
    facts = [each for each in inside if isinstance(each, tree.Item) and isinstance(each.container, tree.Fact)]
    uses = len(cells) + sum(each.key == row for each in facts)
    return loop if all(cell.indices[0] == row for cell in cells) and inside.count(row) == uses else None


def _is_linear(node: tree.Node) -> bool:
    if isinstance(node, tree.WeightedSum):
        return all(_is_linear(term) for _, term in node.terms)
    return not mentions(node, tree.Cell) or _row_loop(node) is not None


def is_tally(spec: RuleSpec) -> bool:
    bounds = list(map(bounds_of, spec.parts))
    sides = [side for links in bounds for link in links for side in (link.left, link.right)]
    return all(bounds) and all(map(_is_linear, sides)) and not (spec.condition and mentions(spec.condition, tree.Cell))


class _Counting(GroupInterpreter):
    def _aggregate(self, node: tree.Aggregate) -> Evaluate:
        if (loop := _row_loop(node)) is None:
            return super()._aggregate(node)
        assert isinstance(node.terms, tree.Generator)
        once = tree.Loop((), tree.Constant(((),)), loop.filters)
        loops = tuple(once if each is loop else each for each in node.terms.loops)
        of_a_row = super()._aggregate(tree.Aggregate("sum", tree.Generator(node.terms.element, loops)))

        def evaluate(frame: Any) -> Sum:
            parts: list[tuple[int, Any]] = []
            for row, times in frame.memo[_Counting]:
                frame.bound[loop.names[0]] = row
                row_sum = of_a_row(frame)
                parts += [(1, row_sum), (times - 1, row_sum.constant)]
            return Sum(parts)

        return evaluate


class TallyGrounder:
    def __init__(self, model: Model, spec: RuleSpec) -> None:
        interpreter = _Counting(model.decisions)
        self._spec, self._loops = spec, Loops(interpreter, spec.loops)
        self._condition = interpreter.closure(spec.condition or tree.Constant(True))
        self._penalty = interpreter.closure(spec.penalty or tree.Constant(0))
        self._links = [
            (link.operator, interpreter.closure(link.left), interpreter.closure(link.right))
            for part in spec.parts
            for link in bounds_of(part)
        ]

    def instances(self, frame: GroupFrame, examples: Ints, counts: Ints) -> Iterator[list[Tally]]:
        """The bounds of each. There are `counts` rows of each kind, one of which is in `examples`."""
        frame.memo[_Counting] = list(zip(examples.tolist(), counts.tolist(), strict=True))
        kind_of = dict(zip(examples.tolist(), range(len(examples)), strict=True))
        with blaming(self._spec, frame):
            for binding in self._loops.bindings(frame):
                self._loops.bind(frame, binding)
                try:
                    if self._condition(frame):
                        yield self._tallies(frame, dict(zip(self._loops.names, binding, strict=True)), kind_of)
                except Missing:
                    continue

    def _tallies(self, frame: GroupFrame, at: dict[str, Any], kind_of: dict[int, int]) -> list[Tally]:
        penalty = checked_penalty(self._penalty(frame)) if self._spec.penalty else None
        tallies = []
        for operator, left, right in self._links:
            sides = addend(frame, left(frame)), addend(frame, right(frame))
            if self._spec.per_unit:
                graded_bound(operator, *sides)  # which refuses fractions
            terms, low, high = bounded(operator, *sides)
            sign = -1 if terms and terms[0][0] < 0 else 1
            weights: dict[tuple[int, Formula], int] = defaultdict(int)
            for weight, term in terms:
                row = int(np.searchsorted(frame.firsts, scope(term)[0], "right")) - 1
                first = int(frame.firsts[row])
                weights[kind_of[row], rename(term, lambda variable, first=first: variable - first)] += sign * weight  # type: ignore[misc]
            low, high = (low, high) if sign > 0 else (-high, -low)
            tallies.append(Tally(at, weights, low, high, penalty))
        return tallies
