"""Numbers from facts as a solver's inputs, so that examples with their own budgets or penalties share one problem.

A rule is *open* if facts give only its penalty, or only the weights and bounds of its sums. It is grounded once with a
slot for each such number, and the slots are then filled for a whole batch at a time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..base.arrays import Array, Floats, Ints
from ..schema.language import tree
from ..schema.language.tree import descendants, mentions
from ..schema.model import Model
from ..schema.rules import RuleSpec, bounds_of
from .alike import FAULTS, column
from .check import label_mask
from .formula import Is
from .frame import Frame, Missing
from .interpret import Interpreter, Loops, truth
from .labels import Sum
from .problem import Problem
from .values import addend

ONE = 0  # the slot that always holds 1

# Sums of conditions, each of which is multiplied by the number in a slot.
Linear: TypeAlias = list[tuple[int, Sum]]
_Expand: TypeAlias = Callable[[Frame, "Slots"], Linear]


class NotOpen(Exception):
    """A rule uses a fact in a way that changes what it says, and not only its numbers."""


def _reads_facts(*nodes: object) -> bool:
    return any(mentions(node, tree.Fact) for node in nodes if node is not None)


def has_open_penalty(rule: RuleSpec) -> bool:
    return _reads_facts(rule.penalty) and not _reads_facts(*rule.parts, rule.condition, *rule.loops)


def has_open_sums(rule: RuleSpec) -> bool:
    if rule.penalty is not None or rule.missing != "skip" or _reads_facts(rule.condition, *rule.loops):
        return False
    if not _reads_facts(*rule.parts) or (rule.condition and mentions(rule.condition, tree.Cell)):
        return False
    return all(map(bounds_of, rule.parts))


@lru_cache(maxsize=16)
def takes_numbers(model: Model) -> bool:
    """Whether the rules read facts, and all that do may be open."""
    if not model.facts or model.across or any(factor.usage.facts for factor in model.factors.values()):
        return False
    return all(has_open_penalty(rule) or has_open_sums(rule) for rule in model.rules if rule.usage.facts)


def without_numbers(model: Model) -> Model:
    """The schema without its open sums, and with 1 for each open penalty."""
    rules = [rule for rule in model.rules if not has_open_sums(rule)]
    rules = [replace(rule, penalty=tree.Constant(1)) if has_open_penalty(rule) else rule for rule in rules]
    return replace(model, rules=tuple(rules))


class _Uses(NamedTuple):
    """An expression that reads facts, at some values of the loop variables."""

    node: tree.Node
    variables: dict[str, list[Any]]
    slots: list[int]


class Slots:
    """The numbers that one shape's open rules need."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self.count = frame, 1
        self._uses: dict[tuple[int, tuple[str, ...]], _Uses] = {}
        self._known: dict[tuple[str, str], int] = {}
        self._columns: list[Ints] = []
        self._paths: list[tuple[str, tuple[Ints, ...]] | None] = []

    def add(self, node: tree.Node, variables: Mapping[str, Sequence[Any]], size: int) -> Ints:
        """New slots for an expression, at each of some bindings."""
        uses = self._uses.setdefault((id(node), tuple(variables)), _Uses(node, {name: [] for name in variables}, []))
        for name, values in variables.items():
            uses.variables[name] += values
        uses.slots.extend(range(self.count, self.count + size))
        self.count += size
        return np.arange(self.count - size, self.count)

    def one(self, node: tree.Node, bound: Mapping[str, Any]) -> int:
        """The slot of an expression where the loops stand. An equal one at the same place has the same slot."""
        names = sorted({each.name for each in descendants(node) if isinstance(each, tree.Variable)} & bound.keys())
        key = repr(node), repr([bound[name] for name in names])
        if key not in self._known:
            self._known[key] = int(self.add(node, {name: [bound[name]] for name in names}, 1)[0])
        return self._known[key]

    def close(self) -> None:
        """Work out which expressions only pick an entry out of a fact, as those need no interpreter."""
        self._paths = [self._path(uses.node, uses) for uses in self._uses.values()]
        self._columns = [np.array(uses.slots) for uses in self._uses.values()]

    def _path(self, node: tree.Node, uses: _Uses) -> tuple[str, tuple[Ints, ...]] | None:
        if isinstance(node, tree.Fact):
            return node.name, ()
        if not isinstance(node, tree.Item) or _reads_facts(node.key):
            return None
        outer = self._path(node.container, uses)
        with suppress(*FAULTS):
            keys = np.array(column(node.key, self._frame, uses.variables, len(uses.slots)))
            if outer and keys.dtype.kind == "i" and keys.ndim == 1 and keys.min() >= 0:
                return outer[0], (*outer[1], keys)
        return None

    def filled(self, facts: Mapping[str, Array], size: int) -> Floats:
        """Each example's numbers, as [example, slot]. One that is no number, or cannot be worked out, is NaN."""
        values = np.full((size, self.count), np.nan)
        values[:, ONE] = 1
        arrays = {name: _as_numbers(entries) for name, entries in facts.items()}
        plain: list[dict[str, Any]] = []
        for uses, path, slots in zip(self._uses.values(), self._paths, self._columns, strict=True):
            array = arrays.get(path[0]) if path else None
            if path and array is not None and array.ndim == len(path[1]) + 1:
                index: tuple[Any, ...] = slice(None), *path[1]
                with suppress(IndexError):
                    values[:, slots] = array[index].reshape(size, -1)
                continue
            lists = {} if plain else {name: entries.tolist() for name, entries in facts.items()}
            plain = plain or [{name: entries[row] for name, entries in lists.items()} for row in range(size)]
            for row, given in enumerate(plain):
                values[row, slots] = self._worked_out(uses, given)
        return values

    def _worked_out(self, uses: _Uses, given: dict[str, Any]) -> list[float] | float:
        frame = copy(self._frame)
        frame.given = given
        with suppress(*FAULTS):
            found = column(uses.node, frame, uses.variables, len(uses.slots))
            return [float(value) if type(value) in (int, float) else math.nan for value in found]
        return math.nan


