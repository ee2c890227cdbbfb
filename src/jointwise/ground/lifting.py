"""Rewrite a schema so that one padded problem stands for every length, pattern of nulls and truth of its facts.

A cell gets spare labels, which mean "beyond the end" and "null", and a condition on facts becomes a cell of the extra
decision `given`. A solver's input pins those. Each rule then says in so many words what it did in silence before:
that an instance or a term counts only where its cells are there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeVar

from ..schema.language import tree
from ..schema.language.numbers import TRUTH
from ..schema.language.structures import OPTIONS, SCHEMES
from ..schema.language.tree import Node, children, descendants, mentions, replaced
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from ..schema.rules import FactorSpec, RuleSpec
from .facts import readings
from .problem import GUARDS, LENGTH, Padding

_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_FORMULAS = (tree.Cell, tree.Equal, tree.Member)
# Structures that read a spare label as they read a missing cell.
_PADDED_STRUCTURES = (*SCHEMES, *OPTIONS)

Position = tuple[tuple[Node, ...], int]  # a sum of plain terms, and a number
Spec = TypeVar("Spec", RuleSpec, FactorSpec)


class CannotLift(Exception):
    """The schema has to be grounded for each exact shape."""


def lift(model: Model, padding: Padding) -> Model:
    lifter = _Lifter(model, padding)
    decisions = dict(model.decisions)
    if lifter.guards:
        decisions[GUARDS] = DecisionSpec(GUARDS, tuple(map(str, range(len(lifter.guards)))), (), True, "scores")
    factors = {name: lifter.factor(spec) for name, spec in model.factors.items()}
    return replace(model, decisions=decisions, rules=tuple(map(lifter.rule, model.rules)), factors=factors)


def _all(nodes: Sequence[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else tree.Connective(True, tuple(nodes))


def _where(gates: Sequence[Node], node: Node) -> Node:
    return _all([*gates, node])


def _unless(gates: Sequence[Node], node: Node) -> Node:
    """True where a gate is shut."""
    return tree.Connective(False, (*map(tree.Not, gates), node)) if gates else node


def position_of(node: Node) -> Position:
    """An index as its plain terms and the number that is added to them."""
    match node:
        case tree.Constant(int() as number):
            return (), number
        case tree.Call("-", (tree.Constant(int() as number),)):
            return (), -number
        case tree.Call("+", terms):
            return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), map(position_of, terms))
    return (node,), 0


def _as_node(terms: Iterable[Node], number: int) -> Node:
    return tree.Call("+", (*terms, tree.Constant(number)))


class _Lifter:
    """A lifter rewrites a schema's rules and factors for padded shapes."""

    def __init__(self, model: Model, padding: Padding) -> None:
        self._model, self._padding = model, padding
        self._offsets = model.axes.offsets(padding.axis) if padding.axis else {}
        self.guards = readings(model) if padding.guards else []
        self._used: set[str] = set()  # the decisions of the rule at hand

    def rule(self, spec: RuleSpec) -> RuleSpec:
        self._used = spec.usage.decisions
        if spec.missing == "error":
            raise CannotLift
        try:
            return self._rule(spec, [])
        except CannotLift:
            by_length, length = self._for_each_length(spec), (tree.Variable(LENGTH),)
            lifted = self._rule(replace(by_length, loops=by_length.loops[1:]), [self._exactly((length, 0))])
            return replace(lifted, loops=(by_length.loops[0], *lifted.loops))

    def _rule(self, spec: RuleSpec, gates: list[Node]) -> RuleSpec:
        shared: list[Node] = [] if spec.condition is None else [spec.condition]
        # With one part, that it is there is one more condition.
        simple = len(spec.parts) == 1 and spec.missing == "skip"
        loops, more = self._loops(spec.loops, [*shared, *spec.parts] if simple else shared)
        gates = [*gates, *map(self._formula, shared), *more]
        parts = []
        for part in spec.parts:
            needs = [] if simple else [each for each in self._there([part]) if each not in gates]
            if needs and spec.per_unit:
                raise CannotLift
            parts.append((_unless if spec.missing == "skip" else _where)(needs, self._formula(part)))
        self._require_plain(spec.penalty)
        usage = replace(spec.usage, facts=set(), reads_axes=True) if self.guards else spec.usage
        return replace(spec, loops=loops, condition=_all(gates) if gates else None, parts=tuple(parts), usage=usage)

    def factor(self, spec: FactorSpec) -> FactorSpec:
        """A tuple with a spare label adds nothing, so the factor's own cells are all the gates that it can have."""
        self._used = spec.usage.decisions
        if any(self._varies(cell) for cell in spec.cells):
            # As in `tag[len(token) - 1]`. One more cell, the first beyond the end, switches each instance on.
            spec, length = self._for_each_length(spec), (tree.Variable(LENGTH),)
            if len(spec.loops) > 1 or not self._implied((length, -1), spec.cells):
                raise CannotLift
            self._require_plain(spec.cells)
            return replace(spec, cells=(*spec.cells, self._anchor((length, 0))))
        loops, gates = self._loops(spec.loops, spec.cells)
        if len(gates) > len(self._there(spec.cells)):
            raise CannotLift
        return replace(spec, loops=loops)

    def _for_each_length(self, spec: Spec) -> Spec:
        """With a first loop over the lengths. A loop along the axis as well would make it quadratic."""

        def length(node: Node) -> Node | None:
            offset = self._length_offset(node)
            return None if offset is None else _as_node([tree.Variable(LENGTH)], offset)

        spec = replaced(replaced(spec, lambda node: node.value if isinstance(node, tree.Invariant) else None), length)
        if not self._padding.axis or any(self._is_axis(each) for each in descendants(spec)):
            raise CannotLift
        if any(mentions(loop.source, tree.Variable) for loop in descendants(spec) if isinstance(loop, tree.Loop)):
            raise CannotLift
        return replace(spec, loops=(tree.Loop((LENGTH,), tree.Axis(self._padding.axis)), *spec.loops))

    def _is_axis(self, node: object) -> bool:
        return isinstance(node, tree.Axis) and node.name in self._offsets

    def _length_offset(self, node: Node) -> int | None:
        """For the length of the padded axis or of one that is tied to it, the difference."""
        match node:
            case tree.Call("len", (tree.Axis(name),)) if self._offsets.get(name, -1) >= 0:
                return self._offsets[name]
        return None

    def _varies(self, node: object) -> bool:
        """Whether it reads the length or a guard."""
        return any(self._is_axis(each) or (self.guards and isinstance(each, tree.Fact)) for each in descendants(node))

    def _require_plain(self, node: object) -> None:
        if node is not None and self._varies(node):
            raise CannotLift

    def _beyond_length(self, node: Node) -> Position:
        """What a sum adds to the length."""
        terms, number = position_of(node)
        lengths = [offset for term in terms if (offset := self._length_offset(term)) is not None]
        rest = tuple(term for term in terms if self._length_offset(term) is None)
        self._require_plain(rest)
        if len(lengths) != 1:
            raise CannotLift
        return rest, number + lengths[0]

    def _anchor(self, at: Position) -> tree.Cell:
        """A cell that is padding unless the example is longer than `at`."""
        specs = sorted(self._model.decisions.values(), key=lambda spec: spec.name not in self._used)
        for spec in specs:
            if spec.axes and (offset := self._offsets.get(spec.axes[0], -1)) >= 0:
                others = [0] * (len(spec.axes) - 1) + list((spec.labels or ())[: spec.multi_label])
                return tree.Cell(spec.name, (_as_node(at[0], at[1] + offset), *map(tree.Constant, others)))
        raise CannotLift

    def _longer(self, at: Position) -> Node:
        before_the_start = tree.Call("<", (_as_node(*at), tree.Constant(0)))
        return tree.Connective(False, (before_the_start, tree.There(self._anchor(at), even_if_null=True)))

    def _exactly(self, at: Position) -> Node:
        return _all([self._longer((at[0], at[1] - 1)), tree.Not(self._longer(at))])

    def _implied(self, at: Position, cells: Iterable[tree.Cell]) -> bool:
        """Whether one of these cells being there shows that the example is longer than `at`."""
        for cell in cells:
            axes = self._model.decisions[cell.decision].axes
            if axes and axes[0] in self._offsets:
                terms, number = position_of(cell.indices[0])
                if terms == at[0] and number - self._offsets[axes[0]] >= at[1]:
                    return True
        return False

    def _cells(self, nodes: Iterable[Node]) -> list[tree.Cell]:
        """Those without which the nodes always count as missing."""
        return [each for each in self._needed(nodes) if isinstance(each, tree.Cell)]

    def _needed(self, nodes: Iterable[Node]) -> list[tree.Cell | tree.Choice]:
        """The cells that the nodes always read, and the conditionals, which read those of one branch only."""
        found: list[tree.Cell | tree.Choice] = []
        for node in nodes:
            if isinstance(node, tree.Cell | tree.Choice):
                found.append(node)
            elif isinstance(node, tree.Generator) and mentions(node, tree.Cell):
                raise CannotLift
            elif not isinstance(node, tree.Aggregate | tree.Structure):
                found += self._needed(children(node))
        return found

    def _there(self, nodes: Iterable[Node]) -> list[Node]:
        """The gates that are open where the nodes do not count as missing."""
        gates: list[Node] = []
        for node in self._needed(nodes):
            gates += [gate for gate in self._gates_of(node) if gate not in gates]
        return gates

    def _gates_of(self, node: tree.Cell | tree.Choice) -> list[Node]:
        if isinstance(node, tree.Cell):
            return [tree.There(node)] if self._padding.spare(self._model, node.decision) else []
        when_true, when_false = self._there([node.when_true]), self._there([node.when_false])
        if when_true == when_false:
            return when_true
        self._require_plain(node.test)
        return [tree.Choice(node.test, _all(when_true), _all(when_false))]

    def _loops(self, loops: Sequence[tree.Loop], body: Sequence[Node]) -> tuple[tuple[tree.Loop, ...], list[Node]]:
        """Loops that run through the padding too, and the gates that are open where the body counts."""
        lifted, gates, cells = [], self._there(body), self._cells(body)
        along = [loop for loop in loops if self._varies(loop.source)]
        if len(along) > 1 or (along and any(self._varies(loop.source) for loop in self._loops_in(body))):
            raise CannotLift  # quadratic in the padding
        for loop in loops:
            if loop in along and not self._implied(at := self._reach(loop), cells):
                gates.append(self._longer(at))
            gates += [self._formula(test) for test in loop.filters if self._varies(test)]
            lifted.append(replace(loop, filters=tuple(test for test in loop.filters if not self._varies(test))))
        return tuple(lifted), gates

    @staticmethod
    def _loops_in(nodes: Sequence[Node]) -> list[tree.Loop]:
        return [each for each in descendants(tuple(nodes)) if isinstance(each, tree.Loop)]

    def _reach(self, loop: tree.Loop) -> Position:
        """What the example must be longer than, for the loop to get as far as its variable."""
        variable = tuple(map(tree.Variable, loop.names))
        match loop.source:
            case tree.Axis(name):
                return variable, -self._offsets[name]
            case tree.Call("range", (stop,) | (_, stop) as bounds):
                self._require_plain(bounds[:-1])
                terms, number = self._beyond_length(stop)
                return (*variable, *(tree.Call("-", (term,)) for term in terms)), -number
        raise CannotLift

    def _formula(self, node: Node) -> Node:
        """The same condition or count, given that its cells are there."""
        if node in self.guards:
            return tree.Cell(GUARDS, (tree.Constant(str(self.guards.index(node))),))
        if not mentions(node, tree.Cell):
            return self._plain_condition(node) if self._varies(node) else node
        match node:
            case tree.Not(operand):
                return tree.Not(self._formula(operand))
            case tree.Connective(conjunction, operands):
                return tree.Connective(conjunction, tuple(map(self._formula, operands)))
            case tree.Comparison(operator, left, right):
                return tree.Comparison(operator, self._formula(left), self._formula(right))
            case tree.Applied(_, arguments) if not mentions(arguments, tree.Aggregate | tree.Structure):
                self._require_plain(node)
                return node
            case tree.WeightedSum(terms):
                self._require_plain(tuple(weight for weight, _ in terms))
                return tree.WeightedSum(tuple((weight, self._formula(term)) for weight, term in terms))
            case tree.Aggregate(function, tree.Generator(element, loops)):
                lifted, gates = self._loops(loops, [element])
                return tree.Aggregate(function, tree.Generator(self._term(function, gates, element), lifted))
            case tree.Aggregate(function, tree.Group(items)):
                gated = (self._term(function, self._there([item]), item) for item in items)
                return tree.Aggregate(function, tree.Group(tuple(gated)))
            case tree.Structure():
                return self._structure(node)
        if not isinstance(node, _FORMULAS):
            raise CannotLift
        self._require_plain(node)
        return node

    def _structure(self, node: tree.Structure) -> Node:
        self._require_plain(node.options)
        if not isinstance(node.terms, tree.Generator) or len(node.terms.loops) > 1:
            raise CannotLift
        # A term that a loop never reaches lets its neighbours meet, which only at the very end is like a missing one.
        element, (loop,) = node.terms.element, node.terms.loops
        self._require_plain(loop.filters)
        loops, gates = self._loops([loop], [element])
        if node.function == "in_every_window":
            return replace(node, terms=tree.Generator(tree.Group((_all(gates), self._formula(element))), loops))
        if node.function not in _PADDED_STRUCTURES or len(gates) > len(self._there([element])):
            raise CannotLift
        self._require_plain(element)
        return node

    def _term(self, function: str, gates: list[Node], term: Node) -> Node:
        """A term that makes no difference to its aggregate where a gate is shut."""
        lifted = self._formula(term)
        if function == "sum":
            if gates and mentions(term, tree.Applied):
                raise CannotLift
            return _counted(gates, lifted) if gates else lifted
        return (_unless if function == "all" else _where)(gates, lifted)

    def _plain_condition(self, node: Node) -> Node:
        # `and` and `or` stop early between plain values, which may be what keeps an index inside its list.
        if any(isinstance(each, tree.Item) and not _is_column(each) for each in descendants(node)):
            raise CannotLift
        match node:
            case tree.Not(operand):
                return tree.Not(self._formula(operand))
            case tree.Call("and" | "or" as function, operands) if all(map(self._is_truth, operands)):
                return tree.Connective(function == "and", tuple(map(self._formula, operands)))
            case tree.Call(operator, (left, right)) if operator in _FLIPPED:
                if self._varies(right):
                    operator, left, right = _FLIPPED[operator], right, left
                self._require_plain(right)
                (added, more), (terms, number) = self._beyond_length(left), position_of(right)
                terms, number = (*terms, *(tree.Call("-", (term,)) for term in added)), number - more
                if operator in ("==", "!="):
                    exactly = self._exactly((terms, number))
                    return exactly if operator == "==" else tree.Not(exactly)
                longer = self._longer((terms, number - (operator in (">=", "<"))))
                return longer if operator in (">", ">=") else tree.Not(longer)
        raise CannotLift

    def _is_truth(self, node: Node) -> bool:
        """Whether its value is true or false, and so the same number after it is made a formula."""
        if isinstance(node, tree.Call) and node.function in ("and", "or"):
            return all(map(self._is_truth, node.arguments))
        comparison = isinstance(node, tree.Call) and node.function in (*_FLIPPED, "in", TRUTH)
        return comparison or isinstance(node, tree.Not) or node in self.guards


def _is_column(node: tree.Item) -> bool:
    return isinstance(node.key, tree.Constant) and isinstance(node.key.value, str)


def _counted(gates: list[Node], node: Node) -> Node:
    """A count, a number or a condition that adds nothing where a gate is shut."""
    match node:
        case tree.WeightedSum(terms):
            return tree.WeightedSum(tuple((weight, _counted(gates, term)) for weight, term in terms))
        case tree.Aggregate("sum", tree.Generator(element, loops)):
            return tree.Aggregate("sum", tree.Generator(_counted(gates, element), loops))
        case tree.Aggregate("sum", tree.Group(items)):
            return tree.Aggregate("sum", tree.Group(tuple(_counted(gates, item) for item in items)))
    return _where(gates, node) if mentions(node, tree.Cell) else tree.WeightedSum(((node, _all(gates)),))
