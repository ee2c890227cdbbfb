"""Small random worlds whose rules have a structure that a specialist takes, in each of its spellings."""

from worlds import World


class Structured(World):
    def rules(self):
        """The structure, at times with another rule beside it."""
        rules = [{"then": each} if isinstance(each, str) else each for each in self.structure()]
        return rules + [self.random_rule() for _ in range(self.pick(0, 0, 0, 1))]


class Pairs(Structured):
    """Hard and soft rules on two conditions each."""

    def build(self):
        self.decisions = {
            "fact": {"labels": list("abcdef"), "kind": "multi-label"},
            "size": {"labels": self.rng.sample(["s", "m", "l"], 3)},
        }

    def atoms(self):
        return [*(f"fact[{label!r}]" for label in "abcdef"), 'size == "s"', self.pick('size != "s"', 'size == "l"')]

    def structure(self):
        forms = self.pick(
            ["not ({}) or {}", "not ({} or {}) or ({} and {})"],
            ["not ({} and {})"],
            ["not ({}) or {}", "not ({} and {})", "{} or {}", "({}) == ({})", "({}) != ({})"],
        )
        soft = self.pick(0, 0.5, 1)
        return [
            {"then": self.pick(*forms).format(*self.rng.sample(self.atoms(), 4))}
            | ({"penalty": self.penalty()} if self.rng.random() < soft else {})
            for _ in range(self.rng.randint(2, 12))
        ]

    def record(self):
        return {"scores": {name: self.cell(name) for name in self.decisions}}


class Seats(Structured):
    """Items that share out labels."""

    def build(self):
        self.decisions = {"seat": {"labels": list("abcd"[: self.pick(2, 3, 4)]), "over": ["guest"]}}

    def atoms(self):
        return ['seat[0] == "a"', "seat[0] == seat[1]", 'seat[1] != "b" or seat[2] == "a"']

    def structure(self):
        taken, each = "sum(seat[g] == l for g in guest)", {"for": "l in labels(seat)"}
        soft = {"penalty": self.penalty(), "per": "unit"}
        return self.pick(
            ["all_different(seat[g] for g in guest)"],
            ['all_different((seat[g] for g in guest), except_for="b")'],
            [{"for": "g in guest, h in range(g)", "then": "seat[g] != seat[h]"}],
            [each | {"then": f"{self.pick(0, 1)} <= {taken} <= {self.pick(1, 2)}"}],
            [each | {"then": f"-2 * {taken} >= -5"}, each | soft | {"then": f"{taken} == 1"}],
            [each | soft | {"then": f"{taken} {self.pick('>=', '<=')} {self.pick(1, 2, 6)}"}],
            ['sum(seat[g] != "a" for g in guest) == 2', 'sum(seat[g] == "a" for g in guest) >= 1'],
        )

    def record(self):
        return {"scores": {"seat": [self.cell("seat", null=0.05) for _ in range(self.pick(3, 4, 4))]}}


class Matches(Structured):
    """A grid of links, with bounds on its rows and columns."""

    def build(self):
        self.decisions = {"link": {"labels": self.pick(["no", "yes"], ["yes", "no"]), "over": ["left", "right"]}}

    def atoms(self):
        return ['link[0, 0] == "yes"', "link[0, 1] == link[1, 0]"]

    def structure(self):
        def bounded(outer, inner):
            then = f'sum(link[i, j] == "yes" for {inner}) {self.pick("<= 1", "<= 1", "== 1", ">= 1", "<= 2")}'
            return {"for": outer, "then": then} | self.pick({}, {}, {"penalty": self.penalty(), "per": "unit"})

        return [bounded("i in left", "j in right"), bounded("j in right", "i in left")]

    def record(self):
        rows = self.pick(2, 3)
        return {"scores": {"link": [[self.cell("link", null=0.1) for _ in range(3)] for _ in range(rows)]}}


class Spans(Structured):
    def build(self):
        self.decisions = {"span": {"labels": self.pick(["O", "x"], ["x", "O"], ["x", "O", "y"]), "over": ["s"]}}
        self.count = 11 - 2 * len(self.decisions["span"]["labels"])

    def atoms(self):
        return ['span[0] == "O"', "span[1] == span[2]"]

    def structure(self):
        chosen, start, end = 'span[{0}] != "O"', "given.starts[{0}]", "given.ends[{0}]"
        meet = f"{start.format('i')} < {end.format('j')} and {start.format('j')} < {end.format('i')}"
        return self.pick(
            [f"no_overlap(({chosen}, {start}, {end}) for i in s)".format("i")],
            [{"for": "i in s, j in range(i)", "where": meet, "if": chosen.format("i"), "then": 'span[j] == "O"'}],
            [{"for": "t in range(9)", "then": f"sum({chosen} for i in s if {start} <= t < {end}) <= 1".format("i")}],
        )

    def record(self):
        starts = [self.rng.randrange(6) for _ in range(self.count)]
        given = {"starts": starts, "ends": [start + self.pick(1, 2, 4) for start in starts]}
        return {"scores": {"span": [self.cell("span") for _ in starts]}, "given": given}


