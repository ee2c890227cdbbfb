"""Tell the rules whose instances in a shorter or sparser example are among those of the fullest one.

Such a rule is *local*: it can be grounded once for a whole bucket, and an answer checked against the instances whose
cells it has. Any other rule has to be grounded for each exact shape.
"""

from ..schema.language import tree
from ..schema.language.tree import descendants, mentions
from ..schema.model import Model
from ..schema.rules import RuleSpec
from .lifting import position_of
from .problem import Padding

_WITH_NO_RULE_FOR_THE_END = ("bio", "iob1")


def is_local(model: Model, padding: Padding, rule: RuleSpec) -> bool:
    if padding.guards and rule.usage.facts:
        return False
    offsets = model.axes.offsets(padding.axis) if padding.axis else {}
    body = (*rule.parts, *([] if rule.condition is None else [rule.condition]))
    if not padding.nulls and _is_one_scheme(rule):
        return True
    if _reads_length(offsets, (*body, *(test for loop in rule.loops for test in loop.filters))):
        return False
    along = [loop for loop in rule.loops if _reads_length(offsets, (loop.source,))]
    if not all(_only_goes_further(offsets, loop.source) for loop in along):
        return False
    return _goes_with_any_cell(rule, body) or (not padding.nulls and _never_looks_ahead(model, offsets, along, body))


def _reads_length(offsets: dict[str, int], nodes: tuple[tree.Node, ...]) -> bool:
    return any(isinstance(node, tree.Axis) and node.name in offsets for node in descendants(nodes))


def _only_goes_further(offsets: dict[str, int], source: tree.Node) -> bool:
    """Whether a loop over a longer example has all the values that it has over a shorter one."""
    match source.value if isinstance(source, tree.Invariant) else source:
        case tree.Axis():
            return True
        case tree.Call("range", (stop,) | (tree.Constant(), stop)):
            terms, _ = position_of(stop.value if isinstance(stop, tree.Invariant) else stop)
            return len(terms) == 1 and terms[0] in [tree.Call("len", (tree.Axis(name),)) for name in offsets]
    return False


def _is_one_scheme(rule: RuleSpec) -> bool:
    match rule.loops, rule.condition, rule.parts:
        case (), None, (tree.Structure(name, tree.Generator(tree.Cell(_, index), (loop,))),):
            is_each_cell = isinstance(loop.source, tree.Axis) and index == tuple(map(tree.Variable, loop.names))
            return name in _WITH_NO_RULE_FOR_THE_END and is_each_cell and not loop.filters
    return False


def _goes_with_any_cell(rule: RuleSpec, body: tuple[tree.Node, ...]) -> bool:
    """Whether a constraint is dropped whole where one of its cells is missing, and is else left as it is."""
    parts_stand_alone = len(rule.parts) == 1 or rule.condition is None
    return rule.missing == "skip" and parts_stand_alone and not mentions(body, tree.Aggregate | tree.Structure)


def _never_looks_ahead(
    model: Model, offsets: dict[str, int], along: list[tree.Loop], body: tuple[tree.Node, ...]
) -> bool:
    """Whether every cell that an instance reads is there as soon as the loop along the axis has got to it."""
    reach = {
        (tree.Variable(loop.names[0]),): offsets[loop.source.name]
        for loop in along
        if isinstance(loop.source, tree.Axis)
    }
    for cell in (node for node in descendants(body) if isinstance(node, tree.Cell)):
        axes = model.decisions[cell.decision].axes
        if axes and axes[0] in offsets:
            terms, shift = position_of(cell.indices[0])
            if terms not in reach or reach[terms] + shift > offsets[axes[0]]:
                return False
    return True
