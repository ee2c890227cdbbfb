"""Ground a rule across rows for one group: written out, or for a large group as bounds on sums."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Ints, offsets
from ..schema.language import tree
from ..schema.language.tree import descendants, mentions
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from ..schema.rules import ROWS, RuleSpec, bounds_of, checked_penalty
from .formula import YES, Formula, Is, rename, scope
from .frame import Frame, Missing, OffTheEnd, Ref, whole_number
from .grounder import Grounded, Grounder
from .hierarchy import any_term
from .instances import RuleGrounder, blaming
from .interpret import Evaluate, Interpreter, Loops
from .labels import Sum, bounded, graded_bound
from .problem import Shape
from .values import addend


class GroupFrame(Frame):
    """This is a frame over the rows of one group, which may differ in shape."""

    def __init__(self, model: Model, frames: Sequence[Frame], kinds: Ints, facts: Mapping[str, list[Any]]) -> None:
        """`kinds` says which of the frames is each row's."""
        used = {kind: frames[kind] for kind in np.flatnonzero(np.bincount(kinds)).tolist()}
        axes = tuple(max(frame.axes[axis] for frame in used.values()) for axis in model.axes.names)
        layouts, specs = dict(frames[kinds[0]].layouts), dict(model.decisions)
        # Where rows differ in a decision's labels, each list of them is a decision of its own.
        self._names: dict[tuple[str, int], str] = {}
        for name, spec in model.decisions.items():
            lists: dict[tuple[str, ...], str] = {}
            for kind, frame in used.items():
                labels = frame.layouts[name].all_labels
                alias = self._names[name, kind] = lists.setdefault(labels, name + "'" * len(lists))
                layouts[alias], specs[alias] = frame.layouts[name], spec
            if len(lists) > 1:
                alias = name + "'" * len(lists)
                self._names |= {key: alias for key, first in self._names.items() if first == name}
                layouts[alias], specs[alias] = layouts[name], spec
                every_label = tuple(dict.fromkeys(label for labels in lists for label in labels))
                layouts[name] = layouts[name]._replace(labels=every_label, shortlists=None)
        self._frames, self._kinds = frames, kinds.tolist()
        super().__init__(model, Shape(axes, (), ()), layouts, [size for at in self._kinds for size in used[at].sizes])
        widths = np.zeros(kinds.max() + 1, int)
        widths[list(used)] = [len(frame.sizes) for frame in used.values()]
        self.firsts = offsets(widths[kinds])  # of each row's variables
        self.specs, self.given = specs, dict(facts)
        self.axes[ROWS] = len(kinds)

    def cell(self, spec: DecisionSpec, indices: list[Any]) -> Ref:
        kind, first = self._row(spec, indices)
        row = self._frames[kind]
        return self.ref(self._names[spec.name, kind], row.layouts[spec.name], row.variable(spec, indices[1:]), first)

    def term(self, spec: DecisionSpec, indices: list[Any]) -> Formula:
        """Of a multi-label hierarchy. It need have no score in that row."""
        kind, first = self._row(spec, indices)
        return rename(any_term(self._frames[kind], spec, indices[1]), lambda variable: first + variable)

    def _row(self, spec: DecisionSpec, indices: list[Any]) -> tuple[int, int]:
        """Its kind and its first variable."""
        row = whole_number(indices[0], f"the row of {spec.name}")
        if not 0 <= row < len(self._kinds):
            raise OffTheEnd(spec.name, indices)
        return self._kinds[row], int(self.firsts[row])

    def variables(self, spec: DecisionSpec, indices: Sequence[Sequence[Any]], size: int) -> Ints:
        raise LookupError  # so the rule is grounded one binding at a time


class GroupInterpreter(Interpreter):
    """This interprets a rule whose cells have a row as their first index."""

    def _cell(self, node: tree.Cell) -> Evaluate:
        spec, indices = self._decisions[node.decision], self._all(node.indices)

        def cell(frame: Any) -> Formula | Ref:
            if spec.terms:
                term: Formula = frame.term(spec, indices(frame))
                return term
            found: Ref = frame.cell(spec, indices(frame))
            return Is(found.variable, YES) if spec.multi_label else found

        return cell


class GroupGrounder(Grounder):
    """This writes out one rule across rows for a group."""

    def __init__(self, model: Model, spec: RuleSpec) -> None:
        super().__init__(replace(model, rules=(), factors={}))
        self._rule = RuleGrounder(spec, GroupInterpreter(model.decisions))

    def ground_group(self, frame: GroupFrame) -> Grounded:
        return self._ground_rule(self._rule, frame)


class SumBound(NamedTuple):
    """This is one instance of a bound on a sum over a large group."""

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
    """This interprets a sum over rows by one row of each kind."""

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
    """This grounds a rule over a large group as bounds on sums."""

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

    def instances(self, frame: GroupFrame, examples: Ints, counts: Ints) -> Iterator[list[SumBound]]:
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

    def _tallies(self, frame: GroupFrame, at: dict[str, Any], kind_of: dict[int, int]) -> list[SumBound]:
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
            tallies.append(SumBound(at, weights, low, high, penalty))
        return tallies
