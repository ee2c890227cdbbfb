"""Sequences, labels as values, joins and merged states: small cases with known answers, and the errors at load."""

import datetime
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import decode_one, schema_of

import jointwise as jw

DIGITS = list("0123456789")
ROAD_R = Path(__file__).parents[3] / "shared/data/road_r/requirements.cnf"


def cell(labels, **chances):
    """Scores with the rest of the mass shared evenly. A leading underscore lets a keyword be a digit."""
    chances = {label.removeprefix("_"): chance for label, chance in chances.items()}
    return [chances.get(label, (1 - sum(chances.values())) / (len(labels) - len(chances))) for label in labels]


def solver_of(decoder, scores):
    runtime = decoder._runtime
    return runtime.planner.solver(runtime.read(scores, {}).groups[0].shape)


@pytest.mark.parametrize(
    "rule",
    [
        "luhn(d)",
        "sum(int(d[i]) if i % 2 == 0 else 2 * int(d[i]) - 9 * (int(d[i]) > 4) for i in t) % 10 == 0",
    ],
)
def test_luhn(rule):
    scores = {"d": [cell(DIGITS, _1=0.99), cell(DIGITS, _2=0.56, _7=0.4), cell(DIGITS, _4=0.99)]}
    assert decode_one(schema_of({"d": {"labels": DIGITS, "over": ["t"]}}, rule), scores) == [list("174")]


def test_the_check_digits_of_a_long_number_compile():
    rule = "98 - 100 * sum(int(d[i]) * given.weights[i] for i in range(2, 20)) % 97 == 10 * int(d[0]) + int(d[1])"
    body = "370400440532013000"
    number, weights = f"{98 - int(body) * 100 % 97:02}{body}", [pow(10, 19 - i, 97) for i in range(20)]
    scores = [cell(DIGITS, **{f"_{digit}": 0.999}) for digit in number]
    scores[7] = cell(DIGITS, _8=0.6, _0=0.39)
    decoder = jw.Decoder(schema_of({"d": {"labels": DIGITS, "over": ["t"]}}, rule), engine="compiled")
    assert "".join(decoder.decode([{"scores": {"d": scores}, "given": {"weights": weights}}]).labels["d"][0]) == number


def test_dates_are_ordered_as_text():
    schema = schema_of({name: {"labels": "per-example"} for name in ("start", "end")}, "str(start) <= str(end)")
    scores = {"start": {"2024-03-01": 0.6, "2024-01-03": 0.4}, "end": {"2024-02-01": 0.9, "2024-04-01": 0.1}}
    assert decode_one(schema, scores) == ["2024-01-03", "2024-02-01"]


def test_decimals_add_exactly():
    decisions = {"a": {"labels": ["0.1", "0.4"]}, "b": {"labels": ["0.2", "0,7"]}}
    assert decode_one(schema_of(decisions, "float(a) + float(b) == 0.3"), {"a": [0.1, 0.9], "b": [0.1, 0.9]}) == [
        "0.1",
        "0.2",
    ]


@pytest.mark.parametrize("lookup", ["price[{}]", "menu[{}].cost", "menu.cost[{}]", "menu[{}]['cost']", "given.p[{}]"])
def test_lookups_by_label(lookup):
    tables = {
        "price": {"dish": ["soup", "fish"], "cost": [3, 9]},
        "menu": {"dish": ["soup", "fish"], "kind": ["a", "b"], "cost": [3, 9]},
    }
    rule = f"int({lookup.format('x')}) + int({lookup.format('y')}) <= 12"
    schema = schema_of({name: {"labels": ["soup", "fish"]} for name in "xy"}, rule, tables=tables)
    record = {"scores": {"x": [0.1, 0.9], "y": [0.3, 0.7]}, "given": {"p": {"soup": 3, "fish": 9}}}
    assert [labels[0] for labels in jw.Decoder(schema).decode([record]).labels.values()] == ["fish", "soup"]


def test_a_sum_of_values_can_be_charged_by_the_unit():
    rule = {"then": "sum(int(x[i]) for i in t) <= 3", "penalty": 0.1, "per": "unit"}
    result = jw.Decoder(schema_of({"x": {"labels": ["1", "5"], "over": ["t"]}}, rule)).decode(
        {"x": np.array([[[0.1, 0.9], [0.45, 0.55]]])}
    )
    assert result.labels["x"].tolist() == [["5", "1"]]
    assert result.broken[0][0].cost == pytest.approx(0.3)