def _as_numbers(entries: Array) -> Array | None:
    """A fact's values as one array of numbers, if they are that."""
    if entries.dtype == object:
        try:
            entries = np.array(entries.tolist())
        except ValueError:
            return None
    return entries if entries.dtype.kind in "iuf" else None


class _Expander:
    """It turns an expression that is linear in facts into a function that gives its terms."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter

    def of(self, node: tree.Node) -> _Expand:
        if not _reads_facts(node):
            evaluate = self._interpreter.closure(node)
            return lambda frame, _: [(ONE, Sum([(1, addend(frame, evaluate(frame)))]))]
        if not mentions(node, tree.Cell):
            return lambda frame, slots: [(slots.one(node, frame.bound), Sum([(1, 1)]))]
        match node:
            case tree.WeightedSum(terms):
                return _added([self._product(weight, term) for weight, term in terms])
            case tree.Applied("+", operands):
                return _added(list(map(self.of, operands)))
            case tree.Applied("-", (operand,)):
                return self._product(tree.Constant(-1), operand)
            case tree.Applied("*", (left, right)):
                return self._product(left, right)
            case tree.Conditional(test, when_true, when_false):
                return _added([self._product(test, when_true), self._product(tree.Not(test), when_false)])
            case tree.Aggregate("sum", tree.Generator(element, loops)) if not _reads_facts(*loops):
                return self._summed(self.of(element), Loops(self._interpreter, loops))
        raise NotOpen

    def _product(self, left: tree.Node, right: tree.Node) -> _Expand:
        if mentions(left, tree.Cell):
            left, right = right, left
        if mentions(left, tree.Cell):
            raise NotOpen
        factors, others = self.of(left), self.of(right)

        def expand(frame: Frame, slots: Slots) -> Linear:
            terms = others(frame, slots)
            ((slot, factor),) = factors(frame, slots)
            if slot != ONE and any(own != ONE for own, _ in terms):
                raise NotOpen
            return [(max(slot, own), Sum([(factor.constant, term)], exact=True)) for own, term in terms]

        return expand

    @staticmethod
    def _summed(element: _Expand, loops: Loops) -> _Expand:
        def expand(frame: Frame, slots: Slots) -> Linear:
            terms, outer = [], dict(frame.bound)
            for binding in loops.bindings(frame):
                loops.bind(frame, binding)
                with suppress(Missing):
                    terms += element(frame, slots)
            frame.bound = outer
            return terms

        return expand


def _added(parts: Sequence[_Expand]) -> _Expand:
    return lambda frame, slots: [term for part in parts for term in part(frame, slots)]


class OpenBound(NamedTuple):
    """A sum's total stands in this relation to a constant, which is a combination of slots."""

    sum: int
    operator: str
    slots: list[int]
    coefficients: list[float]


