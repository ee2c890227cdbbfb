"""The rule language: what it refuses, and the corners that random schemas do not reach."""

import numpy as np
import pytest
from helpers import decode_one, schema_of

import jointwise as jw

DECISIONS = {
    "x": {"labels": ["a", "b"]},
    "y": {"labels": ["a", "b"], "over": ["step"]},
    "m": {"labels": ["p", "q"], "kind": "multi-label"},
}
TABLES = {
    "rows": [
        {"label": "a", "weight": "2", "typo": "bb", "topic": ""},
        {"label": "b", "weight": "0,5", "typo": "a", "topic": "q"},
    ]
}
SCORES = {"x": [0.6, 0.4], "y": [[0.7, 0.3], [0.8, 0.2], [0.9, 0.1]], "m": [0.6, 0.3]}


def schema_with(rule):
    return schema_of(DECISIONS, rule, tables=TABLES)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("__import__('os').system('true')", "not part of the rule language"),
        ("open('f')", "unknown function 'open'"),
        ("x.__class__ == 'a'", "reads a decision"),
        ("(lambda: 1)()", "cannot read"),
        ("2 ** 999 > 1", "not part of the rule language"),
        ("x == 'a') or (x", "not a condition"),
        ("x = 'a'", "compare with `==`"),
        ("x == 'a' && x == 'b'", "as words"),
        ("(x == 'a') | (x == 'b')", "as words"),
        ("x == 'a' -> x == 'b'", "`if` and `then`"),
        ("x == \u201ca\u201d", "straight quotes"),
        ("x == a", 'put a label in quotes: "a"'),
        ("x == 'a' or 'b'", "not a condition"),
        ("x in ('a')", "needs a list"),
        ("x == ['a', 'b']", "use `in`"),
        ("x in ('a', 'c')", "unknown x label 'c'"),
        ("(x, y[0]) in [('a', 'b'), ('a',)]", "tuple of 2"),
        ("x < 'b'", "no order"),
        ("x is 'a'", "not `is`"),
        ("x", "not a condition"),
        ("y == 'a'", r"write y\[step\]"),
        ("y[-1] == 'a'", "never wrap"),
        ("y[0:2] == 'a'", "not part of the rule language"),
        ("y[x] == 'a'", "must be known before decoding"),
        ("m['r']", "unknown m label 'r'"),
        ("m['p'] == 'yes'", "cannot be compared with text"),
        ("sum(y[t] for t in step) <= 1", "conditions such as"),
        ("m['p'] * m['q'] <= 1", "multiplied by a whole number"),
        ("bio(y)", "cannot read the tag 'a'"),
        ("spanning_tree(y[t] == 'a' for t in step)", "two loop variables"),
        ("in_every_window((y[t] == 'a' for t in step), at_least=1)", "needs size"),
        ("all_different(y, except_for='c')", "unknown y label 'c'"),
        ("not " * 100 + "x == 'a'", "nested more than"),
        ({"for": "t in steps", "then": "y[t] == 'a'"}, "did you mean 'step'"),
        ({"for": "t", "then": "y[t] == 'a'"}, "expected loops"),
        ({"for": "x in step", "then": "y[x] == 'a'"}, "is taken"),
        ({"for": "t in step", "where": "y[t] == 'a'", "then": "x == 'a'"}, "`where`.*reads a decision"),
        ({"for": "r in rows", "then": "x != r.lable"}, "unknown rows column 'lable'; did you mean 'label'"),
        ({"for": "r in rows", "then": "x != r.typo"}, "unknown x label 'bb'; did you mean 'b'"),
        ({"for": "r in rows, t in step", "then": "y[t] != r.typo"}, "unknown y label 'bb'"),
        ({"for": "r in rows", "where": "r.weight == 2", "then": "x != r.label"}, "convert the text"),
        ({"for": "r in rows", "then": "x != r.label", "penalty": "r.weight"}, r"float\(...\)"),
        ({"then": "x == 'a'", "penalty": -1}, "from 0 up"),
        ({"then": "x == 'a'", "penalty": 1, "per": "unit"}, "bounds a count"),
        ({"then": "x == 'a'", "missing": "ignore"}, "'skip', 'fail', 'error'"),
    ],
)
def test_a_malformed_rule_is_an_error_at_load(rule, message):
    with pytest.raises(jw.SchemaError, match=f"rule .*{message}"):
        schema_with(rule)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("x == rows.label[1]", ["b", "aaa", "p"]),
        ('"q" in m and "p" not in m', ["a", "aaa", "q"]),
        ("sum(m) == 2", ["a", "aaa", "pq"]),
        ("not any(m)", ["a", "aaa", ""]),
        ("all_different(x, y[2])", ["b", "aaa", "p"]),
        ('sum(y[t] == "b" for t in step) >= len(step) / 2', ["a", "bba", "p"]),
        ({"for": 't, label in [(0, "b"), (2, "b")]', "then": "y[t] == label"}, ["a", "bab", "p"]),
        ({"for": "t in step for u in step if u == t + 2", "then": "y[t] != y[u]"}, ["a", "baa", "p"]),
        ({"for": "r in rows", "then": "x != r.label", "penalty": "float(r.weight)"}, ["b", "aaa", "p"]),
        ({"for": "r in rows", "then": 'r.topic == "" or m[r.topic]'}, ["a", "aaa", "pq"]),
        ({"for": "t in step", "then": 'y[t] == "b"', "penalty": "9 if t % 2 else 0"}, ["a", "aba", "p"]),
        # Each `and` part stands alone: the one off the end is skipped, and the other still binds.
        ('y[3] == "b" and y[2] == "b"', ["a", "aab", "p"]),
    ],
)
def test_constructs(engine, rule, expected):
    x, y, m = decode_one(schema_with(rule), SCORES, engine=engine)
    assert [x, "".join(y), "".join(label for label in m if m[label])] == expected


