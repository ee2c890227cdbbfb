"""A brute-force judge that shares no code with jointwise. It has Python itself evaluate the text of the rules."""

import ast
import functools
import itertools
import math
from fractions import Fraction
from types import SimpleNamespace

from oracle_sequences import LEFT_OUT, SEQUENCES, stretches, there


class Absent(Exception):
    pass


class Eager(ast.NodeTransformer):
    """Python's shortcuts would hide a missing decision, and the terms of a list must fail one by one."""

    def visit_BoolOp(self, node):
        self.generic_visit(node)
        return call("_all" if isinstance(node.op, ast.And) else "_any", ast.List(node.values, ast.Load()))

    def visit_Compare(self, node):
        self.generic_visit(node)
        sides = itertools.pairwise([node.left, *node.comparators])
        links = [ast.Compare(left, [op], [right]) for op, (left, right) in zip(node.ops, sides, strict=True)]
        return call("_all", ast.List(links, ast.Load()))

    def visit_Call(self, node):
        self.generic_visit(node)
        terms = node.args[0]
        if node.func.id not in BUILT_IN:
            return node
        if isinstance(terms, ast.List):
            terms.elts = [attempt(term) for term in terms.elts]
        elif isinstance(terms, ast.GeneratorExp):
            terms.elt = attempt(terms.elt)
            for loop in terms.generators:
                truths = [attempt(ast.IfExp(test, ast.Constant(True), ast.Constant(False))) for test in loop.ifs]
                loop.ifs = [ast.Compare(truth, [ast.Is()], [ast.Constant(True)]) for truth in truths]
            if node.func.id.endswith(("_tree", "total_order", "equivalence")):
                ends = [ast.Name(loop.target.id, ast.Load()) for loop in terms.generators]
                terms.elt = ast.Tuple([*ends, terms.elt], ast.Load())
        return node


def call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def attempt(node):
    return call("_attempt", ast.Lambda(ast.arguments([], [], None, [], [], None, []), node))


def _attempt(term):
    try:
        return term()
    except Absent:
        return LEFT_OUT


def all_different(labels, except_for=()):
    counted = [label for label in there(labels) if label not in except_for]
    return len(set(counted)) == len(counted)


def in_every_window(terms, size, at_least=0, at_most=math.inf):
    return all(
        at_least <= sum(run[start : start + size]) <= at_most
        for run in stretches(terms)
        for start in range(len(run) - size + 1)
    )


def spanning_tree(edges):
    edges = [edge for edge in edges if edge[2] is not LEFT_OUT]
    groups = {node: {node} for a, b, _ in edges for node in (a, b)}
    for a, b, chosen in edges:
        if chosen:
            if groups[a] is groups[b]:
                return False
            groups.update(dict.fromkeys(groups[a] | groups[b], groups[a] | groups[b]))
    return all(len(group) == len(groups) for group in groups.values())


def dependency_tree(arcs, roots="one", projective=False):
    arcs = [arc for arc in arcs if arc[2] is not LEFT_OUT]
    heads = {word: [h for h, d, chosen in arcs if chosen and d == word] for _, word, _ in arcs}
    if any(len(own) != 1 for own in heads.values()):
        return False
    tops = {word for word, (head,) in heads.items() if head == word or head not in heads}
    for word in heads:
        for _ in heads:
            word = word if word in tops else heads[word][0]
        if word not in tops:
            return False
    arcs = [sorted((-1 if word in tops else head, word)) for word, (head,) in heads.items()]
    if projective and not no_crossing([(True, *arc) for arc in arcs]):
        return False
    return roots == "any" or len(tops) == 1 or not heads


def total_order(pairs):
    pairs = [pair for pair in pairs if pair[2] is not LEFT_OUT]
    orders = itertools.permutations({node for a, b, _ in pairs for node in (a, b)})
    return any(all((order.index(a) < order.index(b)) == bool(true) for a, b, true in pairs) for order in orders)


def equivalence(pairs):
    pairs = [pair for pair in pairs if pair[2] is not LEFT_OUT]
    groups = {node: {node} for a, b, _ in pairs for node in (a, b)}
    for a, b, true in pairs:
        if true:
            groups.update(dict.fromkeys(groups[a] | groups[b], groups[a] | groups[b]))
    return all((b in groups[a]) == bool(true) for a, b, true in pairs)


def no_overlap(spans):
    chosen = [(start, end) for true, start, end in there(spans) if true]
    return all(max(a[0], b[0]) >= min(a[1], b[1]) for a, b in itertools.combinations(chosen, 2))


def no_crossing(spans):
    chosen = [(start, end) for true, start, end in there(spans) if true]
    return not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(chosen, 2))


BUILT_IN = {
    **SEQUENCES,
    **{f.__name__: f for f in (total_order, equivalence, no_overlap, no_crossing)},
    "all": lambda terms: all(there(terms)),
    "any": lambda terms: any(there(terms)),
    "sum": lambda terms: sum(there(terms)),
    **{f.__name__: f for f in (all_different, in_every_window, spanning_tree, dependency_tree)},
}


