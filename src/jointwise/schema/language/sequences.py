"""The structures that read a sequence of labels, each as an automaton."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ...base.errors import SchemaError, unknown
from .machines import Machine, collapsing, from_table, is_digits, luhn, run_lengths, table_rows
from .patterns import matching
from .typed import label_text

ANY_LABEL = NO_BLANK = ...

# For each structure: its options with their defaults (None: it must be given). They may be given by position.
OPTIONS: dict[str, dict[str, object]] = {
    "automaton": {"table": None, "start": None, "accept": None},
    "luhn": {},
    "matches": {"pattern": None, "blank": NO_BLANK},
    "runs": {"label": ANY_LABEL, "at_least": 1, "at_most": math.inf, "open_ends": False},
}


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