def test_numbers_stand_for_their_text(engine):
    schema = schema_of(
        {"die": {"labels": range(1, 4)}, "größe 2": {"labels": [1, 2]}}, "die in range(2, 4)", "`größe 2` == 2"
    )
    assert decode_one(schema, {"die": [0.7, 0.1, 0.2], "größe 2": [0.9, 0.1]}, engine=engine) == ["3", "2"]


def test_missing_can_be_an_error():
    rule = {"name": "ahead", "for": "t in step", "then": "y[t] == y[t + 1]", "missing": "error"}
    with pytest.raises(jw.InputError, match=r"record 0: rule 'ahead' at t = 2: y\[3\] is missing"):
        decode_one(schema_with(rule), SCORES)


def test_a_fact_that_is_not_given_is_an_error():
    with pytest.raises(jw.InputError, match=r"record 0.*unknown fact 'limit'"):
        decode_one(schema_with("sum(m) <= given.limit"), SCORES)


def test_a_rule_with_no_instance_gets_one_warning():
    decoder = jw.Decoder(schema_with({"name": "far", "then": 'y[7] == "b"'}))
    with pytest.warns(jw.JointwiseWarning, match="rule 'far' had no instance"):
        decoder.decode([{"scores": SCORES}])
    decoder.decode([{"scores": SCORES}])


def test_a_broken_soft_rule_says_where_and_how_much(engine):
    rules = [
        {"name": "cap", "then": 'sum(y[t] == "a" for t in step) <= 1', "penalty": 0.25, "per": "unit"},
        {"name": "late", "for": "t in step", "if": "t > 1", "then": 'y[t] == "b"', "penalty": 0.125},
    ]
    result = jw.Decoder(schema_of(DECISIONS, *rules), engine=engine).decode([{"scores": SCORES}])
    assert result.broken == [[jw.BrokenRule("cap", {}, 0.5), jw.BrokenRule("late", {"t": 2}, 0.125)]]


def test_a_sum_of_100_000_terms():
    size = 100_000
    decisions = {"y": {"labels": ["a", "b"], "over": ["step"]}}
    scores = np.tile([0.9, 0.1], (1, size, 1))
    scores[0, [5, 77_777]] = [[0.3, 0.7], [0.2, 0.8]]
    result = jw.Decoder(schema_of(decisions, 'sum(y[t] == "b" for t in step) <= 1'), engine="ilp").decode({"y": scores})
    assert np.flatnonzero(result.codes["y"][0]).tolist() == [77_777]
    with pytest.raises(jw.SchemaError, match=r"write a long sum as sum\("):
        schema_of(decisions, " + ".join(['(y[0] == "a")'] * size) + " <= 1")
