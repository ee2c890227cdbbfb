"""Ground a schema for a shape, gathering the instances of each rule into families."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from ..base.arrays import Ints
from ..base.errors import JointwiseError, SchemaError
from ..base.memory import collector_paused
from ..schema.model import Model
from ..schema.rules import RuleSpec
from .alike import Classes
from .formula import Constraint, abstract
from .frame import Bulk, Frame, OpenFrame, UnknownLabel, lay_out
from .guards import lenient
from .hierarchy import IMPLIES, implications, level_constraints
from .instances import FactorGrounder, Instance, RuleGrounder
from .interpret import Binding, Interpreter
from .padding import add_spare_labels, completed
from .problem import Family, GroundRule, Layout, Problem, Shape, Template

Grounded: TypeAlias = tuple[GroundRule, list[Family]]


class _OpenRule(NamedTuple):
    """A rule grounded as if every label were scored. An example keeps the instances whose labels it has."""

    rule: GroundRule
    families: list[Family]
    numbers: dict[str, dict[str, int]]  # by decision and label
    cells: Ints  # [cell that the rule names, binding]

    def narrowed(self, layouts: dict[str, Layout]) -> Grounded:
        # One spare entry takes the labels that the rule never names.
        variables = np.full(sum(map(len, self.numbers.values())) + 1, -1)
        for name, numbers in self.numbers.items():
            if numbers:
                layout = layouts[name]
                cells = np.fromiter(map(numbers.get, layout.labels, repeat(-1)), int, len(layout.labels))
                present_variables = np.arange(layout.cells.start, layout.cells.stop)
                variables[cells if layout.present is None else cells[layout.present]] = present_variables
        whole = np.logical_and.reduce((variables >= 0).take(self.cells), axis=0)
        rule = replace(self.rule, instances=int(np.count_nonzero(whole)))
        families = []
        for _, template, cells, bindings, penalties in self.families:
            if len(kept := whole.take(bindings).nonzero()[0]):
                costs = None if penalties is None else penalties.take(kept)
                families.append(Family(rule, template, variables.take(cells.take(kept, 0)), bindings.take(kept), costs))
        return rule, families


class Grounder:
    """A grounder turns a schema's shapes into problems."""

    def __init__(self, model: Model, bulk: Bulk | None = None) -> None:
        self._model, self._bulk = model, bulk
        interpreter = Interpreter(model.decisions)
        self._rules = [RuleGrounder(spec, interpreter) for spec in model.rules]
        self._interpreter = interpreter
        self._templates: WeakValueDictionary[tuple[Constraint, tuple[int, ...]], Template] = WeakValueDictionary()
        self._open_rules: dict[RuleSpec, _OpenRule | None] = {}

    @cached_property
    def _lenient_rules(self) -> list[RuleGrounder]:
        """For shapes in which a cell may be something else."""
        return [RuleGrounder(lenient(spec), self._interpreter) for spec in self._model.rules]

    @cached_property
    def _factors(self) -> list[FactorGrounder]:
        """A schema may have thousands, which only grounding needs."""
        return [FactorGrounder(spec, self._interpreter) for spec in self._model.factors.values()]

    @collector_paused()
    def ground(self, shape: Shape) -> Problem:
        layouts, sizes = lay_out(self._model, shape)
        if shape.padding:
            add_spare_labels(self._model, shape.padding, layouts, sizes)
        frame = Frame(self._model, shape, layouts, sizes, self._bulk)
        grounded = list(self._hierarchy(frame))
        for number, grounder in enumerate(self._rules):
            if shape.open & grounder.spec.usage.decisions:
                grounded.append(self._ground_rule(self._lenient_rules[number], frame))
                continue
            if grounder.spec not in self._open_rules:
                self._open_rules[grounder.spec] = self._ground_open(grounder)
            opened = self._open_rules[grounder.spec]
            grounded.append(opened.narrowed(layouts) if opened else self._ground_rule(grounder, frame))
        factors = [each.ground(frame, shared) for each, shared in zip(self._factors, shape.shared_factors, strict=True)]
        families = [family for _, families in grounded for family in families]
        problem = Problem(np.array(sizes, np.int64), layouts, [rule for rule, _ in grounded], families, factors)
        return completed(self._model, shape.padding, problem) if shape.padding else problem

    def named_labels(self) -> dict[str, list[str]]:
        """By decision, the labels that rules spell out, or take from tables for a per-example multi-label decision."""
        named: dict[str, list[str]] = {name: [] for name in self._model.decisions}
        for grounder in self._rules:
            usage, opened = grounder.spec.usage, self._ground_open(grounder)
            for name in usage.decisions:
                named[name] += opened.numbers[name] if opened else sorted(usage.literals)
        return named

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
            computed = usage.tables or (usage.computes_labels and not usage.reads_axes)
            computed = computed or usage.guards_values
            if not declared or not computed or usage.facts or usage.lists_labels:
                continue
            try:
                frame = Frame(model, shape, *lay_out(model, shape))
                self._ground_rule(grounder, frame)
            except JointwiseError as error:
                # Other faults may come from the made-up sizes. Decoding reports those that do not.
                if isinstance(error, UnknownLabel) or (isinstance(error, SchemaError) and not usage.reads_axes):
                    raise SchemaError(str(error)) from None

    def _hierarchy(self, frame: Frame) -> Iterator[Grounded]:
        hierarchy = self._model.hierarchy
        if hierarchy and hierarchy.terms:
            rule, variables = implications(frame.layouts[hierarchy.terms])
            family = Family(rule, self._template(IMPLIES, (2, 2)), variables, np.arange(len(variables)), None)
            yield rule, [family] * bool(len(variables))
        for name, constraints in level_constraints(hierarchy, frame.layouts) if hierarchy and hierarchy.levels else ():
            rule = GroundRule(name, f"the hierarchy ({name})")
            yield rule, self._families(rule, [Instance(0, [each], None) for each in constraints], frame.sizes)

    def _ground_rule(self, grounder: RuleGrounder, frame: Frame) -> Grounded:
        bindings = grounder.bindings(frame)
        classes = grounder.sorter.classes(frame, bindings) if len(bindings) >= frame.bulk.sorted_bindings else None
        return self._ground_bindings(grounder, frame, bindings, classes)

    def _ground_bindings(
        self, grounder: RuleGrounder, frame: Frame, bindings: list[Binding], classes: Classes | None
    ) -> Grounded:
        rule = GroundRule(grounder.spec.name, grounder.spec.origin, grounder.loops.names, bindings)
        if classes is None or len(classes.members) > 2 + len(bindings) // 2:
            return rule, self._families(rule, grounder.instances(frame, bindings), frame.sizes)
        families = []
        rule.instances = 0
        for number, constraints, _ in grounder.instances(frame, [bindings[each[0]] for each in classes.members]):
            members = classes.members[number]
            rule.instances += len(members)
            cells, penalties = classes.cells[members], None if classes.penalties is None else classes.penalties[members]
            for constraint in constraints:
                local, variables = abstract(constraint)
                template = self._template(local, tuple([frame.sizes[variable] for variable in variables]))
                families.append(
                    Family(rule, template, cells[:, list(map(cells[0].tolist().index, variables))], members, penalties)
                )
        return rule, families

    def _ground_open(self, grounder: RuleGrounder) -> _OpenRule | None:
        """For a rule that depends on an example only through the labels it scores, any gap dropping an instance."""
        spec, usage = grounder.spec, grounder.spec.usage
        decisions = [self._model.decisions[name] for name in usage.decisions]
        if (
            not all(decision.multi_label and decision.labels is None and not decision.axes for decision in decisions)
            or (usage.facts or usage.lists_labels or usage.reads_axes)
            or (spec.missing, len(spec.parts)) != ("skip", 1)
        ):
            return None
        frame = OpenFrame(self._model)
        bindings = grounder.bindings(frame)
        classes = grounder.sorter.classes(frame, bindings)
        return classes and _OpenRule(
            *self._ground_bindings(grounder, frame, bindings, classes), frame.numbers, classes.cells.T.copy()
        )

    def _template(self, constraint: Constraint, sizes: tuple[int, ...]) -> Template:
        return self._templates.setdefault((constraint, sizes), Template(constraint, sizes))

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
            template = self._template(*key)
            costs = None if penalties[0] is None else np.array(penalties)
            families.append(Family(rule, template, np.array(scopes, np.int64), np.array(bindings), costs))
        return families
