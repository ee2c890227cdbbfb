"""The built-in structures: the options that each takes, its checks, and the tags or automaton that it stands for."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...base.errors import SchemaError, listing, unknown
from . import tree
from .machines import Machine, collapsing, from_table, is_digits, luhn, matching, run_lengths, table_rows
from .scope import Scope
from .tree import Kind
from .typed import Typed, constant, label_text

ANY_LABEL = NO_BLANK = ...

# For each automaton: its options with their defaults (None: it must be given). They may be given by position.
OPTIONS: dict[str, dict[str, object]] = {
    "automaton": {"table": None, "start": None, "accept": None},
    "luhn": {},
    "matches": {"pattern": None, "blank": NO_BLANK},
    "runs": {"label": ANY_LABEL, "at_least": 1, "at_most": math.inf, "open_ends": False},
}

# BILOU and BMES are BIOES under other letters.
_ROLES = {
    "bio": {"B": "B", "I": "I", "M": "I"},
    "bioes": {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S", "M": "I"},
    "iob1": {"B": "B", "I": "I"},
}
SCHEMES = tuple(_ROLES)


def texts(value: object) -> list[str]:
    """One label or state, or a list of them."""
    return list(map(label_text, value if isinstance(value, tuple | list) else [value]))


def machine_for(
    function: str, labels: tuple[str, ...], options: Mapping[str, Any], cells: int, declared: bool
) -> tuple[Machine, list[int]]:
    """The automaton for sequences of up to this many cells, and the symbol that it reads for each label.

    `declared` labels are all that there can be, so it is an error to name another, or for `luhn` to meet a letter.
    """

    def check(named: Iterable[str]) -> None:
        for label in sorted(set(named) - set(labels)) if declared else ():
            raise SchemaError(unknown("label", label, labels))

    identity = list(range(len(labels)))
    if function == "luhn":
        for label in (label for label in labels if declared and not is_digits(label)):
            raise SchemaError(f"luhn() needs labels that are digits, not {label!r}")
        return luhn(labels), identity
    if function == "automaton":
        rows = table_rows(options["table"])
        check(label for _, label, _ in rows)
        return from_table(rows, label_text(options["start"]), texts(options["accept"]), labels), identity
    if function == "matches":
        if not isinstance(options["pattern"], str):
            raise SchemaError(f"the pattern of matches() is text, not {options['pattern']!r}")
        machine = matching(options["pattern"], labels)
        if options["blank"] is NO_BLANK:
            return machine, identity
        blank = label_text(options["blank"])
        check([blank])
        return collapsing(machine, labels.index(blank) if blank in labels else None), identity
    least, most = (_length(options[name], name) for name in ("at_least", "at_most"))
    if least > most:
        raise SchemaError(f"runs() has at_least={least} above at_most={most}")
    if not isinstance(options["open_ends"], bool):
        raise SchemaError(f"open_ends is True or False, not {options['open_ends']!r}")
    named = labels if options["label"] is ANY_LABEL else texts(options["label"])
    check(named)
    # Labels that are not limited are one symbol, as it does not matter where their runs end.
    limited = {label: at for at, label in enumerate(label for label in labels if label in named)}
    flags = (True,) * len(limited) + (False,)
    machine = run_lengths(
        flags[: len(labels)], int(min(least, cells + 1)), int(most) if most < cells else None, options["open_ends"]
    )
    return machine, [limited.get(label, len(limited)) for label in labels]


def _length(value: object, name: str) -> float:
    if not isinstance(value, int | float) or not value >= 0 or not (value == math.inf or value == int(value)):
        hint = "; convert text with int(...)" if isinstance(value, str) else ""
        raise SchemaError(f"{name} is a whole number from 0 up, not {value!r}{hint}")
    return value


class Tagging(NamedTuple):
    """This says which tags may start a sequence, follow each other, and end it."""

    first: frozenset[int]
    pairs: list[tuple[int, int]]
    last: frozenset[int]


def tagging(scheme: str, labels: Sequence[str], never: Collection[str] = ()) -> Tagging:
    """The transitions among a decision's declared labels. It is an error if they can spell no entity."""
    tags = transitions(scheme, labels, never)
    after_a_start = _reached(tags.first, tags.pairs)
    before_an_end = _reached(tags.last, [(after, before) for before, after in tags.pairs])
    possible = after_a_start & before_an_end
    impossible = [label for code, label in enumerate(labels) if code not in possible and label not in never]
    if impossible and all(labels[code] == "O" for code in possible):
        remedy = "; if entities begin with I, use iob1()" if scheme == "bio" else ""
        raise SchemaError(
            f"{scheme}() allows no entity, as the labels {listing(impossible)} can never be chosen{remedy}"
        )
    return tags


def _reached(starts: Collection[int], pairs: Iterable[tuple[int, int]]) -> set[int]:
    following = defaultdict(list)
    for before, after in pairs:
        following[before].append(after)
    found, frontier = set(starts), list(starts)
    while frontier:
        new = set(following[frontier.pop()]) - found
        found |= new
        frontier += new
    return found


