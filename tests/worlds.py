"""Small random schemas with records to decode. Each world lists its constructs; every rule wraps them at random."""

import math
import random

from hypothesis import strategies as st
from oracle import Oracle

WEIGHTINGS = ["log", "log", "raw", "prior", "entropy", "accuracy", "entropy+prior", "entropy+prior+accuracy"]
randoms = st.integers(0, 2**32).map(random.Random)
COMPARISONS = ["<=", ">=", "==", "<", ">", "!="]


class World:
    decisions: dict
    loops = None  # the `for` of rules that use loop variables

    def __init__(self, rng):
        self.rng = rng
        self.extra = {}
        self.build()
        for spec in self.decisions.values():
            spec.setdefault("input", rng.choice(["probabilities", "probabilities", "logits", "scores"]))

    def pick(self, *options):
        return self.rng.choice(options)

    def formula(self, depth):
        if depth == 0:
            return self.pick(*self.atoms())
        parts = [self.formula(self.rng.randrange(depth)) for _ in range(self.rng.randint(2, 4))]
        return self.pick(
            f"not ({parts[0]})",
            "(" + " or ".join(f"({part})" for part in parts) + ")",
            "(" + " and ".join(f"({part})" for part in parts) + ")",
            f"any([{', '.join(parts)}])",
            f"all([{', '.join(parts)}])",
            f"({parts[0]}) == ({parts[1]})",
            f"sum([{', '.join(parts)}]) in (0, 2)",
            self.bound(parts, COMPARISONS),
        )

    def bound(self, parts, comparisons):
        weighted = " + ".join(f"{self.rng.randint(-2, 3)} * ({part})" for part in parts)
        return self.pick(
            self.large_bound(parts, comparisons),
            f"{weighted} {self.pick(*comparisons)} {self.rng.randint(-1, 3)}",
            f"sum([{', '.join(parts[1:])}]) {self.pick(*comparisons)} 1 - ({parts[0]})",
            f"1 <= sum([{', '.join(parts)}]) <= {self.rng.randint(1, 2)}",
        )

    def large_bound(self, parts, comparisons):
        """Weights of every size, and a bound within 1 of a sum that they can make."""
        sizes = [1, 3, 1001, 10**9, 10**9 - 1, self.rng.randrange(10**6), self.rng.randrange(10**9)]
        weights = [self.pick(1, -1) * self.pick(*sizes) for _ in parts]
        near = sum(weight for weight in weights if self.rng.random() < 0.5) + self.rng.randint(-1, 1)
        weighted = " + ".join(f"{weight} * ({part})" for weight, part in zip(weights, parts, strict=True))
        return f"{weighted} {self.pick(*comparisons)} {near}"

    def rule(self, then, form):
        rule = {"then": f"not ({then})" if form == "negated" else then}
        if self.loops:
            rule["for"] = self.loops
        if form == "premise":
            rule |= {"if": then, "then": self.formula(0)}
        elif form == "conditional":
            rule["if"] = self.formula(self.pick(0, 0, 1))
        elif form == "soft":
            rule["penalty"] = self.penalty()
        if self.rng.random() < 0.15:
            rule["missing"] = "fail"
        return rule

    def penalty(self):
        return self.pick(0, 0.1, 0.7, 2, 30)

    def random_rule(self):
        if self.rng.random() < 0.15:
            then = self.bound([self.formula(0) for _ in range(self.rng.randint(2, 5))], COMPARISONS[:-1])
            return self.rule(then, self.pick("plain", "conditional")) | {"penalty": self.penalty(), "per": "unit"}
        rule = self.rule(self.formula(self.pick(0, 0, 1, 1, 2)), self.pick(*FORMS))
        return rule | {"penalty": self.penalty()} if self.rng.random() < 0.2 else rule

    def schema(self, rules):
        return {"version": 1, "decisions": self.decisions, "rules": rules, **self.extra}

    def cell(self, name, labels=None, null=0.0):
        """One cell's scores, with the zeros, ties and forbidden labels that real models give."""
        spec, rng = self.decisions[name], self.rng
        labels = labels or spec["labels"]
        if rng.random() < null:
            return None
        if spec["input"] != "probabilities":
            numbers = [self.pick(rng.gauss(0, 2), rng.gauss(0, 2), 1.0) for _ in labels]
            if rng.random() < 0.1 and len(labels) > 1:
                numbers[rng.randrange(len(labels))] = -math.inf
        elif spec.get("kind") == "multi-label":
            numbers = [self.pick(rng.random(), rng.random(), rng.random(), 0, 0.5, 1) for _ in labels]
        else:
            numbers = [self.pick(rng.random(), rng.random(), rng.random(), 0, 0.5) for _ in labels]
            numbers = [x / sum(numbers) if sum(numbers) else 1 / len(labels) for x in numbers]
        return dict(zip(labels, numbers, strict=True))

    def records(self, count):
        records = [self.record() for _ in range(count)]
        for record in records:
            self.add_factor_scores(record)
            if self.rng.random() < 0.15:
                oracle = Oracle(self.schema([]), record)
                for (name, *index), options in list(oracle.options.items())[:1]:
                    pin = self.pick(*options)
                    for at in reversed(index):
                        pin = {at: pin} if isinstance(at, str) else [None] * at + [pin]
                    record["pins"] = {name: pin}
        return records

    def add_factor_scores(self, record):
        def table(sizes):
            if sizes:
                return [table(sizes[1:]) for _ in range(sizes[0])]
            score = -math.inf if self.rng.random() < 0.05 else self.rng.gauss(0, 1)
            return math.exp(-abs(score)) if factor.get("input") else score

        for name, factor in self.extra.get("factors", {}).items():
            instances = len(list(Oracle(self.schema([]), record).factor_instances(factor)))
            sizes = self.factor_sizes(name, record)
            record["scores"][name] = table(self.pick(sizes, [instances, *sizes]))


