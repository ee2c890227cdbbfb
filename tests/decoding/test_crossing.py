"""Every operation on every construct, from every form of input, against the oracle; and what is refused on purpose."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from conformance import seeds
from helpers import schema_of
from oracle import Oracle, depth, flatten, leaves
from worlds import Candidates, Facts, Flat, Graph, Heads, Places, Reading, Sequence

import jointwise as jw
from jointwise.torch import JointLayer

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")


class Case:
    """One record under one schema, with all its valid answers and their probabilities."""

    def __init__(self, schema, record):
        self.schema, self.record, self.oracle = schema, record, Oracle(schema, record)
        scored = [(self.oracle.score(answer), answer) for answer in self.oracle.answers()]
        self.valid = sorted((each for each in scored if each[0] > -math.inf), key=lambda each: -each[0])
        self.objectives = np.array([objective for objective, _ in self.valid])
        self.log_total = np.logaddexp.reduce(self.objectives)
        self.marginals = {cell: dict.fromkeys(options, 0.0) for cell, options in self.oracle.options.items()}
        for objective, answer in self.valid:
            for cell, label in answer.items():
                self.marginals[cell][label] += math.exp(objective - self.log_total)

    def scored(self):
        return {name: spec for name, spec in self.schema["decisions"].items() if spec["input"] != "none"}

    def names(self, name, index=()):
        """The labels of one cell's columns."""
        spec = self.schema["decisions"][name]
        if spec["labels"] == "per-cell":
            return list(dict(leaves(self.record["scores"][name], len(spec["over"])))[index])
        return self.oracle.labels.get(name) or (spec["labels"] if isinstance(spec["labels"], list) else ["?"])

    def answer_of(self, result, row=0):
        answer = {}
        for name, spec in self.schema["decisions"].items():
            nested = result.labels[name][row]
            if isinstance(nested, np.ndarray):
                nested = nested.tolist()
                nested = dict(zip(self.names(name), nested, strict=True)) if spec.get("kind") else nested
            answer |= {cell: label for cell, label in flatten(name, spec, nested).items() if label is not None}
        return answer

    def check_marginals(self, found):
        for (name, *index), by_label in self.marginals.items():
            own = np.asarray(found[name][0])
            if self.schema["decisions"][name].get("kind"):
                assert own[self.names(name).index(index[0])] == pytest.approx(by_label[True], abs=1e-6)
                continue
            for label, probability in by_label.items():
                column = self.names(name, tuple(index)).index(label)
                assert own[(*index, column)] == pytest.approx(probability, abs=1e-6)


def as_records(case):
    return [case.record], {}


def as_arrays(case, padding=0):
    """With a mask for null cells; and with so many more positions along each axis, and `lengths`."""
    scores, extras = {}, {"missing": {}, "labels": {}, "lengths": {}}
    for name, spec in case.scored().items():
        axes = spec.get("over", [])
        cells = dict(leaves(case.record["scores"][name], len(axes)))
        grid = [len(case.oracle.names[axis]) + padding for axis in axes]
        width = max([1, *map(len, cells.values())]) if spec["labels"] == "per-cell" else len(case.names(name))
        values, names = np.full((1, *grid, width), np.nan), np.full((1, *grid, width), None)
        for index, cell in cells.items():
            own = case.names(name, index)
            values[(0, *index)][: len(own)] = [cell.get(label) for label in own] if isinstance(cell, dict) else cell
            names[(0, *index)][: len(own)] = own
        scores[name] = values
        is_null = np.isnan(values) if spec.get("kind") else np.isnan(values).all(axis=-1)
        if is_null[(0, *(slice(size - padding) for size in grid))].any():
            extras["missing"][name] = is_null
        if isinstance(spec["labels"], str):
            extras["labels"][name] = names if spec["labels"] == "per-cell" else case.names(name)
        extras["lengths"] |= {axis: [size - padding] for axis, size in zip(axes, grid, strict=True) if padding}
    for name, factor in case.schema.get("factors", {}).items():
        tables, cells = case.record["scores"][name], factor["between"].count(",") + 1
        scores[name] = np.array(tables if depth(tables) == cells else [tables])
    extras["given"] = {name: [value] for name, value in case.record.get("given", {}).items()}
    extras["pins"] = {name: [pins] for name, pins in case.record.get("pins", {}).items()}
    return scores, {key: given for key, given in extras.items() if given}


def as_padded_arrays(case):
    return as_arrays(case, padding=2)


def as_a_mixture(case):
    """The first decision as lists of objects, those with one cell as data frames, and the rest as padded arrays."""
    scores, extras = as_padded_arrays(case)
    first, *others = case.scored()
    spec, nested = case.schema["decisions"][first], case.record["scores"][first]
    cells = [cell for _, cell in leaves(nested, len(spec.get("over", [])))]
    if cells and isinstance(cells[0], dict):
        scores[first] = [nested]
        for key in "missing", "labels":
            extras.get(key, {}).pop(first, None)
    for name in (name for name in others if scores[name].ndim == 2):
        scores[name] = pd.DataFrame(scores[name], columns=case.names(name))
    return scores, extras


def best(case, decoder, scores, extras):
    for _ in range(2):  # the second call may be of a known form
        result = decoder.decode(scores, **extras)
        assert result.status[0] == "optimal"
        assert [result.objective[0], case.oracle.score(case.answer_of(result))] == pytest.approx([case.valid[0][0]] * 2)


