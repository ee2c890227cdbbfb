"""Ground a rule across rows for one group, whose rows may differ in shape. Its variables are theirs, end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.arrays import Ints, offsets
from ..schema.across import ROWS
from ..schema.language import tree
from ..schema.language.vocabulary import DecisionSpec
from ..schema.model import Model
from ..schema.rules import RuleSpec
from .formula import YES, Formula, Is, rename
from .frame import Frame, OffTheEnd, Ref, whole_number
from .grounder import Grounded, Grounder
from .instances import RuleGrounder
from .interpret import Evaluate, Interpreter
from .problem import Shape
from .terms import any_term


class GroupFrame(Frame):
    def __init__(self, model: Model, frames: Sequence[Frame], kinds: Ints, facts: Mapping[str, list[Any]]) -> None:
        """`kinds` says which of the frames is each row's."""
        used = {kind: frames[kind] for kind in np.flatnonzero(np.bincount(kinds)).tolist()}
        axes = tuple(max(frame.axes[axis] for frame in used.values()) for axis in model.axes.names)
        layouts, specs = dict(frames[kinds[0]].layouts), dict(model.decisions)
        # Where rows differ in a decision's labels, each list of them is a decision of its own.
        self._names: dict[tuple[str, int], str] = {}
        for name, spec in model.decisions.items():
            lists: dict[tuple[str, ...], str] = {}
            for kind, frame in used.items():
                labels = frame.layouts[name].all_labels
                alias = self._names[name, kind] = lists.setdefault(labels, name + "'" * len(lists))
                layouts[alias], specs[alias] = frame.layouts[name], spec
            if len(lists) > 1:
                alias = name + "'" * len(lists)
                self._names |= {key: alias for key, first in self._names.items() if first == name}
                layouts[alias], specs[alias] = layouts[name], spec
                every_label = tuple(dict.fromkeys(label for labels in lists for label in labels))
                layouts[name] = layouts[name]._replace(labels=every_label, shortlists=None)
        self._frames, self._kinds = frames, kinds.tolist()
        super().__init__(model, Shape(axes, (), ()), layouts, [size for at in self._kinds for size in used[at].sizes])
        widths = np.zeros(kinds.max() + 1, int)
        widths[list(used)] = [len(frame.sizes) for frame in used.values()]
        self.firsts = offsets(widths[kinds])  # of each row's variables
        self.specs, self.given = specs, dict(facts)
        self.axes[ROWS] = len(kinds)

    def cell(self, spec: DecisionSpec, indices: list[Any]) -> Ref:
        kind, first = self._row(spec, indices)
        row = self._frames[kind]
        return self.ref(self._names[spec.name, kind], row.layouts[spec.name], row.variable(spec, indices[1:]), first)

    def term(self, spec: DecisionSpec, indices: list[Any]) -> Formula:
        """Of a multi-label hierarchy. It need have no score in that row."""
        kind, first = self._row(spec, indices)
        return rename(any_term(self._frames[kind], spec, indices[1]), lambda variable: first + variable)

    def _row(self, spec: DecisionSpec, indices: list[Any]) -> tuple[int, int]:
        """Its kind and its first variable."""
        row = whole_number(indices[0], f"the row of {spec.name}")
        if not 0 <= row < len(self._kinds):
            raise OffTheEnd(spec.name, indices)
        return self._kinds[row], int(self.firsts[row])

    def variables(self, spec: DecisionSpec, indices: Sequence[Sequence[Any]], size: int) -> Ints:
        raise LookupError  # so the rule is grounded one binding at a time


class GroupInterpreter(Interpreter):
    def _cell(self, node: tree.Cell) -> Evaluate:
        spec, indices = self._decisions[node.decision], self._all(node.indices)

        def cell(frame: Any) -> Formula | Ref:
            if spec.terms:
                term: Formula = frame.term(spec, indices(frame))
                return term
            found: Ref = frame.cell(spec, indices(frame))
            return Is(found.variable, YES) if spec.multi_label else found

        return cell


class GroupGrounder(Grounder):
    def __init__(self, model: Model, spec: RuleSpec) -> None:
        super().__init__(replace(model, rules=(), factors={}))
        self._rule = RuleGrounder(spec, GroupInterpreter(model.decisions))

    def ground_group(self, frame: GroupFrame) -> Grounded:
        return self._ground_rule(self._rule, frame)
