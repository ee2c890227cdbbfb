"""Hard rules in the form in which answers are checked against them, whichever engine found those."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ..base.arrays import Array, Bools, Ints, equal_groups
from ..ground.check import breach_table, breaches, label_mask
from ..ground.formula import Accepts, Among, Constraint, Count, Formula, Is, Junction, Tree
from ..ground.intervals import Nested
from ..ground.problem import INFEASIBLE, Answers, Family, Problem, Template

_LARGEST_TABLE = 1 << 16  # tuples of labels
_WIDEST = 4096  # variables of a constraint; NumPy checks a wider one sooner than it is written out
_SKIP_WORDS = 3
_LARGEST_KEY = 1 << 62
_NONE, _NO_PINS = np.zeros(0, np.int64), np.zeros((0, 0), np.int32)


class _NotForTheKernel(Exception):
    """The formula has a part that only NumPy evaluates."""


class Rulebook:
    """A rulebook holds the hard constraints on a problem's variables, and finds the answers that break them.

    Its first chapter binds every example. A padded problem may have more chapters, each for the examples of one exact
    shape. A constraint that reads padding or a null cell does not apply.
    """

    def __init__(self, problem: Problem, families: Sequence[Family], uses_kernel: bool = True) -> None:
        """The kernel is far quicker on few examples, but is not worth loading for a solver that searches."""
        self._problem = problem
        self._writer = _WordWriter(problem) if uses_kernel else None
        self._for_numpy: dict[int, list[Family]] = {}  # by chapter
        self._chapters = 0
        self._first = self.add_chapter(families)
        if self._writer:
            self._writer.begin_at(self._first)
            self._first_invalid = self._writer.kernel.first_invalid

    @property
    def memory(self) -> int:
        """About how many bytes it holds."""
        left = sum(family.variables.size for families in self._for_numpy.values() for family in families)
        return 200 * left + (self._writer.words.nbytes if self._writer else 0)

    def add_chapter(self, families: Sequence[Family]) -> int:
        """Return its number. Other threads may go on checking meanwhile, but only one may add."""
        hard = [family for family in families if family.penalties is None]
        self._chapters += 1
        chapter, left = self._writer.chapter(hard) if self._writer else (self._chapters, hard)
        if left:
            self._for_numpy[chapter] = left
        return chapter

    def invalid(
        self, answers: Answers, pins: Ints | None = None, lengths: Ints | None = None, chapters: Ints | None = None
    ) -> list[int]:
        """The examples whose answers break a rule or a pin. `chapters` gives each example's further chapter."""
        codes, status = answers.codes, answers.status
        if self._writer is None:
            found = self._outside_their_labels(codes, status, pins)
        else:
            codes, status = np.ascontiguousarray(codes, np.int32), np.ascontiguousarray(status, np.int8)
            known = _NO_PINS if pins is None else np.ascontiguousarray(pins, np.int32)
            lengths = _NONE if lengths is None else lengths
            numbers = _NONE if chapters is None else chapters
            found, example = [], -1
            while True:
                example = self._first_invalid(self._writer.words, codes, status, lengths, known, numbers, example + 1)
                if example < 0:
                    break
                found.append(example)
        if not self._for_numpy:
            return found
        judged = status < INFEASIBLE
        judged[found] = False
        by_chapter = [(self._first, np.flatnonzero(judged))]
        for rows in () if chapters is None else equal_groups(chapters):
            by_chapter.append((int(chapters[rows[0]]), rows[judged[rows]]))  # type: ignore[index]
        for chapter, rows in by_chapter:
            if len(rows) and chapter in self._for_numpy:
                found += rows[_break_any(self._for_numpy[chapter], codes[rows])].tolist()
        return sorted(set(found))

    def _outside_their_labels(self, codes: Ints, status: Ints, pins: Ints | None) -> list[int]:
        wrong = (codes < 0) | (codes >= self._problem.sizes)
        if pins is not None:
            wrong |= (pins >= 0) & (codes != pins)
        rows: list[int] = np.flatnonzero(wrong.any(axis=1) & (status < INFEASIBLE)).tolist()
        return rows


