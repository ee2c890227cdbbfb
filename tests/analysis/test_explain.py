"""Explanations and checks against brute force."""

import json
import math
import pickle
from unittest import mock

import pytest
from helpers import SCORES, TREE_YAML, tree_schema, write
from hypothesis import given, settings
from oracle import Oracle
from worlds import WORLDS, Candidates, Flat, randoms

import jointwise as jw
from jointwise.analysis.diagnosis.check import check
from jointwise.engines.ilp.engine import IntegerProgram

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")


def named_rules(world, count):
    return [world.random_rule() | {"name": f"rule {number}"} for number in range(count)]


def name_of(cell):
    return cell[0] + (f"[{','.join(map(str, cell[1:]))}]" if cell[1:] else "")


class Judge:
    def __init__(self, schema, record):
        self.schema, self.record, self.oracle = schema, record, Oracle(schema, record)
        self.cells = {name_of(cell): cell for cell in self.oracle.options}
        self._scored = {}

    def scored(self, names):
        if (key := frozenset(names)) not in self._scored:
            oracle = Oracle(self.schema | {"rules": [r for r in self.schema["rules"] if r["name"] in key]}, self.record)
            self._scored[key] = [(oracle.score(answer), answer) for answer in oracle.answers()]
        return self._scored[key]

    def best(self, names, wanted=()):
        having = (s for s, answer in self.scored(names) if all(answer[self.cells[n]] == label for n, label in wanted))
        return max(having, default=-math.inf)

    def assert_minimal(self, names, holds):
        assert holds(names), (self.schema, self.record)
        assert not any(holds([other for other in names if other != name]) for name in names), (self.schema, self.record)