class Parses(Structured):
    """Each word picks its head."""

    def build(self):
        self.decisions = {"head": {"labels": ["0", "1", "2", "3"], "over": ["word"]}}

    def atoms(self):
        return ['head[1] == "2"', 'sum(head[d] == "0" for d in word) <= 1']

    def structure(self):
        roots = self.pick("one", "any")
        return [f"dependency_tree((head[d] == str(h) for h in word for d in word), roots={roots!r})"]

    def record(self):
        return {"scores": {"head": [self.cell("head") for _ in range(self.pick(2, 3, 4, 4))]}}


class ProjectiveParses(Parses):
    def structure(self):
        return [super().structure()[0].removesuffix(")") + ", projective=True)"]


class Brackets(Spans):
    def structure(self):
        return ['no_crossing((span[i] != "O", given.starts[i], given.ends[i]) for i in s)']


class Edges(Structured):
    """A cell for each pair of nodes, some of them null."""

    def build(self):
        labels = self.pick(["None", "r"], ["r", "None"], ["r", "None", "s"])
        self.decisions = {"edge": {"labels": labels, "over": ["node", "node"]}}

    def atoms(self):
        return ['edge[0, 1] == "r"', 'sum(edge[0, j] == "r" for j in node) <= 1']

    def structure(self):
        edges = 'edge[i, j] != "None" for i in node for j in node'
        return [
            self.pick(
                f"spanning_tree({edges})", f"dependency_tree({edges})", f'dependency_tree(({edges}), roots="any")'
            )
        ]

    def record(self):
        nodes = range(self.pick(2, 3, 3, 4))
        pairs = [(i, j) for i in nodes for j in nodes]
        scored = self.rng.sample(pairs, min(len(pairs), 14 - 3 * len(self.decisions["edge"]["labels"])))
        return {"scores": {"edge": [[self.cell("edge") if (i, j) in scored else None for j in nodes] for i in nodes]}}


class Judgements(Structured):
    """Some of the pairs of five nodes, which are to agree with an order or a partition."""

    def build(self):
        self.decisions = {"pair": {"labels": self.pick(["no", "yes"], ["yes", "no"]), "over": ["node", "node"]}}

    def atoms(self):
        return ['pair[0, 1] == "yes"', 'sum(pair[0, j] == "yes" for j in node) <= 1']

    def structure(self):
        whole = f'{self.pick("total_order", "equivalence")}(pair[i, j] == "yes" for i in node for j in node)'
        return [self.rule(whole, self.pick("plain", "plain", "soft", "conditional"))]

    def record(self):
        scored = self.rng.sample([(i, j) for i in range(5) for j in range(5) if i != j], 8)
        return {
            "scores": {"pair": [[self.cell("pair") if (i, j) in scored else None for j in range(5)] for i in range(5)]}
        }


class Durations(Structured):
    def build(self):
        self.decisions = {"s": {"labels": list("abc"[: self.pick(2, 2, 3)]), "over": ["t"]}}

    def atoms(self):
        least, most = self.pick(1, 2, 3), self.pick(3, 4, 9)
        return [
            f"runs((s[i] for i in t), at_least={least}, at_most={most}, open_ends={self.pick(True, False)})",
            f'runs((s[i] for i in t), "b", at_least={least}, at_most={most})',
            f"in_every_window((s[i] != s[i + 1] for i in t), size={most}, at_least=1)",
            'matches((s[i] for i in t), "(aa+b{1,3}c?)*a*")',
            f'sum(s[i] == "a" for i in t) <= {most}',
        ]

    def rules(self):
        return [{"then": each} for each in self.rng.sample(self.atoms(), self.pick(1, 1, 2))]

    def record(self):
        longest = 8 if len(self.decisions["s"]["labels"]) == 2 else 5
        return {"scores": {"s": [self.cell("s") for _ in range(self.rng.randint(1, longest))]}}


class ProjectiveEdges(Edges):
    def structure(self):
        edges, roots = 'edge[i, j] != "None" for i in node for j in node', self.pick("one", "any")
        return [f"dependency_tree(({edges}), roots={roots!r}, projective=True)"]