def _break_any(families: Sequence[Family], codes: Ints) -> Bools:
    absent = codes < 0
    known = np.maximum(codes, 0) if absent.any() else codes
    invalid = np.zeros(len(codes), bool)
    for family in families:
        broken = breaches(family, known)
        if broken.any():  # which is rare, and quicker to ask than where
            invalid |= (broken & ~absent[:, family.variables].any(axis=2)).any(axis=1)
    return invalid


class _WordWriter:
    """The writer turns families into the words that `rulebook_kernel.py` describes. It only ever appends to them."""

    def __init__(self, problem: Problem) -> None:
        from . import rulebook_kernel

        self.kernel = rulebook_kernel
        self._positions = np.full(len(problem.sizes), -1) if problem.positions is None else problem.positions
        self.words, self._used = np.zeros(256, np.int64), 0
        self._programs: dict[Template, int | None] = {}
        self._tables: dict[Hashable, int] = {}
        self._append(np.concatenate([[1] * rulebook_kernel.HEADER, problem.own_sizes, problem.sizes, self._positions]))

    def begin_at(self, chapter: int) -> None:
        self.words[self.kernel.FIRST_CHAPTER] = chapter

    def chapter(self, families: Sequence[Family]) -> tuple[int, list[Family]]:
        """Where it starts, and the families that it leaves out."""
        by_program: dict[int, list[Ints]] = defaultdict(list)
        left = []
        for family in families:
            program = self._program_of(family.template)
            if program is None:
                left.append(family)
            else:
                by_program[program].append(family.variables)
        pieces: list[Array] = []
        for program, members in by_program.items():
            variables = np.concatenate(members)
            last = self._positions[variables].max(axis=1, initial=-1)
            rows = np.column_stack([last, variables])[np.argsort(last, kind="stable")]
            pieces += [np.array([program, *variables.shape]), rows.ravel()]
        return self._append(np.concatenate([[len(pieces) // 2], *pieces])), left

    def _append(self, words: Array | Sequence[int]) -> int:
        start, self._used = self._used, self._used + len(words)
        if self._used > len(self.words):
            self.words = np.concatenate([self.words, np.zeros(self._used, np.int64)])
        self.words[start : self._used] = words
        return start

    def _program_of(self, template: Template) -> int | None:
        """Where it starts, negated for one table on two or three variables. None if the kernel cannot run it."""
        if template not in self._programs:
            try:
                self._programs[template] = self._write_program(template)
            except _NotForTheKernel:
                self._programs[template] = None
        return self._programs[template]

    def _write_program(self, template: Template) -> int:
        kernel, sizes = self.kernel, template.sizes
        if len(sizes) > _WIDEST:
            raise _NotForTheKernel
        if 0 < len(sizes) <= 3 and math.prod(sizes) <= _LARGEST_TABLE:
            table = self._append(_as_bits(breach_table(template).ravel() == 0))
            start = self._append([kernel.LOOKUP, True, *_keyed(range(len(sizes)), sizes), table, kernel.END])
            return -start if len(sizes) > 1 else start
        program: list[int] = []
        self._write(template.constraint, sizes, program)
        self.words[kernel.STACK] = max(self.words[kernel.STACK], len(program))
        return self._append([*program, kernel.END])

    def _write(self, formula: Constraint, sizes: Sequence[int], program: list[int]) -> None:
        kernel = self.kernel
        if isinstance(formula, Is):
            program += self._literal(formula, sizes[formula.variable])
        elif isinstance(formula, bool):
            program += [kernel.COUNT, formula, 0, 0, 0]
        elif isinstance(formula, Junction):
            program += self._junction(formula.parts, formula.conjunction, sizes)
        elif isinstance(formula, Count) and _is_any(formula):
            program += self._junction([term for _, term in formula.terms], False, sizes)
        elif isinstance(formula, Count) and not formula.is_wide:
            for _, term in formula.terms:
                self._write(term, sizes, program)
            bounds = [max(min(bound, _LARGEST_KEY), -_LARGEST_KEY) for bound in (formula.low, formula.high)]
            weights = [weight for weight, _ in formula.terms]
            program += [kernel.COUNT, formula.positive, len(weights), *bounds, *weights]
        elif isinstance(formula, Among):
            program += self._rows(formula, [sizes[variable] for variable in formula.variables])
        elif isinstance(formula, Accepts):
            program += self._automaton(formula)
        elif isinstance(formula, Tree) and formula.nodes <= len(formula.edges) + 1:
            for edge in formula.edges:
                self._write(edge, sizes, program)
            ends = [node for pair in formula.ends for node in pair]
            program += [kernel.TREE, formula.positive, len(formula.edges), formula.nodes, formula.directed, *ends]
        elif isinstance(formula, Nested):
            for term in formula.terms:
                self._write(term, sizes, program)
            bounds = [bound for pair in zip(formula.starts, formula.ends, strict=True) for bound in pair]
            program += [kernel.NESTED, formula.positive, len(formula.terms), *bounds]
        else:
            raise _NotForTheKernel

    def _junction(self, parts: Sequence[Formula], is_conjunction: bool, sizes: Sequence[int]) -> list[int]:
        """It stops at the first part that decides it."""
        programs: list[list[int]] = []
        for part in parts or [is_conjunction]:
            programs.append([])
            self._write(part, sizes, programs[-1])
        words = programs[0]
        to_the_end = sum(_SKIP_WORDS + len(program) for program in programs[1:])
        for program in programs[1:]:
            words += [self.kernel.SKIP, not is_conjunction, to_the_end - _SKIP_WORDS, *program]
            to_the_end -= _SKIP_WORDS + len(program)
        return words

    def _literal(self, literal: Is, size: int) -> list[int]:
        is_sparse = size > 64 * (len(literal.labels) + 1)
        key = literal.labels, size
        if key not in self._tables:
            mask = None if is_sparse else label_mask(literal._replace(positive=True), size)
            listed = [len(literal.labels), *sorted(literal.labels)]
            self._tables[key] = self._append(listed if mask is None else _as_bits(mask))
        operation = self.kernel.SEARCH if is_sparse else self.kernel.LOOKUP
        return [operation, literal.positive, 1, literal.variable, 1, self._tables[key]]

    def _rows(self, formula: Among, sizes: list[int]) -> list[int]:
        if math.prod(sizes) > _LARGEST_KEY:
            raise _NotForTheKernel
        key = formula.data, *sizes
        is_sparse = math.prod(sizes) > 64 * (len(formula.rows) + 1)
        if key not in self._tables:
            keys = np.sort(np.ravel_multi_index(tuple(formula.rows.T), sizes))
            words = np.append(len(keys), keys) if is_sparse else _as_bits(np.isin(np.arange(math.prod(sizes)), keys))
            self._tables[key] = self._append(words)
        operation = self.kernel.SEARCH if is_sparse else self.kernel.LOOKUP
        return [operation, formula.positive, *_keyed(formula.variables, sizes), self._tables[key]]

    def _automaton(self, formula: Accepts) -> list[int]:
        machine, read = formula.machine, []
        if machine not in self._tables:
            self._tables[machine] = self._append(machine.moves.ravel())
            self._tables[machine, "accepting"] = self._append(_as_bits(machine.accepting))
        for variable, symbols in zip(formula.variables, formula.symbols, strict=True):
            if symbols not in self._tables:
                self._tables[symbols] = self._append(symbols)
            read += [variable, self._tables[symbols]]
        tables = self._tables[machine], machine.symbols, self._tables[machine, "accepting"]
        return [self.kernel.ACCEPTS, formula.positive, len(formula.variables), *read, *tables]


def _is_any(count: Count) -> bool:
    """Whether it only asks that some term be true."""
    has_no_weights = all(weight == 1 for weight, _ in count.terms)
    if count.positive:
        return has_no_weights and count.low == 1 and count.high >= len(count.terms)
    return has_no_weights and count.low <= 0 and count.high == 0


def _keyed(variables: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """How many variables there are, and then each with its stride."""
    words = [len(variables)]
    for at, variable in enumerate(variables):
        words += [variable, math.prod(sizes[at + 1 :])]
    return words


def _as_bits(truths: Bools) -> Ints:
    packed = np.packbits(np.append(truths, np.zeros(-len(truths) % 64, bool)), bitorder="little")
    return packed.view("<i8")