def to_code(node):
    return compile(ast.fix_missing_locations(ast.Expression(Eager().visit(node))), "<rule>", "eval")


@functools.cache
def expression(text):
    return to_code(ast.parse(str(text), mode="eval").body)


@functools.cache
def and_parts(text):
    node = ast.parse(text, mode="eval").body
    parts = node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) else [node]
    return [to_code(part) for part in parts]


@functools.cache
def bounds(text):
    node = ast.parse(text, mode="eval").body
    return [to_code(side) for side in (node.left, *node.comparators)], [type(op) for op in node.ops]


def distance(text, names):
    sides, operators = bounds(text)
    values = [eval(side, names) for side in sides]
    return sum(
        max({ast.LtE: a - b, ast.Lt: a - b + 1, ast.GtE: b - a, ast.Gt: b - a + 1, ast.Eq: abs(a - b)}[op], 0)
        for op, (a, b) in zip(operators, itertools.pairwise(values), strict=True)
    )


class Cells:
    def __init__(self, name, answer):
        self.name, self.answer = name, answer

    def __getitem__(self, index):
        key = (self.name, *(index if isinstance(index, tuple) else [index]))
        if key not in self.answer:
            raise Absent
        return self.answer[key]


class Names(dict):
    """Looks up the decisions that have no index, which may be missing."""

    def __missing__(self, name):
        if name in self["_single"]:
            return Cells(name, self["_answer"])[()]
        raise KeyError(name)


def weigh(numbers, kind, weighting, accuracy):
    if kind == "scores":
        return numbers
    if kind == "logits":
        total = math.fsum(math.exp(z - max(numbers)) for z in numbers)
        logs = [z - max(numbers) - math.log(total) for z in numbers]
        p = [math.exp(log) for log in logs]
    else:
        p, logs = numbers, [math.log(max(x, 1e-12)) for x in numbers]
    if weighting == "log":
        return logs
    factor = accuracy if "accuracy" in weighting else 1
    factor *= len(p) if "prior" in weighting else 1
    factor *= len(p) / max(-sum(x * math.log(x) for x in p if x), 1e-6) if "entropy" in weighting else 1
    return [-math.inf if log == -math.inf else x * factor for x, log in zip(p, logs, strict=True)]


def leaves(nested, depth, index=()):
    """Each index and what is there, skipping nulls."""
    if nested is None:
        return
    if depth == 0:
        yield index, nested
        return
    for at, inner in enumerate(nested):
        yield from leaves(inner, depth - 1, (*index, at))