FORMS = ["plain", "negated", "conditional", "premise", "soft"]


class Flat(World):
    """A few lone one-of decisions with overlapping labels."""

    def build(self):
        pool = ["a", "b", "c", "d"]
        self.decisions = {name: {"labels": self.rng.sample(pool, self.pick(1, 2, 2, 3, 3))} for name in "vwxyz"}
        if self.rng.random() < 0.3:
            self.extra["factors"] = {"pair": {"between": "v, x"}, "triple": {"between": "w, x, w"}}

    def factor_sizes(self, name, record):
        return [len(self.decisions[each]["labels"]) for each in self.extra["factors"][name]["between"].split(", ")]

    def label(self, name):
        return repr(self.pick(*self.decisions[name]["labels"]))

    def tuples(self, names):
        rows = [f"({', '.join(map(self.label, names))})" for _ in range(self.rng.randint(0, 7))]
        return f"({', '.join(names)}) {self.pick('in', 'not in')} [{', '.join(rows)}]"

    def atoms(self):
        a, b, c, d = self.rng.sample("vwxyz", 4)
        return [
            f"{a} == {self.label(a)}",
            f"{self.label(a)} != {a}",
            f"{a} in ({self.label(a)}, {self.label(a)})",
            f"{a} not in [{self.label(a)}]",
            f"{a} == {b}",
            f"{a} != {b} != {c}",
            f"{a} in ({b}, {c}, {self.label(a)})",
            f"({a}, {b}) == ({c}, {self.label(b)})",
            self.tuples([a, b]),
            self.tuples([a, b, a]),
            self.tuples([a, b, c, d]),
            f"all_different([{a}, {b}, {c}])",
            f"all_different([{a}, {b}, {c}, {d}], except_for=[{self.label(a)}])",
        ]

    def record(self):
        return {"scores": {name: self.cell(name, null=0.05) for name in self.decisions}}


