"""`runs`, `matches`, `automaton` and `luhn`, as formulas. Their cells come in order, with None for each missing one."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from ..schema.language.machines import with_gaps
from ..schema.language.sequences import machine_for
from .formula import Accepts, Formula, junction
from .frame import Frame, Ref


def accepted(frame: Frame, function: str, cells: Sequence[Ref | None], options: Mapping[str, Any]) -> Formula:
    """A missing cell ends a run. The other structures read the cells that are there."""
    present = [cell for cell in cells if cell is not None]
    decisions = tuple(dict.fromkeys(cell.decision for cell in present))
    # A table is known by identity, as it may be long. The memo holds the options, so no id is reused.
    key = (function, decisions, len(cells), *(id(v) if k == "table" else repr(v) for k, v in options.items()))
    if key not in frame.memo:
        labels = tuple(dict.fromkeys(label for name in decisions for label in frame.layouts[name].labels))
        declared = bool(decisions) and all(frame.specs[name].labels for name in decisions)
        machine, label_symbols = machine_for(function, labels, options, len(cells), declared)
        frame.spend(0, len(machine.accepting) * machine.symbols, projected=False)
        symbol = dict(zip(labels, label_symbols, strict=True))
        by_decision = {name: tuple(symbol[label] for label in frame.layouts[name].labels) for name in decisions}
        if any(frame.layouts[name].spare for name in decisions):
            gap, machine = machine.symbols, with_gaps(machine, restarts=function == "runs")
            by_decision = {name: symbols + (gap,) * frame.layouts[name].spare for name, symbols in by_decision.items()}
        frame.memo[key] = machine, by_decision, options
    machine, by_decision, _ = frame.memo[key]

    def reading(stretch: list[Ref]) -> Formula:
        if not stretch:
            return bool(machine.accepting[0])
        symbols = tuple(by_decision[cell.decision] for cell in stretch)
        return Accepts(tuple(cell.variable for cell in stretch), symbols, machine)

    if function != "runs":
        return reading(present)
    stretches = ([cell for cell in run if cell] for _, run in groupby(cells, lambda cell: cell is None))
    return junction(map(reading, stretches), True)
