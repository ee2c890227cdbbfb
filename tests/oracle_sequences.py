"""The oracle's structures over sequences of labels. `there` and `stretches` say what becomes of missing cells."""

import itertools
import math
import re

LEFT_OUT = object()


def there(terms):
    return [term for term in terms if term is not LEFT_OUT]


def stretches(terms):
    return [list(run) for gap, run in itertools.groupby(terms, lambda term: term is LEFT_OUT) if not gap]


def bio(tags, except_for=()):
    return all(
        tag not in except_for and (tag[0] not in "IM" or (before[0] in "BIM" and before[2:] == tag[2:]))
        for run in stretches(tags)
        for before, tag in itertools.pairwise(["O", *run])
    )


def iob1(tags, except_for=()):
    return all(
        tag not in except_for and (tag[0] != "B" or (before != "O" and before[2:] == tag[2:]))
        for run in stretches(tags)
        for before, tag in itertools.pairwise(["O", *run])
    )


def bioes(tags, except_for=()):
    for run in stretches(tags):
        inside = None
        for tag in run:
            if tag in except_for or (inside is not None) != (tag[0] in "IME") or inside not in (None, tag[2:]):
                return False
            inside = tag[2:] if tag[0] in "BIM" else None
        if inside is not None:
            return False
    return True


def runs(cells, label=None, at_least=1, at_most=math.inf, open_ends=False):
    for stretch in stretches(cells):
        found = [(each, len(list(run))) for each, run in itertools.groupby(stretch)]
        for at, (each, length) in enumerate(found):
            least = 1 if open_ends and at in (0, len(found) - 1) else at_least
            if label in (None, each) and not least <= length <= at_most:
                return False
    return True


def matches(cells, pattern, blank=None):
    labels = there(cells)
    if blank is not None:
        labels = [label for label, _ in itertools.groupby(labels) if label != blank]
    return bool(re.fullmatch(pattern, "".join(labels)))


def automaton(cells, table, start, accept):
    states = {start}
    for label in there(cells):
        states = {row.next for row in table if row.state in states and row.label == label}
    return bool(states & set(accept))


def luhn(cells):
    digits = [int(digit) for digit in "".join(there(cells))][::-1]
    return (sum(digits[::2]) + sum(2 * digit - 9 * (digit > 4) for digit in digits[1::2])) % 10 == 0


SEQUENCES = {each.__name__: each for each in (bio, iob1, bioes, runs, matches, automaton, luhn)}
