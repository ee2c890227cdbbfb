"""Check Python's syntax tree against the whitelist, and build the rule language's own tree from it."""

import ast
from collections.abc import Callable
from itertools import pairwise

from ...base.errors import SchemaError, unknown
from . import tree
from .numbers import as_condition
from .scope import Scope
from .structures import OPTIONS, SCHEMES, STRUCTURES, check_structure
from .syntax import name_of, parse_loops, quote
from .tree import Kind
from .typed import Typed, all_plain, connective, constant, negation, plain_call, typed
from .vocabulary import Vocabulary

_MOST_DEPTH = 60
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_ARITHMETIC = {ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_AGGREGATES = ("all", "any", "sum")
_PLAIN_FUNCTIONS = {"abs": 1, "float": 1, "int": 1, "len": 1, "max": 99, "min": 99, "range": 3, "str": 1}


class Parser:
    """A parser reads the fields of one rule or factor, which share their loop variables."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.scope = Scope(vocabulary, self.value, self._key)
        self._depth = 0

    def loops(self, text: str) -> tuple[tree.Loop, ...]:
        """Read a `for` field. Its variables stay bound for the fields that follow."""
        loops = []
        for loop in parse_loops(text):
            source = self.value(loop.iter).node
            loops.append(tree.Loop(self.scope.bind(loop), source, tuple(self.test(test).node for test in loop.ifs)))
        return tuple(loops)

    def value(self, node: ast.expr) -> Typed:
        found = self.expression(node)
        if found.kind is not Kind.VALUE:
            raise SchemaError(f"{quote(node)} reads a decision, but here the value must be known before decoding")
        return found

    def test(self, node: ast.expr) -> Typed:
        """A condition that is known before decoding."""
        return _as_condition(self.value(node))

    def _key(self, node: ast.expr) -> Typed:
        found = self.expression(node)
        return found if found.kind in (Kind.VALUE, Kind.LABEL, Kind.COMPUTED, Kind.COUNT) else self.value(node)

    def condition(self, node: ast.expr) -> Typed:
        return _as_condition(self._operand(node))

    def _operand(self, node: ast.expr) -> Typed:
        """What may stand beside `and` or `or`."""
        found = self.expression(node)
        # In Python, `x == "a" or "b"` is always true. Nobody means that.
        text = isinstance(found.node, tree.Constant) and isinstance(found.node.value, str)
        if text or found.kind not in (Kind.CONDITION, Kind.VALUE) or isinstance(found.node, tree.Group):
            raise SchemaError(f"{quote(node)} is not a condition; compare with `==`, `<=` or `in`")
        return found

    def guard(self, node: ast.expr) -> Typed:
        """A condition that protects what is read after it."""
        found = self.condition(node)
        self.scope.computed.add_guard(found)
        return found

    def expression(self, node: ast.expr) -> Typed:
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise SchemaError(f"the expression is nested more than {_MOST_DEPTH} deep")
        found = self._expression(node)
        self._depth -= 1
        return found

    def _expression(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(value=str() | int() | float() | None):
                return constant(node.value)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return constant(-number)
            case ast.Name():
                return self.scope.name(node)
            case ast.Attribute():
                return self.scope.field(node.value, constant(name_of(node.attr)))
            case ast.Subscript():
                return self.scope.subscript(node)
            case ast.Tuple() | ast.List() | ast.Set():
                items = tuple(self.expression(item) for item in node.elts)
                group = tree.Group(tuple(item.node for item in items))
                return typed(group, Kind.VALUE if all_plain(*items) else Kind.GROUP, *items, items=items)
            case ast.GeneratorExp() | ast.ListComp() | ast.SetComp():
                return self._generator(node, None)
            case ast.BoolOp():
                return self._connective(node)
            case ast.UnaryOp(op=ast.Not()):
                return negation(self.condition(node.operand))
            case ast.UnaryOp(op=ast.USub()) | ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(node)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return self._product(node)
            case ast.Compare():
                links = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return connective(True, [self._link(operator, *sides) for operator, sides in links])
            case ast.IfExp():
                return self._choice(node)
            case ast.Call(func=ast.Name(id=function)):
                return self._call(name_of(function), node)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(op=ast.Invert()):
                raise SchemaError(f"{quote(node)}: write `and`, `or` and `not` as words")
        raise SchemaError(f"{quote(node)} is not part of the rule language")

    def _connective(self, node: ast.BoolOp) -> Typed:
        """Between plain values it gives one of them, as in `given.fee or 0`, until it is used as a condition."""
        conjunction = isinstance(node.op, ast.And)
        operands = []
        with self.scope.computed.guarding():
            for part in node.values:
                operands.append(self._operand(part))
                self.scope.computed.add_guard(operands[-1])
        if not all_plain(*operands):
            operands = list(map(_as_condition, operands))
        elif conjunction:
            operands[:-1] = map(_as_condition, operands[:-1])
        return connective(conjunction, operands)

    def _choice(self, node: ast.IfExp) -> Typed:
        with self.scope.computed.guarding():
            test = self.expression(node.test)
            self.scope.computed.add_guard(test)
            parts = [_as_condition(test), self.expression(node.body), self.expression(node.orelse)]
        if not all_plain(test):
            self.condition(node.test)  # which refuses a bare label or count
            return self._conditional(*parts)
        choice = typed(tree.Choice(*(part.node for part in parts)), Kind.VALUE, *parts)
        for branch, part in zip((node.body, node.orelse), parts[1:], strict=True):
            if part.kind is not Kind.COMPUTED and not all_plain(part):
                self.value(branch)  # which refuses it
        return choice if all_plain(*parts) else self.scope.computed.applied("+", choice)

    def _conditional(self, test: Typed, when_true: Typed, when_false: Typed) -> Typed:
        """`a if test else b`, where the test reads a decision."""
        kinds = {when_true.kind, when_false.kind}
        if Kind.GROUP in kinds:
            raise SchemaError("a conditional cannot choose between lists of decisions")
        truths = [part.kind is Kind.CONDITION or _is_true_or_false(part.node) for part in (when_true, when_false)]
        if not all(truths):
            return self.scope.computed.conditional(test, when_true, when_false)
        cases = connective(False, [negation(test), when_true]), connective(False, [test, when_false])
        return connective(True, list(cases))

    def _number(self, node: ast.expr) -> Typed:
        found = self.expression(node)
        if found.kind in (Kind.LABEL, Kind.GROUP):
            hint = 'count conditions such as x == "a", or read a label with int(...) or float(...)'
            raise SchemaError(f"{quote(node)} is {found.kind.value}, not a number; {hint}")
        return found

    def _sum(self, node: ast.expr) -> Typed:
        terms: list[tuple[int, Typed]] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):  # a loop, as sums can be long
            terms.append((1 if isinstance(node.op, ast.Add) else -1, self._number(node.right)))
            node = node.left
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            terms.append((-1, self._number(node.operand)))
        else:
            terms.append((1, self._number(node)))
        terms.reverse()
        if all_plain(*(term for _, term in terms)):
            return plain_call("+", *(term if sign > 0 else plain_call("-", term) for sign, term in terms))
        if any(term.kind is Kind.COMPUTED for _, term in terms):
            signed = (term if sign > 0 else self._negative(term) for sign, term in terms)
            return self.scope.computed.applied("+", *signed)
        weighted = tree.WeightedSum(tuple((tree.Constant(sign), term.node) for sign, term in terms))
        return typed(weighted, Kind.COUNT, *(term for _, term in terms))

    def _negative(self, term: Typed) -> Typed:
        return plain_call("-", term) if all_plain(term) else self.scope.computed.applied("-", term)

    def _product(self, node: ast.BinOp) -> Typed:
        left = self._number(node.left)
        right = self._number(node.right)
        if all_plain(left, right):
            return plain_call(_ARITHMETIC[type(node.op)], left, right)
        if Kind.COMPUTED in (left.kind, right.kind) or (isinstance(node.op, ast.Mod) and all_plain(right)):
            return self.scope.computed.applied(_ARITHMETIC[type(node.op)], left, right)
        weight, term = (left, right) if left.kind is Kind.VALUE else (right, left)
        if not isinstance(node.op, ast.Mult) or weight.kind is not Kind.VALUE:
            raise SchemaError(f"{quote(node)}: a count can only be added, or multiplied by a whole number")
        return typed(tree.WeightedSum(((weight.node, term.node),)), Kind.COUNT, left, right)

    def _link(self, operator: ast.cmpop, left_node: ast.expr, right_node: ast.expr) -> Typed:
        left = self.expression(left_node)
        if isinstance(operator, ast.In | ast.NotIn):
            member = self._member(left, right_node)
            return member if isinstance(operator, ast.In) else negation(member)
        symbol = _COMPARISONS.get(type(operator))
        if symbol is None:
            raise SchemaError("compare with `==` or `!=`, not `is`")
        right = self.expression(right_node)
        if all_plain(left, right):
            return plain_call(symbol, left, right)
        if Kind.COMPUTED in (left.kind, right.kind) and Kind.GROUP not in (left.kind, right.kind):
            return typed(tree.Comparison(symbol, left.node, right.node), Kind.CONDITION, left, right)
        if not {left.kind, right.kind} & {Kind.LABEL, Kind.GROUP}:
            if any(isinstance(side.node, tree.Constant) and isinstance(side.node.value, str) for side in (left, right)):
                raise SchemaError("a count or a multi-label decision cannot be compared with text; use it as it is")
            if symbol in ("==", "!=") and Kind.CONDITION in (left.kind, right.kind):  # "exactly when"
                left, right = (_as_condition(side) if _is_given(side) else side for side in (left, right))
            return typed(tree.Comparison(symbol, left.node, right.node), Kind.CONDITION, left, right)
        if symbol not in ("==", "!="):
            raise SchemaError(f"labels have no order, so `{symbol}` does not apply; use `in`, int(...) or str(...)")
        self.scope.labels.equal(left, right)
        equal = typed(tree.Equal(left.node, right.node), Kind.CONDITION, left, right)
        return equal if symbol == "==" else negation(equal)

    def _member(self, element: Typed, node: ast.expr) -> Typed:
        spec = self.scope.decision_named(node)
        table = self.scope.table_named(node)
        if spec and spec.multi_label and element.kind is Kind.VALUE:
            return self.scope.cell(spec, [element])
        collection = self.scope.tuples_of(table, element) if table else self.expression(node)
        if all_plain(element, collection):
            return plain_call("in", element, collection)
        if Kind.COMPUTED in (element.kind, collection.kind):
            return self.scope.computed.applied("in", element, collection, kind=Kind.CONDITION)
        if element.kind in (Kind.COUNT, Kind.CONDITION):
            if not isinstance(collection.node, tree.Group) or not all_plain(collection):
                raise SchemaError("compare a count with a list of numbers, or with `<=`")
            options = [tree.Comparison("==", element.node, item) for item in collection.node.items]
            return typed(tree.Connective(False, tuple(options)), Kind.CONDITION, element, collection)
        self.scope.labels.member(element, collection)
        invariant = all_plain(collection) and not collection.loop_variables
        member = tree.Member(element.node, tree.Invariant(collection.node) if invariant else collection.node)
        return typed(member, Kind.CONDITION, element, collection)

    def _generator(self, node: ast.GeneratorExp | ast.ListComp | ast.SetComp, aggregate: str | None) -> Typed:
        loops, parts, guards = [], [], []
        with self.scope.nested(), self.scope.computed.guarding():
            for loop in node.generators:
                source = self.value(loop.iter)
                names = self.scope.bind(loop)
                tests = [self.guard(test) if aggregate else self.test(test) for test in loop.ifs]
                loops.append(tree.Loop(names, source.node, tuple(test.node for test in tests if all_plain(test))))
                guards += [test for test in tests if not all_plain(test)]
                parts += [source, *tests]
            element = self.expression(node.elt)
        if guards and aggregate == "sum" and element.kind is Kind.COMPUTED:
            element = self.scope.computed.conditional(connective(True, guards), element, constant(0))
        elif guards:
            element = _guarded(aggregate, connective(True, guards), element)
        free = typed(element.node, element.kind, element, *parts).loop_variables
        free -= {name for loop in loops for name in loop.names}
        kind = Kind.VALUE if all_plain(element) else Kind.GROUP
        return Typed(tree.Generator(element.node, tuple(loops)), kind, (element,), free)

    def _call(self, function: str, node: ast.Call) -> Typed:
        known = [*_AGGREGATES, *STRUCTURES, *_PLAIN_FUNCTIONS, "labels"]
        if function not in known:
            raise SchemaError(unknown("function", function, known))
        if function in STRUCTURES:
            return self._structure(function, node)
        if node.keywords or not 1 <= len(node.args) <= _PLAIN_FUNCTIONS.get(function, 1):
            raise SchemaError(f"{quote(node)}: wrong arguments for {function}()")
        if function in _PLAIN_FUNCTIONS:
            arguments = [(self.value if function == "range" else self.expression)(each) for each in node.args]
            if all_plain(*arguments):
                return plain_call(function, *arguments)
            if function in ("max", "min") and len(arguments) == 1:
                self.value(node.args[0])  # which refuses it
            return self.scope.computed.applied(function, *arguments)
        if function == "labels":
            if spec := self.scope.decision_named(node.args[0]):
                return self.scope.labels_of(spec)
            raise SchemaError(unknown("decision", quote(node.args[0])[1:-1], self.scope.vocabulary.decisions))
        terms = self._terms(node.args[0], function)
        allowed = (Kind.VALUE, Kind.CONDITION, *([Kind.COUNT, Kind.COMPUTED] if function == "sum" else []))
        if terms.kind not in (Kind.VALUE, Kind.GROUP) or any(item.kind not in allowed for item in terms.items):
            raise SchemaError(f'{quote(node)}: {function}() takes a list or generator of conditions such as x == "a"')
        terms = terms._replace(node=_each_term(terms.node, _as_addend if function == "sum" else as_condition))
        if all_plain(terms):
            return plain_call(function, terms)
        self.scope.usage.aggregates = True
        total = Kind.COMPUTED if any(item.kind is Kind.COMPUTED for item in terms.items) else Kind.COUNT
        return typed(tree.Aggregate(function, terms.node), total if function == "sum" else Kind.CONDITION, terms)

    def _terms(self, node: ast.expr, aggregate: str | None) -> Typed:
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            return self._generator(node, aggregate)
        spec = self.scope.decision_named(node)
        return self.scope.all_cells(spec) if spec and (spec.axes or spec.multi_label) else self.expression(node)

    def _structure(self, function: str, node: ast.Call) -> Typed:
        kind, defaults = STRUCTURES[function]
        in_order = list(zip(defaults, node.args[1:], strict=False)) if function in OPTIONS else []
        if in_order and len(node.args) > 1 + len(defaults):
            raise SchemaError(f"{quote(node)}: {function}() takes a list of decisions, then {', '.join(defaults)}")
        listed = node.args[0] if len(node.args) == 1 or in_order else ast.Tuple(node.args)
        terms = self._terms(listed, None)
        if kind is Kind.GROUP and not (terms.items and all(map(_is_interval, terms.items))):
            raise SchemaError(f"{quote(node)}: {function}() takes a list or generator of (condition, start, end)")
        if terms.kind is not Kind.GROUP or any(item.kind is not kind for item in terms.items):
            what = "decisions" if kind is Kind.LABEL else 'conditions such as x[t] == "a"'
            raise SchemaError(f"{quote(node)}: {function}() takes a list or generator of {what}, then options by name")
        given = {name_of(option.arg or "**"): self.value(option.value) for option in node.keywords}
        for name, option in in_order:
            if name in given:
                raise SchemaError(f"{function}() is given {name} twice")
            given[name] = self.value(option)
        for name in given.keys() - defaults.keys():
            raise SchemaError(unknown(f"{function}() option", name, defaults))
        for name in defaults.keys() - given.keys():
            if defaults[name] is None:
                raise SchemaError(f"{function}() needs {name}=...")
        options = {name: given.get(name) or constant(default) for name, default in defaults.items()}
        check_structure(self.scope, function, terms, options if function in (*OPTIONS, *SCHEMES) else given)
        self.scope.usage.aggregates = True
        structure = tree.Structure(function, terms.node, tuple((name, option.node) for name, option in options.items()))
        return typed(structure, Kind.CONDITION, terms, *options.values())


def _as_condition(found: Typed) -> Typed:
    return found._replace(node=as_condition(found.node)) if all_plain(found) else found


def _is_given(found: Typed) -> bool:
    """Whether it is a fact or a table's cell as it came, and so may be text or null."""
    return isinstance(found.node, tree.Fact | tree.Item)


def _as_addend(node: tree.Node) -> tree.Node:
    """A null would otherwise be left out of its sum in silence, as a missing decision is."""
    return tree.Call("+", (node,)) if isinstance(node, tree.Fact | tree.Item) else node


def _each_term(terms: tree.Node, change: Callable[[tree.Node], tree.Node]) -> tree.Node:
    match terms:
        case tree.Generator(element, loops):
            return tree.Generator(change(element), loops)
        case tree.Group(items):
            return tree.Group(tuple(map(change, items)))
    return terms


def _is_true_or_false(node: tree.Node) -> bool:
    return isinstance(node, tree.Constant) and isinstance(node.value, bool)


def _is_interval(term: Typed) -> bool:
    return [item.kind for item in term.items] == [Kind.CONDITION, Kind.VALUE, Kind.VALUE]


def _guarded(aggregate: str | None, guard: Typed, element: Typed) -> Typed:
    """Fold a generator's filter on decisions into its term: `w for t in step if c` counts as `w * c`."""
    if aggregate == "sum" and element.kind is Kind.VALUE:
        return typed(tree.WeightedSum(((element.node, guard.node),)), Kind.COUNT, guard, element)
    if element.kind not in (Kind.CONDITION, Kind.VALUE):
        raise SchemaError(f"a generator that filters on a decision cannot yield {element.kind.value}")
    element = _as_condition(element)
    return connective(False, [negation(guard), element]) if aggregate == "all" else connective(True, [guard, element])
