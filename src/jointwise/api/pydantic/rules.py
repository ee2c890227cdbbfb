"""Translate rules over a model's own fields and types to the rule language, which knows only cells and labels.

`sum(line.amount for line in items) == total` becomes `sum(float(amount[i]) for i in ...) == float(total)`.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...base.errors import SchemaError, unknown
from ...schema.language.syntax import name_of, parse_expression, parse_loops, quote
from .form import NONE, SECONDS_A_DAY, AnySlot, ListSlot, ObjectSlot, ValueKind, ValueSlot
from .terms import (
    MOMENTS,
    Term,
    alike,
    among,
    comparable,
    either,
    equality,
    first_true,
    kind_of_result,
    made_of,
    of_constant,
    of_field,
    positions_of,
    read_label,
    truth_of,
    where_defined,
)

_VARIABLE = re.compile(r"\bi\d+\b")
_ORDERS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_NUMERIC = (ValueKind.NUMBER, ValueKind.TIME, ValueKind.DURATION, *MOMENTS)
_STRUCTURES = ("all_different", "matches", "luhn", "runs")
_FUNCTIONS = ("all", "any", "sum", "len", "abs", "min", "max", "int", "float", "str", "range", *_STRUCTURES)


class Translation(NamedTuple):
    """A rule in the rule language, and what it reads."""

    rule: dict[str, object]
    slots: set[AnySlot]
    totalled: set[AnySlot]  # those that it adds up, or keeps all different, over a list
    equated: set[AnySlot]  # those that stand in an equation of arithmetic
    facts: set[str]
    multiplies_a_total: bool  # by another field, so that each combination of their candidates is worked out

    @property
    def always_holds(self) -> bool:
        return self.rule.keys().isdisjoint(("if", "penalty"))


def translate(form: ObjectSlot, keys: Mapping[str, object]) -> Translation:
    translator = _Translator(form)
    rule = translator.rule(keys)
    if not translator.read:
        raise SchemaError("it names no field")
    return Translation(
        rule,
        set(translator.read),
        translator.totalled,
        translator.equated,
        translator.facts,
        translator.multiplies_a_total,
    )


class _Translator:
    """A translator translates the parts of one rule, and notes what they read."""

    def __init__(self, form: ObjectSlot) -> None:
        self._names = {name: of_field(member.slot, "0") for name, member in form.members.items()}
        self._loops = 0
        self._looped: list[Term] = []  # the lists that the current condition loops over
        self._is_index = False  # whether what is being read must be known before decoding
        self.read: list[AnySlot] = []
        self.facts: set[str] = set()
        self.multiplies_a_total = False
        self.equated: set[AnySlot] = set()
        self.totalled: set[AnySlot] = set()

    def rule(self, keys: Mapping[str, object]) -> dict[str, object]:
        """From and to the keys of a schema's rule."""
        translated = {"name": keys["then"], **keys}
        loops = self._bound(parse_loops(str(keys["for"]))) if "for" in keys else []
        if loops:
            translated["for"] = " for ".join(loops)
        # A filter may read fields, which only a condition can.
        conditions = [self._test(parse_expression(str(keys[key])), False) for key in ("where", "if") if key in keys]
        translated.pop("where", None)
        if conditions:
            translated["if"] = " and ".join(conditions)
        translated["then"] = self._test(parse_expression(str(keys["then"])), True)
        penalty = keys.get("penalty")
        if isinstance(penalty, str):
            translated["penalty"] = self._index(parse_expression(penalty)).text
        if loops and penalty is None:  # as one condition, it is not warned of as idle where a list is empty
            instance = f"not ({translated.pop('if', True)}) or {translated['then']}"
            translated["then"] = f"all({instance} for {translated.pop('for')})"
        return translated

    def _test(self, node: ast.expr, wanted: bool) -> str:
        """The expression as a condition. `wanted` is the truth that helps the rule to hold."""
        if isinstance(node, ast.BoolOp):
            word = " and " if isinstance(node.op, ast.And) else " or "
            return "(" + word.join(self._test(part, wanted) for part in node.values) + ")"
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return f"(not {self._test(node.operand, not wanted)})"
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            raise SchemaError(f"{quote(node)} is not a condition; compare with `==`, `<=` or `in`")
        outer_lists, self._looped = self._looped, []
        outer_variables = {f"i{number}" for number in range(self._loops + 1)}
        test = truth_of(self._term(node, wanted))
        if any(isinstance(part, ast.Subscript) for part in ast.walk(node)):
            test = f"{'all' if wanted else 'any'}([{test}])"  # which leave out a term that names no item
        for items in (each for each in self._looped if outer_variables >= set(_VARIABLE.findall(each.position))):
            # An empty list has no item to blame, so its length must be able to be something else. No length is "?".
            is_wrong = f"(len({positions_of(items)}) == 0 and {items.cell} == '?')"
            test = f"({is_wrong} or {test})" if wanted else f"(not {is_wrong} and {test})"
        self._looped = outer_lists
        return test

    def _term(self, node: ast.expr, wanted: bool = False) -> Term:
        term = self._translated(node, wanted)
        if term.slot:
            self.read.append(term.slot)
        return term

    def _translated(self, node: ast.expr, wanted: bool) -> Term:
        match node:
            case ast.Constant(value=str() | int() | float() | None):
                return of_constant(node.value)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return of_constant(-number)
            case ast.UnaryOp(op=ast.USub()):
                operand = self._number(node.operand)
                return made_of(f"(-{operand.text})", ValueKind.NUMBER, operand)
            case ast.UnaryOp(op=ast.Not()):
                return Term(self._test(node, wanted), ValueKind.BOOLEAN)
            case ast.Name(id=name):
                return self._name(name_of(name))
            case ast.Attribute():
                return self._attribute(self._term(node.value), name_of(node.attr), node)
            case ast.Subscript():
                return self._item(self._term(node.value), node)
            case ast.BoolOp():
                return self._first_deciding(node, wanted)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return self._arithmetic(node)
            case ast.Compare():
                links = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                parts = [self._link(operator, left, right, wanted) for operator, (left, right) in links]
                return made_of("(" + " and ".join(part.text for part in parts) + ")", ValueKind.BOOLEAN, *parts)
            case ast.IfExp():
                test = self._test(node.test, False)
                return either(test, self._term(node.body, wanted), self._term(node.orelse, wanted), node)
            case ast.Call(func=ast.Attribute(attr="total_seconds", value=duration), args=[]):
                return self._of_kind(duration, ValueKind.DURATION)._replace(kind=ValueKind.NUMBER, slot=None)
            case ast.Call(func=ast.Name(id=function)):
                return self._call(name_of(function), node, wanted)
        raise SchemaError(f"{quote(node)} is not part of the rule language; a validator of the model can check it")

    def _name(self, name: str) -> Term:
        if name in self._names:
            return self._names[name]
        if name == "given":
            return Term("given", ValueKind.FACT, is_plain=True)
        raise SchemaError(unknown("field", name, self._names))

    def _attribute(self, holder: Term, name: str, node: ast.Attribute) -> Term:
        if holder.text == "given":
            self.facts.add(name)
        if holder.kind is ValueKind.FACT:
            return holder._replace(text=f"{holder.text}[{name!r}]")
        if isinstance(holder.slot, ObjectSlot):
            if name not in holder.slot.members:
                raise SchemaError(f"{quote(node)}: {unknown('field', name, holder.slot.members)}")
            return of_field(holder.slot.members[name].slot, holder.position)
        if holder.kind is ValueKind.DURATION and name == "days":
            return made_of(f"({holder.text} // {SECONDS_A_DAY})", ValueKind.NUMBER, holder)
        hint = (
            "loop over it, as in `for line in items`" if holder.kind is ValueKind.LIST else "a validator can check that"
        )
        raise SchemaError(f"{quote(node)}: {quote(node.value)} is {holder.kind.value}, which has no {name!r}; {hint}")

    def _item(self, holder: Term, node: ast.Subscript) -> Term:
        if holder.kind is ValueKind.FACT:
            key = self._term(node.slice)
            if holder.text == "given" and key.constant:
                self.facts.add(str(key.constant[0]))
            is_by_label = key.slot and key.kind is ValueKind.TEXT and not key.needs
            return made_of(f"{holder.text}[{key.cell if is_by_label else key.text}]", ValueKind.FACT, key)
        if not isinstance(holder.slot, ListSlot):
            raise SchemaError(f"{quote(node)}: {quote(node.value)} is {holder.kind.value}, not a list")
        index = self._index(node.slice)
        positions = positions_of(holder)
        is_from_the_end = bool(index.constant) and index.text.startswith("(-")
        place = f"len({positions}) + {index.text}" if is_from_the_end else index.text
        return of_field(holder.slot.item, f"{positions}[{place}]")

    def _index(self, node: ast.expr) -> Term:
        was_index, self._is_index = self._is_index, True
        index = self._number(node)
        self._is_index = was_index
        if not index.is_plain:
            raise SchemaError(f"{quote(node)} reads a field, but here the value must be known before decoding")
        return index

    def _of_kind(self, node: ast.expr, *kinds: ValueKind) -> Term:
        term = self._term(node)
        if term.kind not in (*kinds, ValueKind.FACT):
            raise SchemaError(f"{quote(node)} is {term.kind.value}, not {kinds[0].value}")
        return term

    def _number(self, node: ast.expr) -> Term:
        return self._of_kind(node, ValueKind.NUMBER, ValueKind.BOOLEAN)

    def _first_deciding(self, node: ast.BoolOp, wanted: bool) -> Term:
        """As a value, `fee or 0` is the fee unless that is None or 0."""
        operands = [self._term(part, wanted) for part in node.values]
        has_a_condition = any(each.kind in (ValueKind.BOOLEAN, ValueKind.LIST, ValueKind.OBJECT) for each in operands)
        if isinstance(node.op, ast.And) or has_a_condition:
            return Term(self._test(node, wanted), ValueKind.BOOLEAN)
        return first_true(operands, node)

    def _arithmetic(self, node: ast.BinOp) -> Term:
        symbol = _ARITHMETIC[type(node.op)]
        left, right = alike(self._term(node.left), self._term(node.right))
        kind = kind_of_result(symbol, left.kind, right.kind)
        if kind is None:
            hint = "; count days with `(end - start).days`" * (left.kind in MOMENTS)
            raise SchemaError(f"{quote(node)}: `{symbol}` does not take {left.kind.value} and {right.kind.value}{hint}")
        is_linear = symbol in "+-" or (symbol in ("*", "/") and right.is_plain) or (symbol == "*" and left.is_plain)
        self.multiplies_a_total |= not is_linear and (left.has_total or right.has_total)
        if symbol in ("/", "//", "%") and not right.is_plain:
            is_safe = f"{right.text} != 0"
            right = right._replace(text=f"({right.text} if {is_safe} else 1)", divisors=(*right.divisors, is_safe))
        return made_of(f"({left.text} {symbol} {right.text})", kind, left, right)

    def _link(self, operator: ast.cmpop, left_node: ast.expr, right_node: ast.expr, wanted: bool) -> Term:
        """One comparison of a chain."""
        if isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn):
            positive = ast.In() if isinstance(operator, ast.NotIn) else ast.Eq()
            link = self._link(positive, left_node, right_node, not wanted)
            return link._replace(text=f"(not {link.text})")
        if isinstance(operator, ast.In):
            return self._member(left_node, right_node, wanted)
        already_read = len(self.read)
        left, right = self._term(left_node), self._term(right_node)
        where = f"{quote(left_node)} and {quote(right_node)}"
        if isinstance(operator, ast.Eq | ast.Is):
            is_arithmetic = any(
                side.kind is ValueKind.NUMBER and not (side.slot or side.is_plain) for side in (left, right)
            )
            if is_arithmetic and wanted:
                self.equated.update(self.read[already_read:])
            return equality(left, right, wanted, where)
        left, right = comparable(left, right, where)
        return where_defined(f"{left.text} {_ORDERS[type(operator)]} {right.text}", wanted, left, right)

    def _member(self, element: ast.expr, collection: ast.expr, wanted: bool) -> Term:
        where = f"{quote(element)} and {quote(collection)}"
        if isinstance(collection, ast.Tuple | ast.List | ast.Set):
            return self._among(element, collection.elts, wanted, where)
        sought, holder = self._term(element), self._term(collection)
        if isinstance(holder.slot, ListSlot):
            loop, item = self._loop_over(holder)
            self.read.append(holder.slot.item)
            return Term(f"any({equality(sought, item, wanted, where).text} for {loop})", ValueKind.BOOLEAN)
        if holder.kind is not ValueKind.FACT:
            raise SchemaError(f"{quote(collection)} is {holder.kind.value}, but `in` takes a list")
        return where_defined(f"{sought.text} in {holder.text}", wanted, sought, holder)

    def _among(self, element: ast.expr, options: Sequence[ast.expr], wanted: bool, where: str) -> Term:
        columns = [self._term(each) for each in _parts(element)]
        rows = [[self._term(each) for each in _parts(option)] for option in options]
        return among(columns, rows, wanted, where)

    def _call(self, function: str, node: ast.Call, wanted: bool) -> Term:
        if function not in _FUNCTIONS:
            raise SchemaError(unknown("function", function, _FUNCTIONS))
        if function in _STRUCTURES and node.args:
            return self._structure(function, node, wanted)
        if node.keywords or not node.args or (len(node.args) > 1 and function not in ("min", "max", "range")):
            raise SchemaError(f"{quote(node)}: wrong arguments for {function}()")
        if function in ("all", "any"):
            tests = self._each(node.args[0], truth_of, wanted, function)
            return Term(f"{function}({tests})", ValueKind.BOOLEAN)
        if function == "sum":
            return self._sum(node)
        if function == "range":
            return Term(
                f"range({', '.join(self._index(each).text for each in node.args)})", ValueKind.FACT, is_plain=True
            )
        if function in ("min", "max") and len(node.args) == 1:
            raise SchemaError(f"{quote(node)}: {function}() takes two or more values; for a list, use all() or any()")
        arguments = [self._term(each) for each in node.args]
        if function == "len" and arguments[0].kind is ValueKind.LIST:
            if self._is_index:
                return Term(f"len({positions_of(arguments[0])})", ValueKind.NUMBER, is_plain=True)
            return read_label(arguments[0], "int({})", "0")._replace(kind=ValueKind.NUMBER, slot=None)
        allowed = (ValueKind.TEXT,) if function in ("len", "str") else (ValueKind.TEXT, ValueKind.BOOLEAN, *_NUMERIC)
        for argument in (each for each in arguments if each.kind not in (*allowed, ValueKind.FACT)):
            raise SchemaError(f"{quote(node)}: {function}() does not take {argument.kind.value}")
        for at in range(1, len(arguments)):
            arguments[0], arguments[at] = comparable(arguments[0], arguments[at], quote(node))
        kind = ValueKind.NUMBER if function in ("len", "int", "float") else arguments[0].kind
        return made_of(f"{function}({', '.join(each.text for each in arguments)})", kind, *arguments)

    def _sum(self, node: ast.Call) -> Term:
        terms: list[Term] = []

        def addend(term: Term) -> str:
            if term.kind not in (ValueKind.NUMBER, ValueKind.BOOLEAN, ValueKind.DURATION, ValueKind.FACT):
                raise SchemaError(f"{quote(node)}: sum() adds numbers, not {term.kind.value}")
            terms.append(term)
            conditions = () if term.slot else (*term.needs, *term.divisors)  # a field that is None reads as 0
            return f"({term.text} if {' and '.join(conditions)} else 0)" if conditions else term.text

        already_read = len(self.read)
        text = f"sum({self._each(node.args[0], addend, False, 'sum')})"
        if any(term.kind is not ValueKind.BOOLEAN for term in terms):
            self.totalled.update(slot for slot in self.read[already_read:] if slot.within)
        adds_durations = terms and terms[0].kind is ValueKind.DURATION
        return Term(text, ValueKind.DURATION if adds_durations else ValueKind.NUMBER, has_total=True)

    def _structure(self, function: str, node: ast.Call, wanted: bool) -> Term:
        fields: list[Term] = []

        def cell(term: Term) -> str:
            if not isinstance(term.slot, ValueSlot):
                raise SchemaError(f"{quote(node)}: {function}() takes fields, or a list or generator of them")
            fields.append(term)
            return term.cell

        is_spread = function == "all_different" and len(node.args) > 1
        first, options = (ast.List(node.args), []) if is_spread else (node.args[0], node.args[1:])
        is_one_field = not isinstance(first, ast.GeneratorExp | ast.ListComp | ast.List | ast.Tuple)
        is_one_field = is_one_field and self._term(first).kind is not ValueKind.LIST
        cells = self._each(ast.List([first]) if is_one_field else first, cell, False, None)
        arguments = [f"({cells})", *map(ast.unparse, options), *map(ast.unparse, node.keywords)]
        if function == "all_different":
            self.totalled.update(term.slot for term in fields if term.slot and term.slot.within)
            if not node.keywords and any(term.slot and term.slot.may_be_none for term in fields):
                arguments.append(f"except_for=[{NONE!r}]")
        needing = fields if is_one_field else [Term("", ValueKind.TEXT)]
        return where_defined(f"{function}({', '.join(arguments)})", wanted, *needing)

    def _each(self, node: ast.expr, spell: Callable[[Term], str], wanted: bool, function: str | None) -> str:
        """The argument of an aggregate: a generator, a list that is written out, or a field that is a list."""

        def element(node: ast.expr) -> str:
            return self._test(node, wanted) if function in ("all", "any") else spell(self._term(node))

        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return "[" + ", ".join(map(element, node.elts)) + "]"
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            outer_names = dict(self._names)
            # An item that a filter of `all` leaves out helps the rule, as one that a filter of `any` lets in does.
            loops = self._bound(node.generators, wanted if function == "any" else function == "all" and not wanted)
            text = f"{element(node.elt)} for {' for '.join(loops)}"
            self._names = outer_names
            return text
        loop, item = self._loop_over(self._of_kind(node, ValueKind.LIST))
        self.read += [item.slot] if item.slot else []
        return f"{spell(item)} for {loop}"

    def _bound(self, loops: Sequence[ast.comprehension], wanted: bool = False) -> list[str]:
        """The loops, whose variables then stay bound."""
        texts = []
        for loop in loops:
            if not isinstance(loop.target, ast.Name):
                raise SchemaError(f"{quote(loop.target)}: a loop has one variable; for positions, use range(len(...))")
            text, self._names[name_of(loop.target.id)] = self._loop_over(self._of_kind(loop.iter, ValueKind.LIST))
            texts.append(text + "".join(f" if {self._test(test, wanted)}" for test in loop.ifs))
        return texts

    def _loop_over(self, collection: Term) -> tuple[str, Term]:
        self._loops += 1
        variable = f"i{self._loops}"
        if isinstance(collection.slot, ListSlot):
            self._looped.append(collection)
            return f"{variable} in {positions_of(collection)}", of_field(collection.slot.item, variable)
        return f"{variable} in {collection.text}", Term(variable, ValueKind.FACT, is_plain=True)


def _parts(node: ast.expr) -> Sequence[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
