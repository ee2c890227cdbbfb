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
        labels = tuple(dict.fromkeys(label for name in decisions for label in frame.layouts[name].all_labels))
        labels = labels or ("",)  # every list may be empty, but an automaton needs something to read
        declared = bool(decisions) and all(frame.specs[name].labels for name in decisions)
        machine, label_symbols = machine_for(function, labels, options, len(cells), declared)
        frame.spend(0, len(machine.accepting) * machine.symbols, projected=False)
        symbol = dict(zip(labels, label_symbols, strict=True))
        gap = machine.symbols
        if any(frame.layouts[name].spare for name in decisions):
            machine = with_gaps(machine, restarts=function == "runs")
        frame.memo[key] = machine, symbol, gap, {}, options
    machine, symbol, gap, by_vocabulary, _ = frame.memo[key]

    def symbols_of(cell: Ref) -> tuple[int, ...]:
        """By code. One that is no label is never chosen or never judged, so any symbol will do for it."""
        if cell.vocabulary not in by_vocabulary:
            spare = frame.layouts[cell.decision].spare
            symbols = [0] * (frame.sizes[cell.variable] - spare) + [gap] * spare
            for label, code in frame.codes_of(cell).items():
                symbols[code] = symbol[label]
            by_vocabulary[cell.vocabulary] = tuple(symbols)
        found: tuple[int, ...] = by_vocabulary[cell.vocabulary]
        return found

    def reading(stretch: list[Ref]) -> Formula:
        if not stretch:
            return bool(machine.accepting[0])
        symbols = tuple(map(symbols_of, stretch))
        return Accepts(tuple(cell.variable for cell in stretch), symbols, machine)

    if function != "runs":
        return reading(present)
    stretches = ([cell for cell in run if cell] for _, run in groupby(cells, lambda cell: cell is None))
    return junction(map(reading, stretches), True)
