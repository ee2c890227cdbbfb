"""Turn the rule language's tree into closures that, given a frame, yield plain values or formulas."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, TypeAlias

from ..base.errors import InputError, SchemaError, unknown
from ..schema.language import tree
from ..schema.language.structures import OPTIONS, SCHEMES
from ..schema.language.vocabulary import DecisionSpec
from . import labels, structures, values
from .alike import FAULTS, column
from .distinct import all_different
from .formula import YES, Formula, Is, is_formula, junction, negate
from .frame import Frame, Missing
from .guards import ONLY_LISTED, Guard
from .hierarchy import any_term, scored_term
from .intervals import no_crossing, no_overlap
from .joins import Join
from .labels import Sum
from .plain import FUNCTIONS, collection, item
from .structures import accepted
from .transitive import transitive

Evaluate: TypeAlias = Callable[[Frame], Any]
Binding: TypeAlias = tuple[Any, ...]

_LONG = 16  # a written-out list longer than this counts against the budget


def truth(value: Any) -> Formula:
    """A formula as it is, and a plain value as true or false."""
    formula: Formula = value if is_formula(value) else bool(value)
    return formula


class Loops:
    """The loops of a rule, a factor or a generator."""

    def __init__(self, interpreter: "Interpreter", loops: Sequence[tree.Loop]) -> None:
        self.names = tuple(name for loop in loops for name in loop.names)
        self._loops = [
            (loop.names, interpreter.closure(loop.source), [(test, interpreter.closure(test)) for test in loop.filters])
            for loop in loops
        ]
        self._joins = [Join(loops[at:], interpreter.closure) for at in range(len(loops))]

    def bindings(self, frame: Frame) -> list[Binding]:
        """The values of the loop variables that pass the filters, in order."""
        rows: list[Binding] = [()]
        for (names, source, filters), join in zip(self._loops, self._joins, strict=True):
            longer = []
            for row in rows:
                self.bind(frame, row)
                try:
                    whole = collection(source(frame))
                except Missing:
                    continue
                matched = join.candidates(frame, whole)
                # One key's matches say nothing of the next one's.
                tried, projected = (whole, True) if matched is None else (matched, False)
                frame.spend(0, len(tried) or 1, len(rows), projected)
                tails = [(value,) for value in tried] if len(names) == 1 else [_unpack(v, names) for v in tried]
                for node, test in filters:
                    tails = list(compress(tails, _passing(frame, names, tails, node, test)))
                frame.spend(len(tails), projected=projected)
                longer += [row + tail for tail in tails]
            rows = longer
        return rows

    def bind(self, frame: Frame, binding: Binding) -> None:
        frame.bound.update(zip(self.names, binding, strict=False))


def _unpack(value: Any, names: tuple[str, ...]) -> Binding:
    if not isinstance(value, tuple | list) or len(value) != len(names):
        raise SchemaError(f"cannot unpack {value!r} into {', '.join(names)}")
    return tuple(value)


def _passing(frame: Frame, names: tuple[str, ...], tails: list[Binding], node: tree.Node, test: Evaluate) -> list[Any]:
    if len(tails) > frame.bulk.filtered_bindings:
        with suppress(*FAULTS):
            return column(node, frame, dict(zip(names, zip(*tails, strict=True), strict=True)), len(tails))
    return [_passes(frame, names, tail, test) for tail in tails]


def _passes(frame: Frame, names: tuple[str, ...], tail: Binding, test: Evaluate) -> bool:
    frame.bound.update(zip(names, tail, strict=False))
    try:
        return bool(test(frame))
    except Missing:
        return False


def _or_none(evaluate: Evaluate, frame: Frame, convert: Callable[[Any], Any]) -> Any:
    try:
        return convert(evaluate(frame))
    except Missing:
        return None


class Interpreter:
    """An interpreter turns expressions into functions of a frame."""

    def __init__(self, decisions: Mapping[str, DecisionSpec]) -> None:
        self._decisions = decisions

    def closure(self, node: tree.Node) -> Evaluate:
        match node:
            case tree.Constant(value):
                return lambda frame: value
            case tree.Variable(name):
                return lambda frame: frame.bound[name]
            case tree.Axis(name):
                return lambda frame: range(frame.axes[name])
            case tree.Fact(name):
                return lambda frame: _fact(frame, name)
            case tree.Labels(decision):
                return lambda frame: frame.layouts[decision].all_labels
            case tree.Item():
                container, key = self.closure(node.container), self.closure(node.key)
                return lambda frame: item(container(frame), key(frame))
            case tree.Call():
                return self._call(node)
            case tree.Applied(function):
                arguments = self._all(node.arguments)
                return lambda frame: values.applied(frame, function, arguments(frame))
            case tree.Choice():
                test, yes, no = map(self.closure, (node.test, node.when_true, node.when_false))
                return lambda frame: yes(frame) if test(frame) else no(frame)
            case tree.Conditional():
                return self._conditional(node)
            case tree.Cell():
                return self._cell(node)
            case tree.Unsure():
                return self._unsure(node)
            case tree.There():
                return self._there(node)
            case tree.Group():
                items = self._all(node.items)
                return lambda frame: tuple(items(frame))
            case tree.Generator():
                elements = self._generated(node, lambda evaluate, frame: evaluate(frame))
                return lambda frame: elements(frame)[1]
            case tree.Invariant():
                return self._invariant(self.closure(node.value))
            case tree.Not():
                operand = self.closure(node.operand)
                return lambda frame: negate(truth(operand(frame)))
            case tree.Connective():
                return self._connective(node)
            case tree.Equal():
                left, right = self.closure(node.left), self.closure(node.right)
                return lambda frame: labels.equal(frame, left(frame), right(frame))
            case tree.Member():
                element, options = self.closure(node.element), self.closure(node.collection)
                memo_key = options if isinstance(node.collection, tree.Invariant) else None
                return lambda frame: labels.member(frame, element(frame), options(frame), memo_key)
            case tree.Comparison(operator):
                left, right = self.closure(node.left), self.closure(node.right)
                return lambda frame: values.compared(frame, operator, left(frame), right(frame))
            case tree.WeightedSum():
                weights, terms = (self._all(side) for side in zip(*node.terms, strict=True))
                return lambda frame: Sum(zip(weights(frame), terms(frame), strict=True))
            case tree.Aggregate():
                return self._aggregate(node)
            case tree.Structure():
                return self._structure(node)

    def _all(self, nodes: Sequence[tree.Node]) -> Callable[[Frame], list[Any]]:
        closures = [self.closure(node) for node in nodes]

        def evaluate(frame: Frame) -> list[Any]:
            if len(closures) > _LONG:
                frame.spend(len(closures))
            return [closure(frame) for closure in closures]

        return evaluate

    def _call(self, node: tree.Call) -> Evaluate:
        if node.function in ("and", "or"):
            operands, conjunction = list(map(self.closure, node.arguments)), node.function == "and"

            def first_deciding(frame: Frame) -> object:
                for operand in operands:
                    if bool(value := operand(frame)) != conjunction:
                        break
                return value

            return first_deciding
        function = FUNCTIONS[node.function]
        if node.function in ("all", "any", "sum") and isinstance(node.arguments[0], tree.Generator | tree.Group):
            terms = self._terms(node.arguments[0], lambda value: value)
            return lambda frame: function([term for term in terms(frame)[1] if term is not None])
        if len(node.arguments) == 2:
            left, right = map(self.closure, node.arguments)
            return lambda frame: function(left(frame), right(frame))
        arguments = self._all(node.arguments)
        return lambda frame: function(*arguments(frame))

    def scored_cell(self, node: tree.Cell) -> Evaluate:
        """For a factor, which needs a variable, and so takes an unscored term for a null cell."""
        spec, indices = self._decisions[node.decision], self._all(node.indices)
        return (lambda frame: scored_term(frame, spec, indices(frame)[0])) if spec.terms else self.closure(node)

    def _cell(self, node: tree.Cell) -> Evaluate:
        spec, indices = self._decisions[node.decision], self._all(node.indices)
        if spec.terms:
            return lambda frame: any_term(frame, spec, indices(frame)[0])
        if spec.multi_label:
            return lambda frame: Is(frame.variable(spec, indices(frame)), YES)
        return lambda frame: frame.ref(spec.name, frame.layouts[spec.name], frame.variable(spec, indices(frame)))

    def _unsure(self, node: tree.Unsure) -> Evaluate:
        operand = self.closure(node.operand)

        def evaluate(frame: Frame) -> Formula:
            # The formula cannot tell which cells were read, as those whose labels all agree are folded away.
            frame.unlisted = []
            frame.guards.append(ONLY_LISTED)
            try:
                formula = truth(operand(frame))
            finally:
                frame.guards.pop()
            some_unlisted = junction(dict.fromkeys(frame.unlisted), False)
            if node.truth:
                return junction([formula, some_unlisted], False)
            return junction([formula, negate(some_unlisted)], True)

        return evaluate

    def _conditional(self, node: tree.Conditional) -> Evaluate:
        test, when_true, when_false = map(self.closure, (node.test, node.when_true, node.when_false))

        def evaluate(frame: Frame) -> object:
            condition = truth(test(frame))
            branches = []
            for branch, wanted in (when_true, True), (when_false, False):
                frame.guards.append(Guard(condition, wanted))
                try:
                    branches.append(branch(frame))
                finally:
                    frame.guards.pop()
            return values.chosen(frame, condition, *branches)

        return evaluate

    def _there(self, node: tree.There) -> Evaluate:
        cell, decision = self._cell(node.cell), node.cell.decision

        def evaluate(frame: Frame) -> Formula:
            size = frame.sizes[variable := cell(frame).variable]
            spare = 1 if node.even_if_null else frame.layouts[decision].spare
            return Is(variable, frozenset(range(size - spare, size)), False)

        return (lambda frame: _or_none(evaluate, frame, truth) or False) if node.even_if_null else evaluate

    def _invariant(self, evaluate: Evaluate) -> Evaluate:
        def once(frame: Frame) -> object:
            if evaluate not in frame.memo:
                repeats, frame.repeats = frame.repeats, 1
                try:
                    frame.memo[evaluate] = evaluate(frame)
                finally:
                    frame.repeats = repeats
            return frame.memo[evaluate]

        return once

    def _connective(self, node: tree.Connective) -> Evaluate:
        operands, conjunction = list(map(self.closure, node.operands)), node.conjunction

        def evaluate(frame: Frame) -> Formula:
            if len(operands) > _LONG:
                frame.spend(len(operands))
            parts: list[Formula] = []
            decided = False
            outer_guards = len(frame.guards)
            try:
                for operand in operands:
                    # A decided result still counts as missing if a later operand names a missing decision. But that
                    # operand's faults are guarded, as in `r.parent != "" and topic[r.parent]`.
                    try:
                        parts.append(truth(operand(frame)))
                    except (SchemaError, TypeError):
                        if not decided:
                            raise
                    decided = decided or parts[-1] is (not conjunction)
                    frame.guards.append(Guard(parts[-1], conjunction))
            finally:
                del frame.guards[outer_guards:]
            return junction(parts, conjunction)

        return evaluate

    def _generated(
        self, node: tree.Generator, take: Callable[[Evaluate, Frame], Any]
    ) -> Callable[[Frame], tuple[list[Binding], list[Any]]]:
        loops, element = Loops(self, node.loops), self.closure(node.element)

        def evaluate(frame: Frame) -> tuple[list[Binding], list[Any]]:
            bindings, repeats, found = loops.bindings(frame), frame.repeats, []
            frame.repeats *= len(bindings)
            try:
                for binding in bindings:
                    loops.bind(frame, binding)
                    found.append(take(element, frame))
            finally:
                frame.repeats = repeats
            return bindings, found

        return evaluate

    def _terms(
        self, node: tree.Node, convert: Callable[[Any], Any]
    ) -> Callable[[Frame], tuple[list[Binding], list[Any]]]:
        """The bindings and terms of a list or generator, with None for each term that names a missing decision."""
        if isinstance(node, tree.Generator):
            return self._generated(node, lambda evaluate, frame: _or_none(evaluate, frame, convert))
        assert isinstance(node, tree.Group)
        items = list(map(self.closure, node.items))

        def evaluate(frame: Frame) -> tuple[list[Binding], list[Any]]:
            frame.spend(len(items))
            return [], [_or_none(term, frame, convert) for term in items]

        return evaluate

    def _aggregate(self, node: tree.Aggregate) -> Evaluate:
        if node.function == "sum":
            addends = self._terms(node.terms, lambda value: value)
            return lambda frame: Sum(
                [(1, values.addend(frame, term)) for term in addends(frame)[1] if term is not None]
            )
        terms, conjunction = self._terms(node.terms, truth), node.function == "all"
        return lambda frame: junction([term for term in terms(frame)[1] if term is not None], conjunction)

    def _structure(self, node: tree.Structure) -> Evaluate:
        function = node.function
        convert = (lambda cell: cell) if function in ("all_different", *SCHEMES, *OPTIONS) else truth
        if function == "in_every_window":
            convert = _gated
        terms = self._terms(node.terms, _interval if function in ("no_overlap", "no_crossing") else convert)
        options = {name: self.closure(option) for name, option in node.options}

        def evaluate(frame: Frame) -> Formula:
            chosen = {name: option(frame) for name, option in options.items()}
            ends, found = terms(frame)
            match function:
                case "all_different":
                    return all_different(frame, found, **chosen)
                case "in_every_window":
                    return structures.in_every_window(frame, found, **chosen)
                case "total_order" | "equivalence":
                    return transitive(ends, found, symmetric=function == "equivalence")
                case "no_overlap":
                    return no_overlap(found)
                case "no_crossing":
                    return no_crossing(found)
                case "spanning_tree":
                    return structures.spanning_tree(ends, found)
                case "dependency_tree":
                    return structures.dependency_tree(ends, found, **chosen)
            if function in OPTIONS:
                return accepted(frame, function, found, chosen)
            return structures.tagged(frame, function, found, **chosen)

        return evaluate


def _gated(term: Any) -> tuple[Formula, Formula]:
    """Whether the term is there, which only a padded problem says, and the term."""
    return (truth(term[0]), truth(term[1])) if type(term) is tuple else (True, truth(term))


def _interval(term: tuple[Any, Any, Any]) -> tuple[Formula, Any, Any]:
    return truth(term[0]), term[1], term[2]


def _fact(frame: Frame, name: str) -> object:
    if name not in frame.given:
        raise InputError(unknown("fact", name, frame.given) + " (it is missing from `given`)")
    return frame.given[name]
