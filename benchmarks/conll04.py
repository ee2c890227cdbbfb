"""CoNLL04's entities and relations: the 289 real test sentences."""

from collections.abc import Iterator
from typing import NamedTuple

import cpmpy as cp
import numpy as np
import pytoulbar2
from data_sets import records_of, schema_of
from measure import Row, agree, faster, log, timed
from peers import DECIMALS, highs_mip, whole

import jointwise as jw

TYPES = ["Peop", "Org", "Loc", "Other"]
RELATIONS = ["Work_For", "Live_In", "OrgBased_In", "Located_In", "Kill", "None"]
ARGUMENTS = [(0, 1), (0, 2), (1, 2), (2, 2), (0, 0)]  # the types that each relation but None needs
# For each side and type, the relations that need it.
NEEDING = [
    (side, kind, [r for r, types in enumerate(ARGUMENTS) if types[side] == kind])
    for side in (0, 1)
    for kind in range(3)
]


class Sentence(NamedTuple):
    entity: np.ndarray
    relation: np.ndarray
    pairs: list[tuple[int, int]]


def read(record: dict) -> Sentence:
    entity, relation = record["scores"]["entity"], record["scores"]["relation"]
    pairs = [(i, j) for i in range(len(entity)) for j in range(len(entity)) if i != j]
    types = log([[cell[name] for name in TYPES] for cell in entity])
    return Sentence(types, log([[relation[i][j][name] for name in RELATIONS] for i, j in pairs]), pairs)


def with_highs(sentence: Sentence) -> float:
    entity, relation, pairs = sentence
    rows = [(range(4 * i, 4 * i + 4), [1] * 4, 1, 1) for i in range(len(entity))]
    for first, pair in zip(range(entity.size, entity.size + relation.size, 6), pairs, strict=True):
        rows.append((range(first, first + 6), [1] * 6, 1, 1))
        for side, kind, needing in NEEDING:
            rows.append(([4 * pair[side] + kind, *(first + r for r in needing)], [1] + [-1] * len(needing), 0, np.inf))
    return highs_mip(np.concatenate([entity.ravel(), relation.ravel()]), rows)


def with_toulbar2(sentence: Sentence) -> float:
    entity, relation, pairs = sentence
    network, top = pytoulbar2.CFN(10**6, resolution=DECIMALS), 10**6
    cells = [*entity, *relation]
    for at, cell in enumerate(cells):
        network.AddVariable(f"v{at}", range(len(cell)))
        network.AddFunction([at], (-cell).tolist())
    tables = [[top * (r < 5 and ARGUMENTS[r][side] != kind) for r in range(6) for kind in range(4)] for side in (0, 1)]
    for at, pair in enumerate(pairs, len(entity)):
        for side in (0, 1):
            network.AddFunction([at, pair[side]], tables[side])
    return sum(cell[label] for cell, label in zip(cells, network.Solve()[0], strict=True))


def with_cpmpy(sentence: Sentence) -> float:
    entity, relation, pairs = sentence
    types, links = cp.boolvar(shape=entity.shape), cp.boolvar(shape=relation.shape)
    model = cp.Model([cp.sum(cell) == 1 for cell in (*types, *links)])
    for link, pair in zip(links, pairs, strict=True):
        model += [cp.sum(link[needing]) <= types[pair[side], kind] for side, kind, needing in NEEDING]
    model.maximize(cp.sum(whole(entity) * types) + cp.sum(whole(relation) * links))
    model.solve("ortools", num_workers=1)
    return (entity * types.value()).sum() + (relation * links.value()).sum()


def rows() -> Iterator[Row]:
    schema = schema_of("conll04")
    records = records_of("conll04")
    time, result = timed(lambda: jw.Decoder(schema, threads=1).decode(records))
    for peer, solve, target in (("HiGHS MIP", with_highs, 5), ("toulbar2", with_toulbar2, 1), ("CPMpy", with_cpmpy, 1)):
        peer_time, objectives = timed(lambda solve=solve: [solve(read(record)) for record in records], 3)
        agree(result.objective, objectives, 1e-4)
        yield faster("conll04, 289 records, grounding included", time, peer, peer_time, target)