class Oracle:
    """One record under one schema, both as plain data. Tables are lists of rows. An answer maps cells to labels."""

    def __init__(self, schema, record, weighting="log", accuracy=None):
        self.schema, self.record = schema, record
        self.options, self.labels, self._bindings = {}, {}, {}
        self.names = {
            **BUILT_IN,
            "float": Fraction,
            "_all": all,
            "_any": any,
            "_attempt": _attempt,
            "labels": lambda x: self.labels[x.name],
        }
        self.names["given"] = SimpleNamespace(**record.get("given", {}))
        for name, rows in schema.get("tables", {}).items():
            self.names[name] = [SimpleNamespace(**row) for row in rows]
        for name, spec in schema["decisions"].items():
            self._add(name, spec, weighting, (accuracy or {}).get(name))

    def _add(self, name, spec, weighting, accuracy):
        if spec.get("input") == "none":
            self.options[name,], self.labels[name] = dict.fromkeys(spec["labels"], 0), spec["labels"]
            return
        nested, kind = self.record["scores"][name], spec.get("input", "probabilities")
        for axis in spec.get("over", []):
            self.names[axis] = range(len(nested))
            nested = nested[0] if nested else []
        labels = self.record.get("labels", {}).get(name, spec["labels"])
        for index, cell in leaves(self.record["scores"][name], len(spec.get("over", []))):
            scores = cell if isinstance(cell, dict) else dict(zip(labels, cell, strict=True))
            if labels == "per-cell":  # such a label is no candidate, so no weighting counts it
                scores = {label: score for label, score in scores.items() if score > -math.inf}
            self.labels[name] = labels if isinstance(labels, list) else list(scores)
            if spec.get("kind") != "multi-label":
                weights = weigh(list(scores.values()), kind, weighting, accuracy)
                self.options[name, *index] = dict(zip(scores, weights, strict=True))
                continue
            for label, yes in scores.items():
                if yes is not None:
                    weights = weigh([1 - yes if kind == "probabilities" else 0, yes], kind, weighting, accuracy)
                    self.options[name, *index, label] = dict(zip((False, True), weights, strict=True))

    def bindings(self, part):
        key = part.get("for"), part.get("where")
        if key not in self._bindings:
            loops = [loop.split(" in ", 1) for loop in key[0].split(", ")] if key[0] else []
            text = "[{" + ", ".join(f"'{name}': {name}" for name, _ in loops) + "} for _ in [0] "
            text += " ".join(f"for {name} in {source}" for name, source in loops) + f" if {key[1] or True}]"
            self._bindings[key] = eval(text, {**self.names, **{n: Cells(n, {}) for n in self.schema["decisions"]}})
        return self._bindings[key]

    def scope(self, answer):
        specs = self.schema["decisions"]
        single = {name for name, spec in specs.items() if not spec.get("over") and spec.get("kind") != "multi-label"}
        cells = {name: Cells(name, answer) for name in specs.keys() - single}
        return Names(self.names, **cells, _single=single, _answer=answer)

    def penalty(self, answer):
        """What the soft rules cost; None if a hard rule is broken."""
        names, total = self.scope(answer), 0
        for rule in self.schema.get("rules", []):
            for binding in self.bindings(rule):
                names.update(binding)
                if times := self.breaches(rule, names):
                    if "penalty" not in rule:
                        return None
                    total += times * float(eval(expression(rule["penalty"]), names))
        return total

    @staticmethod
    def breaches(rule, names):
        applies = _attempt(lambda: eval(expression(rule.get("if", True)), names))
        if applies is LEFT_OUT or not applies:
            return 0
        parts = [_attempt(functools.partial(eval, part, names)) for part in and_parts(rule["then"])]
        if rule.get("per") == "unit" and parts != [LEFT_OUT]:
            return distance(rule["then"], names)
        return int(any(rule.get("missing") == "fail" if part is LEFT_OUT else not part for part in parts))

    @functools.cached_property
    def factor_cells(self):
        """For each factor, the cells of each of its instances."""
        by_factor = {}
        for name, factor in self.schema.get("factors", {}).items():
            cells = ast.parse(f"[{factor['between']}]", mode="eval").body.elts
            decisions = [getattr(cell, "value", cell).id for cell in cells]
            by_factor[name] = [
                [(decision, *index) for decision, index in zip(decisions, indices, strict=True)]
                for indices in self.factor_instances(factor)
            ]
        return by_factor

    def factor_score(self, answer):
        total = 0
        for name, instances in self.factor_cells.items():
            tables, are_probabilities = self.record["scores"][name], self.schema["factors"][name].get("input")
            for position, keys in enumerate(instances):
                if all(key in answer for key in keys):
                    table = tables if depth(tables) == len(keys) else tables[position]
                    for key in keys:
                        table = table[
                            answer[key] if isinstance(answer[key], bool) else self.labels[key[0]].index(answer[key])
                        ]
                    total += (math.log(table) if table else -math.inf) if are_probabilities else table
        return total

    def factor_instances(self, factor):
        cells = ast.parse(f"[{factor['between']}]", mode="eval").body.elts
        for binding in self.bindings(factor):
            indices, inside = [], True
            for cell in cells:
                index = eval(ast.unparse(cell.slice), {**self.names, **binding}) if hasattr(cell, "slice") else ()
                indices.append(index if isinstance(index, tuple) else (index,))
                axes = self.schema["decisions"][getattr(cell, "value", cell).id].get("over", [])
                inside &= all(at in self.names[axis] for at, axis in zip(indices[-1], axes, strict=False))
            if inside:
                yield indices

    def score(self, answer):
        """The objective; -inf if the answer is not valid."""
        score = self.score_before_rules(answer)
        penalty = self.penalty(answer) if score > -math.inf else None
        return -math.inf if penalty is None else score - penalty

    def score_before_rules(self, answer):
        if answer.keys() != self.options.keys():
            return -math.inf
        for name, pins in self.record.get("pins", {}).items():
            pinned = flatten(name, self.schema["decisions"][name], pins)
            if any(answer.get(key, label) != label for key, label in pinned.items()):
                return -math.inf
        return math.fsum(self.options[key][label] for key, label in answer.items()) + self.factor_score(answer)

    def answers(self):
        return (dict(zip(self.options, labels, strict=True)) for labels in itertools.product(*self.options.values()))

    def best(self):
        """No penalty is negative, so the rules need no asking about an answer that falls short without them."""
        best = -math.inf
        for answer in sorted(self.answers(), key=self.score_before_rules, reverse=True):
            if self.score_before_rules(answer) <= best:
                break
            best = max(best, self.score(answer))
        return best

    def answer_of(self, result, row):
        specs = self.schema["decisions"].items()
        return {
            key: label for name, spec in specs for key, label in flatten(name, spec, result.labels[name][row]).items()
        }


def depth(nested):
    return 1 + depth(nested[0]) if isinstance(nested, list) and nested else 0


def flatten(name, spec, nested):
    cells = {}
    for index, cell in leaves(nested, len(spec.get("over", []))):
        labelled = {(label,): truth for label, truth in cell.items()} if isinstance(cell, dict) else {(): cell}
        cells |= {(name, *index, *rest): label for rest, label in labelled.items()}
    return cells