@pytest.mark.parametrize("kind", [*WORLDS, Candidates])
@settings(max_examples=settings().max_examples // 2)
@given(rng=randoms)
def test_explanations(kind, rng):
    world = kind(rng)
    schema, (record,) = world.schema(named_rules(world, rng.randint(2, 4))), world.records(1)
    judge, everything = Judge(schema, record), [rule["name"] for rule in schema["rules"]]
    wish = {name: rng.choice(list(judge.oracle.options[cell])) for name, cell in list(judge.cells.items())[-1:]}
    scores = sorted((score for score, _ in judge.scored(everything)), reverse=True)
    for engine in ("compiled", "ilp"):
        decoder = jw.Decoder(jw.Schema.from_dict(schema), engine=engine)
        found = decoder.explain([record], why_not=wish)
        assert str(found).startswith("0: ")
        found = json.loads(json.dumps(found.to_dict(), allow_nan=False))

        own = {judge.cells[name]: label for name, label in found["own"].items()}
        for name in judge.cells.keys() - found["own"].keys():  # it has no model
            own[name,] = (found["decisions"] or {}).get(name, schema["decisions"][name]["labels"][0])
        names = judge.oracle.scope(own)
        broken = [
            rule["name"]
            for rule in schema["rules"]
            for at in judge.oracle.bindings(rule)
            if not names.update(at) and Oracle.breaches(rule, names)
        ]
        assert [each["rule"] for each in found["broken"]] == broken
        if scores[0] == -math.inf:
            judge.assert_minimal(found["conflict"], lambda rules: judge.best(rules) == -math.inf)
            continue

        answer = judge.oracle.answer_of(decoder.decode([record]), 0)
        assert {change["decision"]: change["to"] for change in found["changes"]} == {
            name_of(cell): label for cell, label in answer.items() if label != own[cell]
        }
        for change in found["changes"]:
            keeping, options = (
                [(change["decision"], change["from"])],
                judge.oracle.options[judge.cells[change["decision"]]],
            )

            def forces(rules, keeping=keeping):
                return judge.best(rules, keeping) < judge.best(rules) - 1e-10

            assert change["cost"] == pytest.approx(options[change["from"]] - options[change["to"]])
            if change["cause"] == "tie":
                assert not forces(everything)
            else:
                judge.assert_minimal(change["forced_by"], forces)
        second = [*scores, -math.inf][1]
        assert found["margin"] == (None if second == -math.inf else pytest.approx(scores[0] - second, abs=1e-7))
        if wish and judge.best(everything, wish.items()) == -math.inf:
            judge.assert_minimal(
                found["why_not"]["conflict"], lambda rules: judge.best(rules, wish.items()) == -math.inf
            )
        elif wish:
            assert found["why_not"]["cost"] == pytest.approx(scores[0] - judge.best(everything, wish.items()), abs=1e-7)


@settings(max_examples=2 * settings().max_examples)
@given(rng=randoms)
def test_checks_of_a_schema(rng):
    world = Flat(rng)
    world.extra.clear()
    schema = world.schema(named_rules(world, rng.randint(1, 4)))
    record = {
        "scores": {name: [1 / len(spec["labels"])] * len(spec["labels"]) for name, spec in schema["decisions"].items()}
    }
    judge = Judge(schema, record)
    valid = [answer for score, answer in judge.scored(rule["name"] for rule in schema["rules"]) if score > -math.inf]
    runtime = jw.Decoder(jw.Schema.from_dict(schema))._runtime
    if counts := rng.random() < 0.5:
        found = check(runtime, (), {})
    else:  # as if the rules did not compile
        with mock.patch("jointwise.engines.planner.all_engines", return_value=[IntegerProgram()]):
            found = check(runtime, (), {})
    assert found["valid_answers"] == (len(valid) if counts or not valid else None)
    if not valid:
        judge.assert_minimal(found["conflict"], lambda rules: judge.best(rules) == -math.inf)
        return
    impossible = {
        name: [label for label in spec["labels"] if all(answer[name,] != label for answer in valid)]
        for name, spec in schema["decisions"].items()
    }
    assert (found["conflict"], found["impossible_labels"]) == (
        [],
        {name: own for name, own in impossible.items() if own},
    )
    never = [
        rule["name"]
        for rule in schema["rules"]
        if "if" in rule
        and not any(
            Oracle.breaches({"if": rule["if"], "then": "False"}, judge.oracle.scope(answer)) for answer in valid
        )
    ]
    assert [idle["rule"] for idle in found["idle_rules"] if "`if`" in idle["why"]] == never


def test_an_explanation_reads_well_and_keeps_text_as_text():
    schema = tree_schema({"<b>": ["cat", "dog"], "\x1b[2J": ["oak"]})
    explanation = pickle.loads(pickle.dumps(jw.Decoder(schema).explain(SCORES, why_not={"leaf": "dog"})))
    assert str(explanation).splitlines() == [
        "0: optimal, objective -1.139",
        "The models alone: top = <b>, leaf = oak",
        "That breaks:",
        "  'leaf lies under top'",
        r"The answer: top = \x1b[2J, leaf = oak",
        r"  top: <b> -> \x1b[2J costs 0.4055; forced by 'leaf lies under top'",
        r"The runner-up is 1.269 worse: top: \x1b[2J -> <b>, leaf: oak -> cat",
        r"Why not leaf = dog? The best such answer is 2.367 worse: top: \x1b[2J -> <b>, leaf: oak -> dog",
    ]
    assert (explanation.changes[0]["from"], explanation.broken[0]["rule"]) == ("<b>", "leaf lies under top")
    assert explanation.margin == pytest.approx(math.log(0.32 / 0.09))
    assert "<b>" not in explanation._repr_html_()
    with pytest.raises(jw.InputError, match="did you mean 'dog'"):
        jw.Decoder(schema).explain(SCORES, why_not={"leaf": "dogs"})


RULES = """rules:
- {name: no cats, then: leaf != "cat"}
- {name: innocent, if: leaf == "cat", then: top == "animal"}
"""


def test_the_explain_command(cli, tmp_path):
    write(
        tmp_path,
        schema_yaml=TREE_YAML + RULES,
        top_csv="id,animal,plant\nx,0.6,0.4",
        leaf_csv="id,cat,dog,oak\nx,0.15,0.05,0.8",
    )
    status, output, _ = cli(
        "explain", tmp_path / "schema.yaml", tmp_path, "--id", "x", "--why-not", "leaf=cat", "--json"
    )
    found = json.loads(output)
    assert (status, found["version"], found["id"], found["why_not"]["conflict"]) == (0, 1, "x", ["no cats"])
    assert found["changes"][0].items() >= {"decision": "top", "from": "animal", "to": "plant"}.items()
    assert (found["broken"][0]["rule"], found["margin"]) == (
        "leaf lies under top",
        pytest.approx(math.log(0.32 / 0.03)),
    )


def test_the_check_command(cli, tmp_path):
    status, output, _ = cli("check", write(tmp_path, schema_yaml=TREE_YAML + RULES) / "schema.yaml")
    assert status == 0
    assert all(
        text in output for text in ("valid answers: 2", "gives leaf the label 'cat'", "'innocent' can never fire")
    )
    write(
        tmp_path,
        schema_yaml=TREE_YAML
        + RULES
        + '- {name: animals, then: top == "animal"}\n- {name: no dogs, then: leaf != "dog"}',
    )
    status, output, _ = cli("check", tmp_path / "schema.yaml", "--json")
    assert (status, json.loads(output)["conflict"]) == (3, ["leaf lies under top", "no cats", "animals", "no dogs"])
    # Leaving any of these rules out takes a search, which the time limit stops.
    rules = ["int(a) + int(b) + int(c) != 3", "int(a) * int(b) * int(c) == 1", "int(a) * int(b) + int(c) > 0"]
    digits = {"version": 1, "decisions": {name: {"labels": [0, 1, 2]} for name in "abc"}, "rules": rules}
    write(tmp_path, digits_json=json.dumps(digits))
    assert "may name more rules" in cli("check", tmp_path / "digits.json", "--time-limit", "1e-9")[1]


def test_a_rule_that_needs_a_longer_example_is_no_contradiction(cli, tmp_path):
    text = "version: 1\ndecisions: {y: {labels: [a, b], over: [step]}}\n"
    text += "rules:\n- sum(y[t] == 'a' for t in step) >= 8\n- y[0] == given.x"
    schema = write(tmp_path, schema_yaml=text) / "schema.yaml"
    status, output, _ = cli("check", schema)
    assert (status, output.splitlines()[0]) == (0, "For an example with step = 9:")
    assert "only checked with scores" in output
    assert cli("check", schema, "--size", "step=7")[0] == 3


def test_made_up_labels_cause_no_false_contradiction(cli, tmp_path):
    text = "version: 1\ndecisions: {a: {labels: per-example}, b: {labels: per-example}, home: {labels: [sea]}}\n"
    write(tmp_path, schema_yaml=text + "tables: {t: {x: [cave]}}\nrules: [a == home, a == b, a in t.x or b in t.x]")
    status, output, _ = cli("check", tmp_path / "schema.yaml", "--json")
    assert (status, json.loads(output)["unchecked"]) == (0, ["a in t.x or b in t.x"])


def test_gold_that_breaks_propara_s_rule(cli, shared):
    output = cli("check", shared / "schemas/propara.yaml", shared / "data/propara/scores/test.jsonl", "--json")[1]
    rules = {rule["rule"]: rule for rule in json.loads(output)["rules"]}
    assert {name: rule["broken_by_gold"] for name, rule in rules.items() if rule["broken_by_gold"]} == {
        "destroyed at most once": 2
    }
    assert rules["prior only follows prior"]["left_out"] == 236
    assert "soften it" in json.loads(output)["warnings"][0]


def test_gold_that_stops_early_on_amazon(cli, shared, tmp_path):
    edges = json.dumps(str(shared / "data/amazon/edges.csv"))
    for stop, warned in (("leaf", True), ("anywhere", False)):
        write(tmp_path, schema_yaml=f"version: 1\nhierarchy: {{edges: {edges}, stop: {stop}}}")
        output = cli("check", tmp_path / "schema.yaml", shared / "data/amazon/scores/test")[1]
        assert ("214 of 2,420 examples (8.8%); allow that with `stop: anywhere`" in output) == warned


def test_a_rule_that_fires_for_some_facts_is_not_called_idle(cli, tmp_path):
    rule = "{name: vip, if: given.vip, then: x == 'b'}"
    lines = (json.dumps({"id": at, "scores": {"x": [1, 0]}, "given": {"vip": at == 2}}) for at in range(3))
    write(
        tmp_path, s_yaml=f"version: 1\ndecisions: {{x: {{labels: [a, b]}}}}\nrules: [{rule}]", s_jsonl="\n".join(lines)
    )
    found = json.loads(cli("check", tmp_path / "s.yaml", tmp_path / "s.jsonl", "--json")[1])
    assert (found["rules"][0]["broken_by_models"], found["idle_rules"], found["warnings"]) == (1, [], [])
