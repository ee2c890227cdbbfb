"""Write the entries of a network's tables: from an example's scores, or from part of a larger network."""

import numpy as np

from ...base.arrays import Floats, Ints
from ..jit import kernel, part
from .network import CostNetwork, Costs, Terms


@part
def labels_at(network: CostNetwork, end: int) -> int:
    size: int = network.message_starts[end + 1] - network.message_starts[end]
    return size


@part
def next_entry(network: CostNetwork, table: int, digits: Ints) -> bool:
    """Count on to the labels of the table's next entry. False after the last."""
    first = network.end_starts[table]
    for at in range(network.end_starts[table + 1] - first - 1, -1, -1):
        digits[at] += 1
        if digits[at] < labels_at(network, first + at):
            return True
        digits[at] = 0
    return False


@kernel
def copy_tables(
    network: CostNetwork, costs: Costs, tables: Ints, smaller: CostNetwork, codes: Ints, digits: Ints, entries: Floats
) -> None:
    """Write the costs of some tables as the entries of a smaller network, each of whose labels has a code here."""
    for number in range(len(tables)):
        first, own_first = network.end_starts[tables[number]], smaller.end_starts[number]
        at, more = smaller.entry_starts[number], True
        while more:
            entry, messages = 0, 0.0
            for offset in range(smaller.end_starts[number + 1] - own_first):
                code = codes[smaller.label_starts[smaller.end_variables[own_first + offset]] + digits[offset]]
                entry = entry * labels_at(network, first + offset) + code
                messages += costs.messages[network.message_starts[first + offset] + code]
            entries[at] = max(costs.entries[network.entry_starts[tables[number]] + entry] - messages, 0.0)
            at += 1
            more = next_entry(smaller, number, digits)


@part
def _term_cost(terms: Terms, vector: Floats, term: int, entry: int) -> float:
    at, scale = terms.sources[term] + entry, terms.scales[term]
    if scale < 0:
        return -float(vector[at])
    return scale * terms.breaches[at] if terms.breaches[at] else 0.0


@kernel
def fill_costs(
    network: CostNetwork, terms: Terms, tables: Ints, vector: Floats, ceiling: float, digits: Ints, costs: Costs
) -> float:
    """Measure each table and variable from its best, and rule out what reaches the ceiling. Return the largest cost."""
    largest = 0.0
    for table in tables:
        first, stop = network.end_starts[table], network.end_starts[table + 1]
        size = 1
        for end in range(first, stop):
            size *= labels_at(network, end)
        entries = costs.entries[network.entry_starts[table] : network.entry_starts[table] + size]
        for entry in range(size):
            entries[entry] = _term_cost(terms, vector, terms.starts[table], entry)
        for term in range(terms.starts[table] + 1, terms.starts[table + 1]):
            for entry in range(size):
                own_entry = 0
                for at in range(stop - first):
                    own_entry += digits[at] * terms.strides[term, at]
                entries[entry] += _term_cost(terms, vector, term, own_entry)
                next_entry(network, table, digits)
        largest = max(largest, _from_least(entries, ceiling))
    for place in range(len(costs.labels)):
        costs.labels[place] = -vector[place]
    for variable in range(len(network.label_starts) - 1):
        labels = costs.labels[network.label_starts[variable] : network.label_starts[variable + 1]]
        largest = max(largest, _from_least(labels, ceiling))
    return largest


@part
def _from_least(values: Floats, ceiling: float) -> float:
    least, largest = np.inf, 0.0
    for value in values:
        least = value if value < least else least
    for at in range(len(values)):
        cost = values[at] - least
        values[at] = cost if cost < ceiling else np.inf
        largest = cost if (cost < ceiling) & (cost > largest) else largest
    return largest


@kernel
def objective(network: CostNetwork, terms: Terms, vector: Floats, codes: Ints) -> float:
    """The answer's objective, from the scores and penalties as they were given."""
    total = 0.0
    for variable in range(len(codes)):
        total += vector[network.label_starts[variable] + codes[variable]]
    for table in range(len(network.lowest)):
        first = network.end_starts[table]
        for term in range(terms.starts[table], terms.starts[table + 1]):
            entry = 0
            for at in range(network.end_starts[table + 1] - first):
                entry += codes[network.end_variables[first + at]] * terms.strides[term, at]
            total -= _term_cost(terms, vector, term, entry)
    return total