class Sequence(World):
    """Tags along an axis of varying length, with nulls, facts and transitions."""

    loops = "t in step"

    def build(self):
        self.scheme = self.pick("bio", "bioes", "iob1")
        tags = ["O", "B-x", *(["E-x", self.pick("S-x", "I-x", "M-x")] if self.scheme == "bioes" else ["I-x", "I-x-y"])]
        self.decisions = {"tag": {"labels": tags, "over": ["step"]}}
        self.last_tag = tags[-1]  # without which there are still entities
        if self.rng.random() < 0.5:
            self.extra["factors"] = {"move": {"for": "t in step", "between": f"tag[t], tag[t + {self.pick(1, 2)}]"}}

    def factor_sizes(self, name, record):
        return [4, 4]

    def penalty(self):
        return self.pick(super().penalty(), "0.3 * t", "given.cost")

    def atoms(self):
        a, b = (repr(tag) for tag in self.rng.sample(self.decisions["tag"]["labels"], 2))
        compare = self.pick(*COMPARISONS)
        return [
            f"tag[t] == {a}",
            f"tag[t - 1] in ({a}, {b})",
            f"tag[t + 1] != {a}",
            "tag[0] == tag[len(step) - 1]",
            "tag[t] == tag[t + 1]",
            f"sum(tag[u] == {a} for u in step) {compare} {self.rng.randint(0, 2)}",
            f"sum(tag[u] == {a} for u in step) {compare} sum(tag[u + 1] == {b} for u in step)",
            f"sum(u + 1 for u in step if tag[u] != {a}) {compare} given.limit",
            f"any(tag[u] == {a} for u in range(t))",
            "all(tag[u] != tag[u + 1] for u in step if u != t)",
            f"all(tag[u + 1] == {a} for u in step if tag[u] == {b})",
            f"given.flag or tag[t] == {a}",
            f"{self.scheme}(tag[u] for u in step)",
            f"{self.scheme}((tag[u] for u in step), except_for=[{self.pick('O', self.last_tag)!r}])",
            f"in_every_window((tag[u] == {a} for u in step), size={self.pick(1, 2, 3)}, at_least=1)",
            f"in_every_window((tag[u] != {a} for u in step), size=3, at_least=1, at_most=2)",
            "all_different(tag[u] for u in step)",
        ]

    def record(self):
        given = {"flag": self.pick(True, False), "limit": self.pick(2, 4.5), "cost": self.pick(0.2, 3)}
        return {
            "scores": {"tag": [self.cell("tag", null=0.1) for _ in range(self.pick(0, 1, 2, 3, 4, 4))]},
            "given": given,
        }


class Graph(World):
    """Labelled edges between nodes, some of them null."""

    def build(self):
        self.decisions = {
            "kind": {"labels": ["p", "q"], "over": ["node"]},
            "edge": {"labels": self.pick(["None", "r"], ["r", "None"], ["r", "None", "s"]), "over": ["node", "node"]},
        }

    def atoms(self):
        chosen = self.pick('edge[i, j] != "None"', 'edge[i, j] == "r"', '(edge[i, j] == "r" or kind[j] == "q")')
        return [
            f"spanning_tree({chosen} for i in node for j in node)",
            f"spanning_tree({chosen} for i in node for j in range(i))",
            f"dependency_tree({chosen} for i in node for j in node)",
            f'dependency_tree(({chosen} for i in node for j in node), roots="any")',
            f"dependency_tree({chosen} for i in node for j in range(1, len(node)))",
            'dependency_tree((edge[i, j] == "r" or j == i + 1) for i in node for j in node)',
            'all(edge[i, j] != "r" or kind[i] == kind[j] for i in node for j in node)',
            'sum(edge[0, j] == "r" for j in node) <= 1',
            'kind[0] == "p"',
            f"total_order({chosen} for i in node for j in {self.pick('node', 'range(i)')})",
            f"equivalence({chosen} for i in node for j in {self.pick('node', 'range(i)')})",
            f"no_crossing(({chosen}, min(i, j), max(i, j) + 1) for i in node for j in node)",
            f"no_overlap(({chosen}, min(i, j), max(i, j) + {self.pick(0, 0.5, 1)}) for i in node for j in node)",
        ]

    def record(self):
        nodes = range(self.pick(1, 2, 3, 3, 4))
        pairs = [(i, j) for i in nodes for j in nodes]
        scored = self.rng.sample(pairs, min(len(pairs), 11 - 2 * len(self.decisions["edge"]["labels"])))
        edges = [[self.cell("edge") if (i, j) in scored else None for j in nodes] for i in nodes]
        return {"scores": {"kind": [self.cell("kind") if i < 2 else None for i in nodes], "edge": edges}}


