"""The one check of answers: a fault in any engine, or in padding, never lets an answer go out."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from conformance import seeds
from helpers import schema_of
from oracle import Oracle
from worlds import WORLDS, Gaps, Reading, Sequence

import jointwise as jw
from jointwise.decoding import padding
from jointwise.engines import planner
from jointwise.engines.checking import Checker
from jointwise.engines.plans.launch import Launch
from jointwise.ground.problem import OPTIMAL, Answers

RNG = np.random.default_rng(0)
TAG = {"tag": {"labels": ["O", "B-x", "I-x"], "over": ["t"], "input": "scores"}}


def yes_or_no(*axes):
    return {"x": {"labels": ["no", "yes"], "over": list(axes), "input": "scores"}}


def favouring_yes(*grid):
    return {"x": RNG.normal(size=(2, *grid, 2)) + np.array([0, 1])}


# For each engine: a schema that goes to it, and scores whose argmax breaks the rule.
ENGINES = {
    "compiled": (schema_of(TAG, "bio(tag)"), {"tag": np.tile([0.0, 0, 1], (2, 6, 1))}),
    "ilp": (schema_of(TAG, "bio(tag)"), {"tag": np.tile([0.0, 0, 1], (2, 6, 1))}),
    "tree": (
        schema_of(yes_or_no("n", "n"), 'dependency_tree(x[h, d] == "yes" for h in n for d in n)'),
        favouring_yes(12, 12),
    ),
    "flow": (
        schema_of(
            {"x": {"labels": list(map(str, range(30))), "over": ["n"], "input": "scores"}},
            "all_different(x[i] for i in n)",
        ),
        {"x": RNG.normal(size=(2, 30, 30))},
    ),
    "packing": (
        schema_of(yes_or_no("n", "n"), 'no_overlap((x[i, j] == "yes", i, j) for i in n for j in n if i < j)'),
        favouring_yes(25, 25),
    ),
    "closure": (
        schema_of(
            yes_or_no("n"),
            {
                "for": "i in n, j in n",
                "where": "i < j and (i * j) % 7 == 1",
                "if": 'x[j] == "yes"',
                "then": 'x[i] == "yes"',
            },
        ),
        favouring_yes(150),
    ),
}


@contextlib.contextmanager
def faulty(solver, monkeypatch):
    """The solver's class claims that each model's own labels are optimal."""
    sound = type(solver).best

    def best(self, scores, run):
        answers = sound(self, scores, run)
        return answers._replace(codes=np.where(answers.codes < 0, answers.codes, answers.argmax))

    with monkeypatch.context() as patches:
        patches.setattr(type(solver), "best", best)
        with pytest.warns(jw.JointwiseWarning, match="breaks a hard rule"):
            yield


def only_solver(decoder, scores):
    (task,) = decoder._runtime.bind(decoder._runtime.read(scores, {}))
    return task.solver()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fault_in_an_engine_does_not_go_out(engine, monkeypatch):
    schema, scores = ENGINES[engine]
    decoder = jw.Decoder(schema, engine="ilp" if engine == "ilp" else "auto")
    solver = only_solver(decoder, scores)
    assert solver.name == engine
    with faulty(solver, monkeypatch):
        result = decoder.decode(scores)
    assert result.status.tolist() == ["unknown"] * 2
    assert all((codes < 0).all() for codes in result.codes.values())
    assert np.isnan(result.objective).all()
    assert decoder.decode(scores).status.tolist() == ["optimal"] * 2


def test_a_fault_in_the_lookup_does_not_go_out(monkeypatch):
    schema = jw.Schema(
        hierarchy=jw.Hierarchy(tree={"animal": ["cat"], "plant": ["oak"]}, levels=["top", "leaf"], scored="leaves")
    )
    decoder, scores = jw.Decoder(schema), {"label": np.array([[0.9, 0.1]])}
    solver = only_solver(decoder, scores)
    sound = type(solver).best

    def best(self, scores, run):
        answers = sound(self, scores, run)
        answers.codes[:, 0] = 1 - answers.codes[:, 0]
        return answers

    monkeypatch.setattr(type(solver), "best", best)
    with pytest.warns(jw.JointwiseWarning, match="'lookup'"):
        assert decoder.decode(scores).status[0] == "unknown"


@pytest.mark.parametrize("operation", ["decode", "decide", "top_k"])
def test_every_operation_is_checked_also_when_its_form_is_known(operation, monkeypatch):
    schema = schema_of(TAG, "bio(tag)", factors={"move": {"for": "u in t", "between": "tag[u], tag[u + 1]"}})
    scores = ENGINES["compiled"][1] | {"move": np.zeros((3, 3))}
    decoder, sound = jw.Decoder(schema), Launch.run
    calls = {
        "decode": lambda: decoder.decode(scores),
        "decide": lambda: decoder.decide(scores),
        "top_k": lambda: decoder.top_k(scores, 1)[0],
    }
    calls[operation]()

    def run(self, kernel, arrays, precise_loss, lengths, pins, outputs):
        flags = sound(self, kernel, arrays, precise_loss, lengths, pins, outputs)
        if kernel.__name__ == "best_tiles":
            outputs[3][:, 0] = 2
        return flags

    monkeypatch.setattr(Launch, "run", run)
    with pytest.warns(jw.JointwiseWarning, match="breaks a hard rule"):
        assert set(calls[operation]().status) == {"unknown"}


FACTS = {f"f{at}": [True, False] for at in range(4)}
ONE_NULL = {"tag": np.arange(6) == np.array([[2], [3]])}


@pytest.mark.parametrize(
    ("rule", "extras"),
    [
        ("bio(tag)", {}),
        ({"for": "u in t", "then": "tag[u] != tag[u + 1]"}, {"lengths": {"t": [3, 6]}}),
        ('sum(tag[u] == "I-x" for u in t) <= 2', {"lengths": {"t": [3, 6]}}),
        ('tag[len(t) - 1] == "O"', {"lengths": {"t": [3, 6]}}),
        ({"for": "u in t", "then": 'tag[u + 1] == "I-x" or tag[u] == "O"', "missing": "fail"}, {"missing": ONE_NULL}),
        ('tag[0] == "O" or ' + " or ".join(f"(given.{name} and tag[1] == 'O')" for name in FACTS), {"given": FACTS}),
    ],
)
def test_a_rule_that_padding_loses_does_not_go_out(rule, extras, monkeypatch):
    sound = planner.lift
    monkeypatch.setattr(planner, "lift", lambda model, how: replace(sound(model, how), rules=()))
    with pytest.warns(jw.JointwiseWarning, match="an answer that breaks a hard rule"):
        result = jw.Decoder(schema_of(TAG, rule)).decode(ENGINES["compiled"][1], **extras)
    assert result.status.tolist() == ["unknown"] * 2


def test_a_condition_that_padding_misreads_does_not_go_out(monkeypatch):
    rules = [{"if": f"given.{name}", "then": f'tag[{at}] == "O"'} for at, name in enumerate(FACTS)]
    sound = padding._pins
    monkeypatch.setattr(padding, "_pins", lambda *arguments: np.minimum(sound(*arguments), 0))
    with pytest.warns(jw.JointwiseWarning, match="gave 1 of the examples"):
        result = jw.Decoder(schema_of(TAG, *rules)).decode(ENGINES["compiled"][1], given=FACTS)
    assert result.status.tolist() == ["unknown", "optimal"]


def some_answers(oracle, task, rng):
    """Random answers, valid or not, with their codes in the example's own problem."""
    names = task.label_names(0)
    layouts = task.problem.layouts
    cells = [(name, *index) for name, layout in layouts.items() for index in layout.indices(names[name])]
    answers = [{cell: rng.choice(list(options)) for cell, options in oracle.options.items()} for _ in range(30)]
    codes = [
        [int(answer[c]) if isinstance(answer[c], bool) else names[c[0]][0].index(answer[c]) for c in cells]
        for answer in answers
    ]
    return answers, np.array(codes, np.int32).reshape(len(answers), -1)


