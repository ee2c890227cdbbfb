"""Tell how many nodes a shape's trees have without grounding them, which takes time in the square of that."""

from ..schema.language import tree
from ..schema.model import Model
from ..schema.rules import RuleSpec
from .alike import FAULTS, column
from .frame import Frame
from .problem import Shape

_TREES = ("dependency_tree", "spanning_tree")


def tree_generators(model: Model) -> list[tuple[RuleSpec, tree.Generator]]:
    """The edges of each tree that a rule asks for outright, over every pair that its loops give."""
    found = []
    for rule in model.rules:
        if rule.condition is not None or rule.loops:
            continue
        for part in rule.parts:
            match part:
                case tree.Structure(function, tree.Generator() as edges) if function in _TREES:
                    if all(map(_drops_few_pairs, edges.loops)):
                        found.append((rule, edges))
    return found


def _drops_few_pairs(loop: tree.Loop) -> bool:
    """Whether it has no filters but those such as `i != j` and `i < j`."""
    for test in loop.filters:
        match test:
            case tree.Call("!=" | "<" | "<=" | ">" | ">=", (tree.Variable(), tree.Variable())):
                continue
        return False
    return True


def dense_nodes(model: Model, shape: Shape, rule: RuleSpec, edges: tree.Generator) -> int:
    """The nodes of the tree, if most pairs of them have an edge; 0 if that cannot be told."""
    for name, flags in zip(model.decisions, shape.present, strict=False):
        mostly_null = flags is not None and 4 * flags.count(1) < len(flags)
        if mostly_null and name in rule.usage.decisions:
            return 0
    frame = Frame(model, shape, {}, [])
    triangle = tree.Call("range", (tree.Variable(edges.loops[0].names[0]),))  # `for j in range(i)` gives half the pairs
    try:
        return min(len(column(loop.source, frame, {}, 1)[0]) for loop in edges.loops if loop.source != triangle)
    except FAULTS:
        return 0
