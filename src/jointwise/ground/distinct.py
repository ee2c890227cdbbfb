"""`all_different`, kept whole: a variable a cell, not a literal for each of its labels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..base.arrays import Bools, Ints, offsets
from ..base.errors import TooLargeError
from ..schema.language.typed import label_text
from .formula import Formula, Is, Structure, count, junction, packed
from .frame import MOST_TERMS, Frame, Ref

SPARE = -1


@dataclass(frozen=True)
class Distinct(Structure):
    """No two of the variables take labels with the same key."""

    variables: tuple[int, ...]
    keys: tuple[bytes, ...]  # for each variable, the key of each label code as int32; SPARE if any number may take it

    def all_keys(self) -> Ints:
        """Those of each variable in turn."""
        return np.frombuffer(b"".join(self.keys), np.int32)

    def renamed(self, new: Callable[[int], int]) -> "Distinct":
        return replace(self, variables=tuple(map(new, self.variables)))

    def test(self, sizes: Sequence[int]) -> Callable[[Ints], Bools]:
        keys, variables = self.all_keys(), np.array(self.variables)
        starts = offsets(np.array(sizes)[variables])[:-1]

        def holds(codes: Ints) -> Bools:
            taken = np.sort(keys[codes[:, variables] + starts], axis=1)
            different: Bools = np.all((taken[:, 1:] != taken[:, :-1]) | (taken[:, 1:] == SPARE), axis=1)
            return different

        return holds

    def decomposition(self) -> Formula:
        if len(self.all_keys()) > MOST_TERMS:
            raise TooLargeError(f"all_different() over more than {MOST_TERMS:,} scores can only stand alone, and hard")
        takers: dict[int, list[tuple[int, Formula]]] = defaultdict(list)
        for variable, keys in zip(self.variables, self.keys, strict=True):
            for code, key in enumerate(np.frombuffer(keys, np.int32).tolist()):
                if key != SPARE:
                    takers[key].append((1, Is(variable, frozenset((code,)))))
        return junction([count(terms, 0, 1) for terms in takers.values()], True)


def all_different(frame: Frame, cells: Sequence[Ref | None], except_for: object) -> Formula:
    spare = set(map(label_text, except_for if isinstance(except_for, tuple | list) else [except_for]))
    present = [cell for cell in cells if cell is not None]
    numbers: dict[str, int] = {}
    keys = {}
    for cell in present:
        if cell.vocabulary in keys:
            continue
        # Something else stays spare, as nothing says that it equals another cell's label.
        by_code = np.full(frame.sizes[cell.variable], SPARE)
        frame.spend(0, len(by_code))
        for label, code in frame.codes_of(cell).items():
            if label not in spare:
                by_code[code] = numbers.setdefault(label, len(numbers))
        keys[cell.vocabulary] = packed(by_code)
    if len(present) < 2 or not numbers:
        return True
    return Distinct(tuple(cell.variable for cell in present), tuple(keys[cell.vocabulary] for cell in present))
