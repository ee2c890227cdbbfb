"""The kernel that checks answers against hard rules. `rulebook.py` writes the words that it reads.

The words start with a header, and then give each variable's own labels, all its labels and its position. A *chapter*
is a number of families, and then for each its program, its members, its width and a row a member. A row is the last
position that the member reads, followed by its variables. A *program* is a formula in postfix order, in which each
operation has its name and its sign, and then its operands. SKIP jumps over the rest of an `and` or an `or` if the last
truth has its sign, and else drops that truth.
"""

import numpy as np

from ..base.arrays import Array
from ..ground.problem import INFEASIBLE
from .jit import kernel, part
from .plans.lanes import element, put

STACK, FIRST_CHAPTER, HEADER = range(3)
END, LOOKUP, SEARCH, COUNT, ACCEPTS, TREE, NESTED, SKIP = range(8)
NO_END = 1 << 62  # the length of an example that is not padded


@part
def _bit(words: Array, table: int, index: int) -> int:
    bit: int = (element(words, table + (index >> 6)) >> (index & 63)) & 1
    return bit


@part
def _code(words: Array, scope: int, codes: Array, variable: int) -> int:
    """Of a program's variable, in the member whose variables start at `scope`."""
    code: int = element(codes, element(words, scope + variable))
    return code


@part
def _key(words: Array, at: int, scope: int, codes: Array) -> int:
    """One number for the labels of some variables. At `at` is how many there are, and then each with its stride."""
    key = 0
    for pair in range(at + 1, at + 1 + 2 * element(words, at), 2):
        key += _code(words, scope, codes, element(words, pair)) * element(words, pair + 1)
    return key


@part
def _is_listed(words: Array, keys: int, key: int) -> int:
    """At `keys` is how many there are, and then they follow in order."""
    low, end = keys + 1, keys + 1 + words[keys]
    high = end
    while low < high:
        middle = (low + high) >> 1
        if element(words, middle) < key:
            low = middle + 1
        else:
            high = middle
    return int(low < end and words[low] == key)


@part
def _accepts(words: Array, at: int, scope: int, codes: Array) -> int:
    """At `at` is how many variables it reads, then each with its table of symbols, and then the automaton."""
    after = at + 1 + 2 * words[at]
    moves, symbols, accepting = words[after], words[after + 1], words[after + 2]
    state = 0
    for pair in range(at + 1, after, 2):
        symbol = element(words, element(words, pair + 1) + _code(words, scope, codes, element(words, pair)))
        state = element(words, moves + state * symbols + symbol)
    return _bit(words, accepting, state)


@part
def _spans(words: Array, at: int, stack: Array, first: int) -> int:
    """Whether the true edges, whose truths start at `first`, are a tree. The stack above them is scratch."""
    edges, nodes, is_directed = words[at], words[at + 1], words[at + 2]
    leaders, entered = first + edges, first + edges + nodes
    for node in range(nodes):
        stack[leaders + node], stack[entered + node] = node, 0
    joined = 0
    for edge in range(edges):
        if not element(stack, first + edge):
            continue
        tail, head = words[at + 3 + 2 * edge], words[at + 4 + 2 * edge]
        if is_directed and (head == 0 or stack[entered + head]):
            return 0
        stack[entered + head] = 1
        while stack[leaders + tail] != tail:
            tail = stack[leaders + tail]
        while stack[leaders + head] != head:
            head = stack[leaders + head]
        if tail == head:
            return 0
        stack[leaders + head] = tail
        joined += 1
    return int(joined == nodes - 1)


@part
def _nests(words: Array, at: int, stack: Array, first: int) -> int:
    """Whether no true intervals cross. The ends of those that are open take the place of the truths already read."""
    depth = 0
    for term in range(words[at]):
        if not element(stack, first + term):
            continue
        start, end = words[at + 1 + 2 * term], words[at + 2 + 2 * term]
        while depth and stack[first + depth - 1] <= start:
            depth -= 1
        if depth and stack[first + depth - 1] < end:
            return 0
        stack[first + depth] = end
        depth += 1
    return 1


