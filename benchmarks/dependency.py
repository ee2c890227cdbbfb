"""100 dependency trees of 25 words with one root, on synthetic scores with no planted tree."""

from collections.abc import Iterator

import gurobipy as gp
import numpy as np
from measure import Row, agree, faster, log, synthetic, timed
from peers import gurobi_model

import jointwise as jw

TREES, WORDS = 100, 25
SCHEMA = jw.Schema(
    decisions={"head": jw.Decision(labels=range(WORDS), over=["word"])},
    rules=["dependency_tree(head[d] == h for h in word for d in word)"],
)


def cycles(heads: list[int]) -> set[frozenset[int]]:
    found = set()
    for word in range(WORDS):
        path = []
        while word not in path:
            path.append(word)
            word = heads[word]
        found.add(frozenset(path[path.index(word) :]))
    return {cycle for cycle in found if len(cycle) > 1}


def rows() -> Iterator[Row]:
    model = gurobi_model()
    model.Params.LazyConstraints = 1
    arcs = model.addVars(WORDS, WORDS, vtype=gp.GRB.BINARY)  # [word, its head]; its own number marks the root
    model.addConstrs(arcs.sum(word, "*") == 1 for word in range(WORDS))
    model.addConstr(gp.quicksum(arcs[word, word] for word in range(WORDS)) == 1)
    variables = list(arcs.values())

    def forbid_cycles(model: gp.Model, where: int) -> None:
        if where == gp.GRB.Callback.MIPSOL:
            for cycle in cycles(np.reshape(model.cbGetSolution(variables), (WORDS, WORDS)).argmax(axis=1).tolist()):
                model.cbLazy(gp.quicksum(arcs[a, b] for a in cycle for b in cycle if a != b) <= len(cycle) - 1)

    def solve(scores: np.ndarray) -> float:
        model.reset()
        model.setAttr("Obj", variables, scores.ravel().tolist())
        model.optimize(forbid_cycles)
        return model.ObjVal

    scores = synthetic(np.random.default_rng(0), (TREES, WORDS, WORDS))
    time, result = timed(lambda: jw.Decoder(SCHEMA, threads=1).decode({"head": scores}), 3)
    theirs, objectives = timed(lambda: [solve(tree) for tree in log(scores)], 3)
    agree(result.objective, objectives)
    yield faster("dependency tree, 25 words, a tree", time / TREES, "Gurobi with lazy cuts", theirs / TREES, 1)