class Heads(World):
    """Each word picks its head, so every arc is there."""

    def build(self):
        self.decisions = {"head": {"labels": "per-example", "over": ["word"]}}

    def atoms(self):
        arcs = "head[d] == str(h) for h in word for d in word"
        return [
            f"dependency_tree({arcs})",
            f'dependency_tree(({arcs}), roots="any")',
            f"dependency_tree(({arcs}), projective=True)",
            "spanning_tree(head[d] == str(h) for h in word for d in range(1, len(word)))",
            'sum(head[d] == "0" for d in word) <= 2',
            'head[1] == "2"',
        ]

    def record(self):
        labels = [str(word) for word in range(self.pick(1, 2, 3, 4))]
        return {"scores": {"head": [self.cell("head", labels) for _ in labels]}}


class Facts(World):
    """Yes/no labels that a table links, some unscored."""

    loops = "r in links"
    pool = ("f", "g", "h", "i", "j", "k", "l")

    def build(self):
        self.decisions = {"fact": {"labels": self.pick(list(self.pool), "per-example"), "kind": "multi-label"}}
        rows = [{"a": self.pick(*self.pool), "b": self.pick(*self.pool), "w": self.pick("0.5", "2")} for _ in range(5)]
        self.extra["tables"] = {"links": rows}

    def penalty(self):
        return self.pick(super().penalty(), "float(r.w)")

    def rule(self, then, form):
        return super().rule(then, form) | self.pick({}, {}, {"where": 'r.w == "2"'})

    def atoms(self):
        return [
            "fact[r.a]",
            "not fact[r.b]",
            "fact[r.a] != fact[r.b]",
            f"fact[r.b] or fact[{self.pick(*self.pool)!r}]",
            f"sum(fact[name] for name in labels(fact)) {self.pick(*COMPARISONS)} 3",
            "any(fact[s.b] for s in links if s.a == r.a)",
        ]

    def record(self):
        cell = self.cell("fact", self.rng.sample(self.pool, self.rng.randint(2, 7)))
        return {"scores": {"fact": cell | self.pick({}, {next(iter(cell)): None})}}


class Places(World):
    """Per-example labels in any order, compared with literals, themselves and other decisions."""

    loops = "t in step"

    def build(self):
        self.decisions = {
            "place": {"labels": "per-example", "over": ["step"]},
            "goal": {"labels": "per-example"},
            "home": {"labels": ["sea", "hill"]},
        }
        if self.rng.random() < 0.3:
            self.extra["factors"] = {"near": {"for": "t in step", "between": "place[t], goal"}}

    def factor_sizes(self, name, record):
        return [len(record["labels"]["place"]), len(record["labels"]["goal"])]

    def atoms(self):
        return [
            'place[t] == "-"',
            'place[t] in ("sky", "-")',
            'place[t] == place[t + 1] != "-"',
            "place[t] == goal",
            "goal != home",
            "place[t] == given.start",
            '(place[t], goal) in [("sea", "sky"), ("-", "-"), ("cave", "sea")]',
            "all_different([place[t], place[t + 1], goal])",
        ]

    def record(self):
        pool = ["-", "sea", "sky", "hill", "cave"]
        labels = {name: self.rng.sample(pool, self.rng.randint(1, 3)) for name in ("place", "goal")}
        places = [list(self.cell("place", labels["place"]).values()) for _ in range(self.rng.randint(1, 3))]
        scores = {"place": places, "goal": self.cell("goal", labels["goal"]), "home": self.cell("home")}
        return {"labels": labels, "scores": scores, "given": {"start": self.pick(*pool)}}