class OpenSums(NamedTuple):
    """Sums of labels. Each entry adds a whole coefficient times the number in a slot to the weight of a place."""

    sums: Ints  # [entry]
    places: Ints
    slots: Ints
    coefficients: Floats
    bounds: list[OpenBound]


_MIRRORED = {"<": ">", "<=": ">=", "==": "==", ">=": "<=", ">": "<"}


def ground_sums(model: Model, problem: Problem, frame: Frame, slots: Slots) -> OpenSums:
    """Comparisons that have the same terms, as the two links of `low <= sum(...) <= high` do, bound one sum."""
    numbers: dict[tuple[tuple[int, int, int], ...], int] = {}
    bounds = []
    for operator, terms in _comparisons(model, frame, slots):
        weights: dict[tuple[int, int], Fraction] = defaultdict(Fraction)
        constants: dict[int, Fraction] = defaultdict(Fraction)
        for slot, part in terms:
            constants[slot] -= part.constant
            for weight, term in part.terms:
                if not isinstance(term, Is):
                    raise NotOpen
                for label in np.flatnonzero(label_mask(term, frame.sizes[term.variable])).tolist():
                    weights[int(problem.starts[term.variable]) + label, slot] += weight
        entries = sorted((place, slot, weight) for (place, slot), weight in weights.items() if weight)
        if not entries:
            raise NotOpen
        scale = math.lcm(*(each.denominator for each in [*weights.values(), *constants.values()]))
        if entries[0][2] < 0:
            scale, operator = -scale, _MIRRORED[operator]
        key = tuple((place, slot, int(weight * scale)) for place, slot, weight in entries)
        used = [slot for slot, constant in constants.items() if constant]
        coefficients = [float(constants[slot] * scale) for slot in used]
        bounds.append(OpenBound(numbers.setdefault(key, len(numbers)), operator, used, coefficients))
    rows = np.array([(number, *entry) for key, number in numbers.items() for entry in key], float).reshape(-1, 4)
    sums, places, used_slots = rows[:, :3].T.astype(int)
    return OpenSums(sums, places, used_slots, rows[:, 3], bounds)


def _comparisons(model: Model, frame: Frame, slots: Slots) -> Iterator[tuple[str, Linear]]:
    """Each instance's operator, and its left side less its right."""
    interpreter = Interpreter(model.decisions)
    expander = _Expander(interpreter)
    for rule in filter(has_open_sums, model.rules):
        loops, condition = Loops(interpreter, rule.loops), interpreter.closure(rule.condition or tree.Constant(True))
        parts = [
            [(link.operator, expander.of(link.left), expander.of(link.right)) for link in bounds_of(part)]
            for part in rule.parts
        ]
        frame.bound = {}
        for binding in loops.bindings(frame):
            loops.bind(frame, binding)
            for links in parts if truth(condition(frame)) else ():
                with suppress(Missing):
                    sides = [(operator, left(frame, slots), right(frame, slots)) for operator, left, right in links]
                    for operator, plus, minus in sides:
                        terms = [(slot, Sum([(1, term)], exact=True)) for slot, term in plus]
                        yield operator, terms + [(slot, Sum([(-1, term)], exact=True)) for slot, term in minus]


def penalty_slots(model: Model, problem: Problem, slots: Slots) -> dict[int, Ints]:
    """For each family that has an open penalty, by its number: the slot of each member."""
    rules = {rule.origin: rule for rule in model.rules if has_open_penalty(rule)}
    found = {}
    for at, family in enumerate(problem.families):
        rule = rules.get(family.rule.origin)
        if rule is not None and rule.penalty is not None:
            bindings = [family.rule.bindings[each] for each in family.bindings.tolist()]
            variables = dict(zip(family.rule.loop_names, zip(*bindings, strict=True), strict=True))
            found[at] = slots.add(rule.penalty, variables, len(bindings))
    return found