def test_bmes_and_labels_that_are_never_chosen():
    tags = ["B", "M", "E", "S", "[PAD]"]
    schema = schema_of({"tag": {"labels": tags, "over": ["t"]}}, "bioes(tag, except_for=['[PAD]'])")
    assert decode_one(schema, {"tag": [cell(tags, B=0.7), cell(tags, M=0.4, S=0.45), cell(tags, E=0.7)]}) == [
        list("BME")
    ]
    assert decode_one(schema, {"tag": [[0, 0, 0, 0.1, 0.9]]}) == [["S"]]


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?i)A+\b.*",
        r"\w\B\w.*",
        r"(?m)(^a$\n?)+",
        r"a$\n?",
        r"(?s)(?!.*ab).{2,}",
        r"(?=.*b)(?=.*1)[^\n]*",
        r"(a|\d)*?",
    ],
)
def test_patterns_mean_what_they_do_in_python(pattern):
    labels = ["a", "b", "1\n", " ", "\n"]
    decoder = jw.Decoder(schema_of({"c": {"labels": labels, "over": ["t"]}}, f"matches(c, {pattern!r})"))
    codes = np.array(list(itertools.product(range(5), repeat=3)))
    pins = np.array(labels, object)[codes]
    result = decoder.decode({"c": np.full((len(codes), 3, 5), 0.2)}, pins={"c": pins})
    assert (result.status == "optimal").tolist() == [bool(re.fullmatch(pattern, "".join(row))) for row in pins]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (r"matches(c, r'(a)\1')", "a backreference"),
        (r"matches(c, '(a)\1')", "control characters"),
        (r"matches(c, 'a\b')", "control characters"),
        (r"matches(own, r'(?<=a)b')", "a lookbehind"),
        ("matches(c, '(')", "cannot read the pattern"),
        ("matches(c, '.*a.{20}')", "10,000 states"),
        ("matches(c, '(a{1000}){1000}')", "10,000 states"),
        ("matches(c)", "needs pattern"),
        ("luhn(c)", "digits, not 'a'"),
        ("int(c[0]) < 3", "'a' is not a whole number"),
        ("sum(float(c[i]) for i in t) < given.most", "'a' is not a number"),
        ("int(price[c[0]]) < given.most", "for the label 'b', but '2.5' is not a whole number; use float"),
        ("int(moves[c[0]].next) < 3", "more than one next|no row whose"),
        ("runs(c, 'A', at_least=2)", "unknown label 'A'; did you mean 'a'"),
        ("runs(c, at_least=3, at_most=2)", "above at_most"),
        ("automaton(c, moves, start='z', accept='q')", "unknown state 'z'"),
        ("automaton(c, price, start='p', accept='q')", "`state`, `label` and `next`"),
        ("bio(c)", "except_for"),
        ("c[0] < c[1]", r"str\(...\)"),
    ],
)
def test_errors_at_load_name_the_rule(rule, message):
    decisions = {"c": {"labels": ["a", "b"], "over": ["t"]}, "own": {"labels": "per-example", "over": ["t"]}}
    tables = {"price": {"c": ["a", "b"], "cost": [1, 2.5]}, "moves": [{"state": "p", "label": "a", "next": "q"}]}
    with pytest.raises(jw.SchemaError, match=f"rule 'mine'.*({message})"):
        schema_of(decisions, {"name": "mine", "then": rule}, tables=tables)


def test_an_examples_own_label_that_is_no_number_is_bad_input():
    schema = schema_of({"x": {"labels": "per-example"}}, "float(x) > 0")
    with pytest.raises(jw.InputError, match=r"record 0.*'1,250' could mark decimals or thousands"):
        decode_one(schema, {"x": {"1,250": 0.5, "3": 0.5}})


