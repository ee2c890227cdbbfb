"""BeliefBank's forward rules: the 62 real test entities, each with its own facts."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

import cpmpy as cp
import numpy as np
import pytoulbar2
from data_sets import records_of, schema_of
from measure import SHARED, Row, agree, faster, log, timed
from peers import DECIMALS, highs_mip, whole

import jointwise as jw


class Entity(NamedTuple):
    scores: np.ndarray  # [fact, (no, yes)]
    links: list[tuple[int, int, bool]]  # if the first fact holds, the second has this value


def read(record: dict, rules: list[tuple[str, str, bool]]) -> Entity:
    facts = record["scores"]["fact"]
    number, yes = {name: at for at, name in enumerate(facts)}, np.array(list(facts.values()))
    links = [(number[a], number[b], value) for a, b, value in rules if a in number and b in number]
    return Entity(log(np.column_stack([1 - yes, yes])), links)


def with_highs(entity: Entity) -> float:
    rows = [([a, b], [1, -1 if value else 1], -np.inf, 0 if value else 1) for a, b, value in entity.links]
    return entity.scores[:, 0].sum() + highs_mip(entity.scores[:, 1] - entity.scores[:, 0], rows)


def with_toulbar2(entity: Entity) -> float:
    network, top = pytoulbar2.CFN(10**6, resolution=DECIMALS), 10**6
    for at, cell in enumerate(entity.scores):
        network.AddVariable(f"v{at}", range(2))
        network.AddFunction([at], (-cell).tolist())
    for a, b, value in entity.links:
        network.AddFunction([a, b], [0, 0, top, 0] if value else [0, 0, 0, top])
    return sum(cell[label] for cell, label in zip(entity.scores, network.Solve()[0], strict=True))


def with_cpmpy(entity: Entity) -> float:
    facts, gains = cp.boolvar(shape=len(entity.scores)), entity.scores[:, 1] - entity.scores[:, 0]
    model = cp.Model([facts[a].implies(facts[b] if value else ~facts[b]) for a, b, value in entity.links])
    model.maximize(cp.sum(whole(gains) * facts))
    model.solve("ortools", num_workers=1)
    return entity.scores[:, 0].sum() + gains @ facts.value()


def rows() -> Iterator[Row]:
    schema = schema_of("beliefbank")
    records = records_of("beliefbank")
    with (SHARED / "data/beliefbank/rules.csv").open() as file:
        forward = [rule for rule in csv.DictReader(file) if rule["direction"] == "forward"]
    rules = [(rule["premise"], rule["conclusion"], rule["conclusion_value"] == "yes") for rule in forward]
    time, result = timed(lambda: jw.Decoder(schema, threads=1).decode(records))
    for peer, solve, target in (("HiGHS MIP", with_highs, 3), ("toulbar2", with_toulbar2, 1), ("CPMpy", with_cpmpy, 1)):
        peer_time, objectives = timed(lambda solve=solve: [solve(read(record, rules)) for record in records], 3)
        agree(result.objective, objectives, 1e-4)
        yield faster("beliefbank, 62 records, grounding included", time, peer, peer_time, target)