def transitions(scheme: str, labels: Sequence[str], never: Collection[str] = ()) -> Tagging:
    """The tags that may come first, follow each other and come last, by their places in `labels`."""
    tags = {code: split_tag(scheme, label) for code, label in enumerate(labels) if label not in never}
    # In IOB1 it is B that needs a tag of its type before it: it only parts two entities that touch.
    continuing = {code for code, (role, _) in tags.items() if role in ("B" if scheme == "iob1" else "IE")}
    open_ended = {code for code, (role, _) in tags.items() if role in "BI"}
    unfinished = open_ended if scheme == "bioes" else set()
    pairs = [
        (before, after)
        for before in tags
        for after in tags
        if (
            before in open_ended and tags[before][1] == tags[after][1]
            if after in continuing
            else before not in unfinished
        )
    ]
    return Tagging(frozenset(tags) - continuing, pairs, frozenset(tags) - unfinished)


def unreadable(labels: Iterable[str]) -> list[str]:
    """Those that are tags in no scheme, such as [PAD]."""
    return [label for label in labels if label != "O" and not _is_tag(_ROLES["bioes"], label)]


def scheme_of(labels: Sequence[str]) -> str | None:
    """The scheme that the labels are written in, if they are plainly tags. With no B at all, IOB1 is IO."""
    if unreadable(labels):
        return None
    roles = {split_tag("bioes", label)[0] for label in labels}
    if "B" in roles and roles & {"E", "I"}:
        if "E" in roles:
            return "bioes"
        return None if "S" in roles else "bio"
    return "iob1" if roles == {"I", "O"} and any(label[2:] for label in labels) else None


def _is_tag(roles: Collection[str], label: str) -> bool:
    return label[:1] in roles and label[1:2] in ("", "-", "_")


def split_tag(scheme: str, label: str) -> tuple[str, str]:
    """The role and the type. Only the first hyphen separates them: types may hold more."""
    if label == "O":
        return "O", ""
    roles = _ROLES[scheme]
    if not _is_tag(roles, label):
        forms = ", ".join(f"{letter}-type" for letter in dict.fromkeys(roles.values()))
        raise SchemaError(
            f"{scheme}() cannot read the tag {label!r}; expected O, {forms}. A label that is never to be chosen goes "
            "in except_for=[...]"
        )
    return roles[label[0]], label[2:]


# For each structure: the kind of its terms, and its options with their defaults (None: it must be given).
STRUCTURES: dict[str, tuple[Kind, dict[str, object]]] = {
    "all_different": (Kind.LABEL, {"except_for": ()}),
    **{scheme: (Kind.LABEL, {"except_for": ()}) for scheme in SCHEMES},
    **{name: (Kind.LABEL, options) for name, options in OPTIONS.items()},
    "dependency_tree": (Kind.CONDITION, {"roots": "one", "projective": False}),
    "equivalence": (Kind.CONDITION, {}),
    "in_every_window": (Kind.CONDITION, {"size": None, "at_least": 0, "at_most": float("inf")}),
    "no_crossing": (Kind.GROUP, {}),
    "no_overlap": (Kind.GROUP, {}),
    "spanning_tree": (Kind.CONDITION, {}),
    "total_order": (Kind.CONDITION, {}),
}


def check_structure(scope: Scope, function: str, terms: Typed, options: dict[str, Typed]) -> None:
    """Refuse the terms and options that a structure cannot take, and note what it reads."""
    usage = scope.usage
    decisions = {item.node.decision for item in terms.items if isinstance(item.node, tree.Cell)}
    if function in ("dependency_tree", "spanning_tree", "total_order", "equivalence"):
        loops = terms.node.loops if isinstance(terms.node, tree.Generator) else ()
        if sum(len(loop.names) for loop in loops) != 2:
            raise SchemaError(f"{function}() takes a generator with two loop variables: the ends of each edge")
        roots = options.get("roots", constant("one")).node
        if roots not in (tree.Constant("one"), tree.Constant("any")):
            raise SchemaError('roots must be "one" or "any"')
        if options.get("projective", constant(False)).node not in (tree.Constant(True), tree.Constant(False)):
            raise SchemaError("projective must be True or False")
    elif function == "in_every_window" and not options.keys() & {"at_least", "at_most"}:
        raise SchemaError("in_every_window() needs at_least=... or at_most=...")
    elif function == "all_different":
        usage.compares_decisions |= len(decisions) > 1
        if spare := options.get("except_for"):
            for label in spare.items if isinstance(spare.node, tree.Group) else [spare]:
                scope.labels.equal(terms.items[0], label)
    elif function in SCHEMES:
        if len(decisions) > 1:
            raise SchemaError(f"{function}() takes the cells of one decision")
        usage.computes_labels = True
        never = _written(options["except_for"].node)
        if never is not None:
            tagging(function, scope.vocabulary.decisions[decisions.pop()].labels or (), texts(never))
    elif function in OPTIONS:
        _check_sequence(scope, function, sorted(decisions), {key: _written(o.node) for key, o in options.items()})


def _check_sequence(scope: Scope, function: str, decisions: list[str], options: dict[str, object]) -> None:
    """Build the automaton now, if the schema says enough, so that its faults show at load."""
    usage = scope.usage
    specs = [scope.vocabulary.decisions[name] for name in decisions]
    usage.compares_decisions |= len(specs) > 1
    usage.computes_labels |= function != "runs" or options["label"] is not ANY_LABEL
    if None not in options.values():
        labels = tuple(dict.fromkeys(label for spec in specs for label in spec.labels or ()))
        machine_for(function, labels, options, 1, all(spec.labels for spec in specs))


def _written(node: tree.Node) -> object:
    """The value of a constant, or of a list of them; None for anything else."""
    if isinstance(node, tree.Group):
        items = tuple(map(_written, node.items))
        return None if None in items else items
    return node.value if isinstance(node, tree.Constant) else None