class Reading(World):
    """Digits along an axis, read as text and as numbers, beside an amount."""

    loops = "t in step"

    def build(self):
        self.digits = self.rng.sample(["0", "1", "2", "5", "9", "18"], 3)
        self.decisions = {
            "digit": {"labels": self.digits, "over": ["step"]},
            "amount": {"labels": self.rng.sample(["0.1", "0.30", "2", "-1.5", "10"], 2)},
        }
        self.decisions["unit"] = {"labels": ["1", "10"], "input": "none"}
        if self.rng.random() < 0.3:
            self.extra["factors"] = {
                "near": {"for": "t in step", "between": "digit[t], unit", "input": "probabilities"}
            }
        moves = [{"state": self.pick(*"pqr"), "label": d, "next": self.pick(*"pqr")} for d in self.digits * 2]
        self.extra["tables"] = {"moves": [{"state": "p", "label": self.digits[0], "next": "q"}, *moves]}

    def factor_sizes(self, name, record):
        return [3, 2]

    def pattern(self, depth):
        if depth == 0:
            return self.pick(*self.digits, ".", "[0-2]", "[^1]", "", "$", "(?!1)", "(?=.?[25])")
        a, b = self.pattern(depth - 1), self.pattern(depth - 1)
        times = "{1,3}" if depth == 1 else "+"  # nested counts can pass the limit on an automaton
        return self.pick(a + b, f"({a}|{b})", f"({a})*{b}", f"({a})?{b}.*", f"({a}|{b}){times}", f"({a}.)+?")

    def atoms(self):
        cells, label = "(digit[u] for u in step)", repr(self.pick(*self.digits))
        compare, total = self.pick(*COMPARISONS), "sum(int(digit[u]) for u in step)"
        weighted = "sum((u + 2) * int(digit[u]) for u in step)"
        return [
            f"runs({cells}, {label}, at_least=2, at_most={self.pick(2, 3)}, open_ends={self.pick(True, False)})",
            f"runs({cells}, at_least={self.pick(0, 2, 3)}, open_ends={self.pick(True, False)})",
            f"runs({cells}, at_most={self.pick(1, 2)})",
            f"matches({cells}, {self.pattern(self.pick(1, 2, 3))!r})",
            f"matches({cells}, {self.pattern(self.pick(1, 2))!r}, blank={label})",
            r"matches([digit[t], amount, digit[0], digit[t]], '[0-5]+[.-].*[^2]')",
            f"automaton({cells}, moves, start='p', accept=['q'])",
            f"luhn({cells})",
            f"int(digit[t]) {compare} int(digit[t + 1])",
            f"str(digit[t]) {compare} str(amount)",
            f"{total} {compare} {self.rng.randint(2, 20)}",
            f"sum(float(digit[u]) / int(unit) for u in step) {compare} float(amount)",
            f"abs({total} - 2 * float(amount)) {compare} {self.pick(0.5, 3, 7)}",
            f"{weighted} % {self.pick(2, 3, 7)} {compare} 1",
            f"(10 - {weighted} % 10) % 10 {compare} int(digit[0])",
            f"sum(digit[u] == {label} for u in step) % 2 == 1",
            f"sum(2 * int(digit[u]) if u % 2 else len(digit[u]) for u in step if digit[u] != {label}) in (1, 2, 4)",
            f"sum(int(given.price[digit[u]]) for u in step) {compare} 5",
            f"max(int(digit[t]) * float(amount), 1) {compare} int(digit[0]) // 2",
        ]

    def record(self):
        digits = [self.cell("digit", null=0.1) for _ in range(self.pick(0, 1, 2, 3, 3, 4))]
        price = {digit: str(at + 1) for at, digit in enumerate(self.digits)}
        return {"scores": {"digit": digits, "amount": self.cell("amount")}, "given": {"price": price}}


class Candidates(Reading):
    """The same, with other labels in each cell, whose probabilities need not sum to 1."""

    def build(self):
        super().build()
        self.decisions["digit"] |= {"labels": "per-cell", "other": "none"}
        self.extra.pop("factors", None)

    def record(self):
        record = super().record()
        for cell in filter(None, record["scores"]["digit"]):
            for label in self.rng.sample(self.digits, self.pick(0, 1, 1, 2)):
                if any(score > -math.inf for other, score in cell.items() if other != label):
                    del cell[label]
        return record

    def cell(self, name, labels=None, null=0.0):
        return super().cell(name, self.rng.sample(self.digits, 3) if name == "digit" else labels, null)