@part
def _holds(words: Array, at: int, scope: int, codes: Array, stack: Array) -> int:
    top = 0
    while element(words, at) != END:
        operation, positive, operands = element(words, at), element(words, at + 1), element(words, at + 2)
        at += 2
        if operation == SKIP:
            is_decided = element(stack, top - 1) == positive
            at += 1 + operands if is_decided else 1
            top -= 0 if is_decided else 1
            continue
        if operation in (LOOKUP, SEARCH):
            key, table = _key(words, at, scope, codes), element(words, at + 1 + 2 * operands)
            truth = _bit(words, table, key) if operation == LOOKUP else _is_listed(words, table, key)
            at += 2 + 2 * operands
        elif operation == COUNT:
            top -= operands
            total = 0
            for term in range(operands):
                total += element(stack, top + term) * element(words, at + 3 + term)
            truth = int(element(words, at + 1) <= total <= element(words, at + 2))
            at += 3 + operands
        elif operation == ACCEPTS:
            truth = _accepts(words, at, scope, codes)
            at += 4 + 2 * operands
        elif operation == NESTED:
            top -= operands
            truth = _nests(words, at, stack, top)
            at += 1 + 2 * operands
        else:
            top -= operands
            truth = _spans(words, at, stack, top)
            at += 3 + 2 * operands
        put(stack, top, truth == positive)
        top += 1
    holds: int = stack[0]
    return holds


@part
def _table_holds(words: Array, program: int, first: int, members: int, width: int, codes: Array, length: int) -> bool:
    """The commonest family, one table on two or three variables, in a loop of its own."""
    first_stride, second_stride, table = words[program + 4], words[program + 6], words[program + 3 + 2 * width]
    holds = 1
    for member in range(members):
        row = first + member * (width + 1)
        if element(words, row) >= length:
            break
        one, two = _code(words, row + 1, codes, 0), _code(words, row + 1, codes, 1)
        three = _code(words, row + 1, codes, 2) if width == 3 else 0
        if (one | two | three) >= 0:
            holds &= _bit(words, table, one * first_stride + two * second_stride + three)
    return holds == 1


@part
def _chapter_holds(words: Array, at: int, codes: Array, length: int, may_have_nulls: bool, stack: Array) -> bool:
    """A member that reads padding or a null cell does not apply."""
    families = words[at]
    at += 1
    for _ in range(families):
        program, members, width = element(words, at), element(words, at + 1), element(words, at + 2)
        first = at + 3
        at = first + members * (width + 1)
        if program < 0:
            if not _table_holds(words, -program, first, members, width, codes, length):
                return False
            continue
        for member in range(members):
            row = first + member * (width + 1)
            if element(words, row) >= length:
                break
            signs = 0
            for variable in range(width if may_have_nulls else 0):
                signs |= _code(words, row + 1, codes, variable)
            if signs >= 0 and not _holds(words, program, row + 1, codes, stack):
                return False
    return True


@part
def _has_its_cells(words: Array, codes: Array, length: int) -> bool:
    """Whether each cell has one of its own labels, and the padding has none."""
    variables = len(codes)
    wrong = False
    for variable in range(variables):
        code = element(codes, variable)
        is_padding = element(words, HEADER + 2 * variables + variable) >= length
        wrong |= (code >= element(words, HEADER + variable)) | ((code < 0) != is_padding)
    return not wrong


@part
def _keeps_pins(words: Array, codes: Array, pins: Array, length: int) -> bool:
    """As `_has_its_cells`, where pins may fix labels and make cells null. A spare label counts back from -1."""
    variables = len(codes)
    for variable in range(variables):
        code, pin = codes[variable], pins[variable]
        own, size = words[HEADER + variable], words[HEADER + variables + variable]
        if words[HEADER + 2 * variables + variable] >= length:
            is_right = code < 0
        elif pin >= 0:
            is_right = code == (pin if pin < own else pin - size)
        else:
            is_right = 0 <= code < own
        if not is_right:
            return False
    return True


@kernel
def first_invalid(
    words: Array, codes: Array, status: Array, lengths: Array, pins: Array, chapters: Array, start: int
) -> int:
    """The first example from `start` on whose answer breaks a rule, or -1. The last three arrays may be empty."""
    return _first_invalid(words, codes, status, lengths, pins, chapters, start, np.empty(words[STACK], np.int64))


@part
def _first_invalid(
    words: Array, codes: Array, status: Array, lengths: Array, pins: Array, chapters: Array, start: int, stack: Array
) -> int:
    """As a part, it counts no references to each example's rows, which would take longer than a small check."""
    for example in range(start, len(codes)):
        if status[example] >= INFEASIBLE:
            continue
        own, length = codes[example], lengths[example] if len(lengths) else NO_END
        is_valid = _keeps_pins(words, own, pins[example], length) if len(pins) else _has_its_cells(words, own, length)
        for turn in range(1 + (len(chapters) > 0)):
            chapter = chapters[example] if turn else words[FIRST_CHAPTER]
            is_valid = is_valid and _chapter_holds(words, chapter, own, length, len(pins) > 0, stack)
        if not is_valid:
            return example
    return -1