@pytest.mark.parametrize(("least", "frames", "best"), [(5, 200, -223.8), (10, 200, -250.02), (25, 500, -731.065)])
def test_a_least_duration_compiles_in_plain_rules_as_it_does_in_runs(least, frames, best):
    plain = {"for": f"i in t, j in range(2, {least} + 1)", "if": "s[i] != s[i + 1]", "then": "s[i + j] == s[i + 1]"}
    scores, sizes = {"s": np.random.default_rng(1).dirichlet(np.ones(4), frames)[None]}, []
    for rule in (plain, f"runs(s, at_least={least}, open_ends=True)"):
        decoder = jw.Decoder(schema_of({"s": {"labels": list("abcd"), "over": ["t"]}}, rule))
        assert decoder.decode(scores).objective[0] == pytest.approx(best, abs=1e-3)
        sizes.append(solver_of(decoder, scores).dimensions()["terms"])
    assert max(sizes) < 2 * min(sizes)


@pytest.mark.parametrize("engine", ["auto", "ilp"])
def test_a_wide_table_is_as_small_as_its_meaning(engine):
    days = [f"{datetime.date(1999, 1, 1) + datetime.timedelta(day):%y%m%d}" for day in range(3000)]
    tables = {"dates": dict(zip("abcdef", zip(*days, strict=True), strict=True))}
    schema = schema_of({name: {"labels": DIGITS} for name in "abcdef"}, "(a, b, c, d, e, f) in dates", tables=tables)
    chances = np.random.default_rng(0).dirichlet(np.ones(10), (6, 5))
    decoder, scores = jw.Decoder(schema, engine=engine), dict(zip("abcdef", chances, strict=True))
    every = sum(np.log(own)[:, [int(day[at]) for day in days]] for at, own in enumerate(chances))
    np.testing.assert_allclose(decoder.decode(scores).objective, every.max(axis=1))
    assert max(solver_of(decoder, scores).dimensions().values()) < 1500


@pytest.mark.skipif(not ROAD_R.exists(), reason="needs the data sets")
def test_the_clauses_of_road_r_compile():
    clauses = [line.split()[:-1] for line in ROAD_R.read_text().splitlines() if line.strip() and line[0] not in "pc"]
    rules = [" or ".join(f"{'not ' * ('-' in each)}x['{each.strip('-')}']" for each in clause) for clause in clauses]
    schema = schema_of({"x": {"labels": list(range(1, 42)), "kind": "multi-label", "input": "logits"}}, *rules)
    scores, decoder = {"x": np.random.default_rng(0).normal(-2, 2, (10, 41))}, jw.Decoder(schema)
    assert solver_of(decoder, scores).count() == 4_985_868
    np.testing.assert_allclose(
        decoder.decode(scores).objective, jw.Decoder(schema, engine="ilp").decode(scores).objective
    )


@pytest.mark.parametrize("test", ["p.left == r.id", "r.id == p.left and p.id != ''", "r.id in (p.left, p.right)"])
def test_an_equality_filter_is_a_join(test):
    """A product of the tables would pass the limit on loop steps, and so would one with the hub's matches."""
    left = np.minimum(np.arange(10_000) // 2, 4000)
    tables = {"pairs": {"id": range(10_000), "left": left, "right": [-1] * 10_000}, "records": {"id": range(4001)}}
    rule = {"for": "r in records", "then": f"sum(m[p.id] for p in pairs if {test}) <= 1"}
    schema = schema_of({"m": {"labels": {"column": "pairs.id"}, "kind": "multi-label"}}, rule, tables=tables)
    scores = np.full((1, 10_000), 0.1)
    scores[0, [0, 1, 9000, 9001]] = 0.6, 0.7, 0.9, 0.8
    assert jw.Decoder(schema, engine="ilp").decode({"m": scores}).codes["m"][0].nonzero()[0].tolist() == [1, 9000]


def test_an_equality_of_facts_is_a_join_that_still_reports_faults():
    rule = {"for": "i in t, j in range(i)", "where": "given.g[i] == given.g[j]", "then": "x[i] == x[j]"}
    decoder = jw.Decoder(schema_of({"x": {"labels": ["a", "b"], "over": ["t"]}}, rule))
    scores, groups = np.tile([[0.6, 0.4], [0.1, 0.9]], (1, 3500, 1)), (np.arange(7000) // 2).tolist()
    assert decoder.decode({"x": scores}, given={"g": [groups]}).codes["x"].all()
    with pytest.raises(jw.InputError, match="convert the text"):
        decoder.decode({"x": scores[:, :20]}, given={"g": [[*groups[:19], "9"]]})