class Gaps(World):
    """What padding makes an input of one problem, all at once: lengths, null cells and conditions on facts."""

    def build(self):
        self.loops = self.pick("t in step", "t in step", "t in range(len(step) - 1)", "t in range(2)")
        self.decisions = {
            "x": {"labels": ["1", "5"], "over": ["step"]},
            "sign": {"labels": ["p"], "kind": "multi-label", "over": ["step"]},
            "a": {"labels": ["5", "1", "2"]},
        }
        if self.rng.random() < 0.3:
            between = self.pick("x[t], x[t + 1]", "x[t], x[t - 1]")
            self.extra["factors"] = {"move": {"for": "t in step", "between": between}}

    def factor_sizes(self, name, record):
        return [2, 2]

    def fact(self):
        return self.pick("given.k > 1", "given.k == 3", "given.on", "not given.off", "given.on and given.k < 3")

    def test(self):
        """A condition that reads no decision."""
        return self.pick(self.fact(), self.fact(), "t % 2", "t > 0", "len(step) > 2", "t == len(step) - 1")

    def number(self):
        return self.pick("int(x[t])", "int(x[0])", "int(x[t + 1])", "int(x[t - 1])", "int(a)", "int(a)", "5")

    def atoms(self):
        compare, cells = self.pick(*COMPARISONS), "(x[u] for u in step)"
        return [
            f"({self.number()} if {self.test()} else {self.number()}) {compare} 2",
            f"({self.number()} if {self.test()} else ({self.number()} if {self.test()} else int(a))) == 5",
            f"any((int(x[u]) if {self.test()} else int(a)) == 5 for u in step)",
            f"sum((int(x[u]) if u % 2 else int(a)) > 1 for u in step) {compare} 1",
            f'x[t] == ("1" if {self.test()} else "5")',
            f'x[0 if {self.test()} else t] == "5"',
            f"{self.number()} + int(a) {compare} 6",
            f'(({self.fact()}) or x[t] == "1")',
            f'(({self.fact()}) and a == "1")',
            f'((a == "5") == ({self.fact()}))',
            f'(({self.fact()}) + (x[t] == "5") + sign[t, "p"] {compare} 1)',
            '(len(step) > 2 or a == "2")',
            '(t + 1 < len(step) and sign[t, "p"])',
            'x[len(step) - 1] == "5"',
            "x[t] == a",
            "x[t] != x[t + 1]",
            '(x[t], a) not in [("1", "1"), ("5", "2")]',
            'a in (x[0], x[1], "2")',
            'sign[t, "p"]',
            f'sum(sign[u, "p"] for u in step if {self.test()}) {compare} 1',
            f'sum(u + 1 for u in step if x[u] == "5") {compare} 2',
            f"sum(2 - (x[u] == a) for u in range(len(step) - 1)) {compare} 2",
            'all([x[0] == "1", a == "1", sign[1, "p"]])',
            'all(x[u] == "1" for u in step if sign[u, "p"])',
            f"runs({cells}, at_least=2, open_ends={self.pick(True, False)})",
            f'matches({cells}, "1*5?1*")',
            f'matches({cells}, "5", blank="1")',
            'in_every_window((x[u] == "5" or sign[u, "p"] for u in step), size=2, at_least=1)',
        ]

    def record(self):
        steps = range(self.pick(0, 1, 2, 2, 3, 3))
        scores = {name: [self.cell(name, null=0.2) for _ in steps] for name in ("x", "sign")}
        given = {"k": self.pick(1, 2, 3), "on": self.pick(True, False), "off": self.pick(True, False)}
        return {"scores": scores | {"a": self.cell("a", null=0.3)}, "given": given}


WORLDS = [Reading, Flat, Sequence, Graph, Heads, Facts, Places]