def claimed(codes):
    return Answers(codes, codes, np.zeros(len(codes)), np.full(len(codes), OPTIMAL, np.int8))


@pytest.mark.parametrize("kind", list(dict.fromkeys([*WORLDS, Gaps])))
def test_the_check_refuses_just_what_the_oracle_does(kind):
    padded = 0
    for rng in seeds(2 if kind in (Gaps, Sequence, Reading) else 0.7):
        world = kind(rng)
        schema = world.schema([world.rule(world.formula(rng.choice([0, 0, 1])), rng.choice(["plain", "negated"]))])
        schema.pop("factors", None)
        record, runtime = world.record(), jw.Decoder(jw.Schema.from_dict(schema))._runtime
        oracle, batch = Oracle(schema, record), runtime.read([record | {"given": record.get("given")}], {})
        (own,), (bound,) = runtime.tasks(batch), runtime.bind(batch)
        answers, codes = some_answers(oracle, own, rng)
        expected = [row for row, answer in enumerate(answers) if oracle.penalty(answer) is None]
        for uses_kernel in False, True:
            assert Checker(own.problem, uses_kernel).invalid(claimed(codes)) == expected, (schema, record)
        if bound.binding.shape.padding:
            padded += 1
            sizes, fixed = bound.problem.sizes, bound.fixed[0]
            wide = np.tile(np.where(fixed >= bound.problem.own_sizes, fixed - sizes, fixed), (len(codes), 1))
            padding.among_padded(own.problem.layouts, bound.problem.layouts).restore_codes(wide, codes)
            assert bound.invalid(claimed(wide), np.zeros(len(codes), int)) == expected, (schema, record)
    assert padded or kind not in (Gaps, Sequence, Reading)
