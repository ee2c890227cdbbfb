"""Ground a schema for a shape, gathering the instances of each rule into families."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ..arrays import Ints
from ..errors import JointwiseError, SchemaError
from ..schema.model import Model
from ..schema.rules import RuleSpec
from .formula import Among, Constraint, Is, abstract, packed
from .frame import Frame, OpenFrame, UnknownLabel, lay_out
from .instances import FactorGrounder, Instance, RuleGrounder
from .interpret import Interpreter
from .problem import Family, GroundRule, Layout, Problem, Shape, Template


class _OpenRule(NamedTuple):
    """A rule grounded as if every label were scored. An example keeps the instances whose labels it has."""

    rule: GroundRule
    families: list[Family]
    numbers: dict[str, dict[str, int]]  # by decision and label
    named: Ints  # the cells that the instances name, one instance after another
    naming: Ints  # the binding that names each of those

    def narrowed(self, layouts: dict[str, Layout]) -> tuple[GroundRule, list[Family]]:
        # One spare entry takes the labels that the rule never names.
        variables = np.full(sum(map(len, self.numbers.values())) + 1, -1)
        for name, numbers in self.numbers.items():
            if numbers:
                layout = layouts[name]
                cells = np.array([numbers.get(label, -1) for label in layout.labels], int)
                variables[cells if layout.present is None else cells[layout.present]] = layout.variables
        dropped = np.zeros(len(self.rule.bindings), bool)
        dropped[self.naming[variables[self.named] < 0]] = True
        rule = replace(self.rule, instances=self.rule.instances - int(np.count_nonzero(dropped)))
        families = []
        for _, template, cells, bindings, penalties in self.families:
            if len(kept := np.flatnonzero(~dropped[bindings])):
                costs = None if penalties is None else penalties[kept]
                families.append(Family(rule, template, variables[cells[kept]], bindings[kept], costs))
        return rule, families


class Grounder:
    def __init__(self, model: Model) -> None:
        self._model = model
        interpreter = Interpreter(model.decisions)
        self._rules = [RuleGrounder(spec, interpreter) for spec in model.rules]
        self._factors = [FactorGrounder(spec, interpreter) for spec in model.factors.values()]
        self._templates: WeakValueDictionary[tuple[Constraint, tuple[int, ...]], Template] = WeakValueDictionary()
        self._open_rules: dict[RuleSpec, _OpenRule] = {}

    def ground(self, shape: Shape) -> Problem:
        layouts, sizes = lay_out(self._model, shape)
        frame = Frame(self._model, shape, layouts, sizes)
        grounded = list(self._hierarchy(frame))
        for grounder in self._rules:
            if not self._can_ground_open(grounder.spec):
                grounded.append(self._ground_rule(grounder, frame))
                continue
            if grounder.spec not in self._open_rules:
                self._open_rules[grounder.spec] = self._ground_open(grounder)
            grounded.append(self._open_rules[grounder.spec].narrowed(layouts))
        factors = [each.ground(frame, shared) for each, shared in zip(self._factors, shape.shared_factors, strict=True)]
        families = [family for _, families in grounded for family in families]
        return Problem(np.array(sizes, np.int64), layouts, [rule for rule, _ in grounded], families, factors)

    def try_rules(self) -> None:
        """Ground the rules that compute declared labels on a small made-up shape, so that a typo shows at load."""
        model = self._model
        specs = model.decisions.values()
        free = [(axis, 2, "") for axis in model.axes.free]
        labels = tuple(None if spec.labels else ("",) for spec in specs)
        shape = Shape(tuple(model.axes.fit(free).values()), labels, (None,) * len(specs))
        for grounder in self._rules:
            usage = grounder.spec.usage
            declared = any(model.decisions[name].labels for name in usage.decisions)
            computed = usage.reads_tables or (usage.computes_labels and not usage.reads_axes)
            if not declared or not computed or usage.facts or usage.lists_labels:
                continue
            try:
                frame = Frame(model, shape, *lay_out(model, shape))
                deque(grounder.instances(frame, grounder.bindings(frame)), maxlen=0)
            except JointwiseError as error:
                # Other faults may come from the made-up sizes. Decoding reports those that do not.
                if isinstance(error, UnknownLabel) or (isinstance(error, SchemaError) and not usage.reads_axes):
                    raise SchemaError(str(error)) from None

    def _hierarchy(self, frame: Frame) -> Iterator[tuple[GroundRule, list[Family]]]:
        level = {name: frame.layouts[name].variables[0] for name, spec in frame.specs.items() if spec.none}
        constraints: dict[str, Constraint] = {
            f"{link.lower} lies under {link.upper}": Among((level[link.upper], level[link.lower]), packed(link.pairs))
            for link in self._model.links
        }
        for name, variable in level.items():
            # Links exclude a none column that no path needs, but a hierarchy of one level has no links.
            if len(level) == 1 and frame.sizes[variable] > len(frame.specs[name].codes):
                constraints[f"{name} has a label"] = Is(variable, frozenset({frame.sizes[variable] - 1}), False)
        for name, constraint in constraints.items():
            rule = GroundRule(name, f"the hierarchy ({name})")
            yield rule, self._families(rule, [Instance(0, [constraint], None)], frame.sizes)

    def _ground_rule(self, grounder: RuleGrounder, frame: Frame) -> tuple[GroundRule, list[Family]]:
        rule = GroundRule(grounder.spec.name, grounder.spec.origin, grounder.loops.names, grounder.bindings(frame))
        return rule, self._families(rule, grounder.instances(frame, rule.bindings), frame.sizes)

    def _can_ground_open(self, spec: RuleSpec) -> bool:
        """Whether the rule depends on an example only through which labels it scores, any gap dropping an instance."""
        usage, decisions = spec.usage, [self._model.decisions[name] for name in spec.usage.decisions]
        return (
            all(decision.multi_label and decision.labels is None and not decision.axes for decision in decisions)
            and not (usage.aggregates or usage.facts or usage.lists_labels or usage.reads_axes)
            and (spec.missing, len(spec.parts)) == ("skip", 1)
        )

    def _ground_open(self, grounder: RuleGrounder) -> _OpenRule:
        frame = OpenFrame(self._model)
        rule = GroundRule(grounder.spec.name, grounder.spec.origin, grounder.loops.names, grounder.bindings(frame))
        instances = list(grounder.instances(frame, rule.bindings))
        named, naming = np.array(frame.named, int).reshape(-1, 2).T
        live = np.isin(naming, [instance.binding for instance in instances])
        return _OpenRule(rule, self._families(rule, instances, frame.sizes), frame.numbers, named[live], naming[live])

    def _families(self, rule: GroundRule, instances: Iterable[Instance], sizes: list[int]) -> list[Family]:
        members: dict[tuple[Constraint, tuple[int, ...]], list[tuple[list[int], int, float | None]]] = defaultdict(list)
        rule.instances = 0
        for binding, constraints, penalty in instances:
            rule.instances += 1
            for constraint in constraints:
                local, variables = abstract(constraint)
                members[local, tuple([sizes[variable] for variable in variables])].append((variables, binding, penalty))
        families = []
        for key, rows in members.items():
            scopes, bindings, penalties = zip(*rows, strict=True)
            template = self._templates.setdefault(key, Template(*key))
            costs = None if penalties[0] is None else np.array(penalties)
            families.append(Family(rule, template, np.array(scopes, np.int64), np.array(bindings), costs))
        return families