def probability_and_margin(case, decoder, scores, extras):
    result = decoder.decode(scores, probability=True, margin=True, **extras)
    assert result.probability[0] == pytest.approx(math.exp(case.objectives[0] - case.log_total), abs=1e-6)
    second = case.objectives[1] if len(case.valid) > 1 else -math.inf
    assert result.margin[0] == pytest.approx(case.objectives[0] - second, abs=1e-6)


def marginals(case, decoder, scores, extras):
    case.check_marginals(decoder.marginals(scores, **extras))


def top_k(case, decoder, scores, extras):
    (ranks,) = decoder.top_k(scores, 4, probability=True, **extras)
    assert ranks.objective == pytest.approx(case.objectives[:4])
    assert ranks.probability == pytest.approx(np.exp(case.objectives[:4] - case.log_total), abs=1e-6)
    assert [case.oracle.score(case.answer_of(ranks, row)) for row in range(len(ranks))] == pytest.approx(
        ranks.objective
    )


def decide(case, decoder, scores, extras):
    def expected_right(answer):
        return sum(case.marginals[cell][label] for cell, label in answer.items())

    result = decoder.decide(scores, 0, **extras)
    answer = case.answer_of(result)
    assert case.oracle.score(answer) == pytest.approx(result.objective[0])
    assert expected_right(answer) == pytest.approx(max(expected_right(each) for _, each in case.valid), abs=1e-6)
    kept = case.answer_of(decoder.decide(scores, 0.77, **extras))
    assert kept == {cell: label for cell, label in answer.items() if case.marginals[cell][label] >= 0.77}


def explain(case, decoder, scores, extras):
    assert decoder.explain(scores, **extras).to_dict()["objective"] == pytest.approx(case.objectives[0], abs=1e-5)


def through_the_layer(case, decoder, scores, extras):
    is_for_a_layer = isinstance(scores, dict) and all(type(each) is np.ndarray for each in scores.values())
    if is_for_a_layer and "pins" not in extras and "per-cell" not in str(case.schema["decisions"]):
        tensors = {name: torch.from_numpy(values) for name, values in scores.items()}
        layer = JointLayer(decoder.schema)
        assert layer.log_partition(tensors, **extras).item() == pytest.approx(case.log_total, abs=1e-6)
        case.check_marginals(layer.marginals(tensors, **extras))


FORMS = [as_records, as_arrays, as_padded_arrays, as_a_mixture]
OPERATIONS = [best, probability_and_margin, marginals, top_k, decide, explain, through_the_layer]


@pytest.mark.parametrize("kind", [Flat, Sequence, Graph, Heads, Facts, Places, Reading, Candidates])
def test_every_operation_on_every_form(kind):
    tried = 0
    for rng in seeds(0.4):
        world = kind(rng)
        schema = world.schema([world.random_rule() for _ in range(rng.randint(1, 2))])
        case = Case(schema, world.records(1)[0])
        # An example with no answer is the conformance suite's, and an empty list is no array of tables.
        if not case.valid or any(case.record["scores"][name] == [] for name in schema.get("factors", ())):
            continue
        decoder = jw.Decoder(jw.Schema.from_dict(schema))
        for form in FORMS:
            for operation in OPERATIONS:
                try:
                    operation(case, decoder, *form(case))
                except Exception as error:
                    error.add_note(f"{operation.__name__} {form.__name__}: {schema}, {case.record}")
                    raise
        tried += 1
    assert tried


TEAM = {"team": {"labels": ["a", "b"]}}
QUOTA = {"across": "all", "then": 'sum(team[r] == "a" for r in rows) <= 1'}
TEAMS = {"team": np.array([[0.9, 0.1], [0.8, 0.2]])}


def greedy():
    return jw.Decoder(schema_of(TEAM), sequential="stepwise")


# Each combination that is refused on purpose, by its reason.
REFUSED = {
    "a greedy answer is no optimum to measure from": (lambda: greedy().decode(TEAMS, margin=True), "no margin"),
    "a greedy order gives one answer": (lambda: greedy().top_k(TEAMS, 2), "no top k"),
    "a greedy order weighs no answers": (lambda: greedy().decide(TEAMS), "no probabilities"),
    "a greedy order is one of decisions, not of rows": (
        lambda: jw.Decoder(schema_of(TEAM, QUOTA), sequential="stepwise").decode(TEAMS),
        "across rows",
    ),
    "a program is that of one example": (
        lambda: jw.Decoder(schema_of(TEAM, QUOTA)).export(TEAMS, "unwritten.lp"),
        "across rows",
    ),
    "reconciling moves each row's own probabilities": (
        lambda: jw.Decoder(schema_of(TEAM, QUOTA)).reconcile(TEAMS),
        "across rows",
    ),
    "a multi-label hierarchy's probabilities are reconciled ones": (
        lambda: jw.Decoder(schema_of(TEAM, QUOTA, hierarchy={"kind": "multi-label", "paths": ["a > b"]})).marginals(
            TEAMS | {"label": np.full((len(TEAMS["team"]), 2), 0.5)}
        ),
        "across rows",
    ),
    "a layer has a column for every label": (
        lambda: JointLayer(schema_of({"x": {"labels": "per-cell"}})),
        "per-cell labels",
    ),
    "a layer leaves no label unlisted": (
        lambda: JointLayer(schema_of({"x": {"labels": ["a"], "other": 0.1}})),
        "scores every label",
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_is_refused_on_purpose(reason):
    attempt, message = REFUSED[reason]
    with pytest.raises(jw.InputError, match=message):
        attempt()
