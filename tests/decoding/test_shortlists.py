"""A shortlist has a hidden label, *something else*, in every operation."""

import ast
import gzip
import itertools
import json
import math
import random
import re
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from helpers import TREE, schema_of, table, write

import jointwise as jw

MONEY = {name: {"labels": "per-cell"} for name in ("net", "tax", "total")}
ADDS_UP = "float(net) + float(tax) == float(total)"
MISSED = {"net": {"10": 0.999, "70": 0.001}, "tax": {"2": 0.999, "7": 0.001}, "total": {"99": 0.999, "77": 0.001}}


def one(scores, **keys):
    return [{"scores": scores, **keys}]


def tokens(**probabilities):
    return [{"token": token, "logprob": math.log(probability)} for token, probability in probabilities.items()]


def test_a_lone_unlikely_candidate_keeps_its_own_probability():
    decoder, records = jw.Decoder(schema_of({"x": {"labels": "per-cell"}})), one({"x": {"A": 0.02}})
    result = decoder.decode(records, probability=True)
    assert (result.labels["x"][0], result.probability[0]) == ("A", pytest.approx(0.02))
    assert decoder.marginals(records)["x"][0] == pytest.approx([0.02])
    assert decoder.decide(records, 0.99).withheld["x"].tolist() == [True]
    assert decoder.decide(records, 0.01).labels["x"].tolist() == ["A"]
    assert decoder.decide(records, 0.99, probability=True).probability[0] == pytest.approx(0.02)


def test_rules_do_not_force_unlikely_candidates(engine):
    decoder = jw.Decoder(schema_of(MONEY, ADDS_UP), engine=engine)
    result = decoder.decode(one(MISSED), probability=True)
    kept = {name: labels[0] for name, labels in result.labels.items() if not result.withheld[name][0]}
    assert len(kept) == 2
    assert kept.items() <= {"net": "10", "tax": "2", "total": "99"}.items()
    assert result.objective[0] == pytest.approx(math.log(0.999**2 * 0.001))
    assert result.probability[0] == pytest.approx(1 / 3, abs=0.01)
    assert all(marks[0] for marks in decoder.decide(one(MISSED), 0.99).withheld.values())
    assert "-> something else" in str(decoder.explain(one(MISSED)))


def test_lists_can_be_declared_complete():
    complete = {name: {"labels": "per-cell", "other": "none"} for name in MONEY}
    result = jw.Decoder(schema_of(complete, ADDS_UP)).decode(one(MISSED), probability=True)
    assert [labels[0] for labels in result.labels.values()] == ["70", "7", "77"]
    assert result.probability[0] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["probabilities", "logits", "scores"])
@pytest.mark.parametrize(("other", "share"), [(None, 0.01), (0.2, 0.2), (0, 0), ("none", 0)])
def test_other_is_the_least_mass(kind, other, share):
    numbers = [0.75, 0.25] if kind == "probabilities" else [math.log(3) + 5, 5.0]
    decoder = jw.Decoder(schema_of({"x": {"labels": "per-cell", "input": kind, "other": other}}))
    found = decoder.marginals(one({"x": dict(zip("ab", numbers, strict=True))}))["x"][0]
    assert found == pytest.approx([0.75 * (1 - share), 0.25 * (1 - share)])


def test_declared_labels_can_leave_room_for_something_else():
    decoder = jw.Decoder(schema_of({"x": {"labels": ["a", "b"], "other": 0.1}}))
    for _ in range(2):  # the second call may take a shorter path
        scores = {"x": np.array([[0.5, 0.5], [0.3, 0.1]])}
        np.testing.assert_allclose(decoder.marginals(scores)["x"], [[0.45, 0.45], [0.3, 0.1]])
        assert decoder.decode(scores).labels["x"].tolist() == ["a", "a"]
        with pytest.raises(jw.InputError, match=r"sum to 1\.4"):
            decoder.decode({"x": np.array([[0.5, 0.5], [0.7, 0.7]])})


@pytest.mark.parametrize("other", [1, -0.1, "some", True])
def test_a_bad_value_of_other(other):
    with pytest.raises(jw.SchemaError, match="`other` is a probability"):
        schema_of({"x": {"labels": "per-cell", "other": other}})


@pytest.mark.parametrize("other", [None, "none"])
@pytest.mark.parametrize("empty", [{}, []])
def test_an_empty_list_is_something_else_and_null_is_no_cell(other, empty, engine):
    schema = schema_of({"x": {"labels": "per-cell", "over": ["t"], "other": other}}, "sum(int(x[i]) for i in t) == 9")
    result = jw.Decoder(schema, engine=engine).decode(one({"x": [{"1": 1.0}, empty, None]}))
    assert result.labels["x"] == [["1", None, None]]
    assert result.withheld["x"][0].tolist() == [False, True, False]
    assert result.codes["x"][0].tolist() == [0, -1, -1]


def test_a_pin_need_not_be_a_candidate(cli, tmp_path):
    schema = schema_of(MONEY, ADDS_UP)
    scores = MISSED | {"total": {"99": 0.6, "52": 0.3}}
    records = [{"scores": scores}, {"scores": scores, "pins": {"net": 50}}, {"scores": scores, "pins": {"net": "70"}}]
    decoder = jw.Decoder(schema)
    together = decoder.decode(records, probability=True)
    assert [labels[1] for labels in together.labels.values()] == ["50", "2", "52"]
    for row, record in enumerate(records):
        assert decoder.decode([record], probability=True).probability[0] == together.probability[row]

    arrays = {name: [list(cell.values())] for name, cell in scores.items()}
    labels = {name: [list(cell)] for name, cell in scores.items()}
    assert decoder.decode(arrays, labels=labels, pins={"net": ["50"]}).labels["total"].tolist() == ["52"]
    assert decoder.marginals(arrays, labels=labels, pins={"net": ["50"]})["net"].tolist() == [[0, 0]]

    keys = {"version": 1, "decisions": MONEY, "rules": [ADDS_UP]}
    write(tmp_path, s_json=json.dumps(keys), s_jsonl=json.dumps({"id": 1, "scores": scores}), pins_csv="id,net\n1,50\n")
    output = cli("decode", tmp_path / "s.json", tmp_path / "s.jsonl", "--pins", tmp_path / "pins.csv")[1]
    assert json.loads(output)["decisions"] == {"net": "50", "tax": "2", "total": "52"}


def test_a_pin_on_a_null_cell_is_ignored():
    decoder = jw.Decoder(schema_of({"x": {"labels": "per-cell", "over": ["t"]}}))
    assert decoder.decode(one({"x": [None, {"a": 0.9}]}, pins={"x": ["z", None]})).labels["x"] == [[None, "a"]]


def test_the_command_says_what_it_left_out(cli, tmp_path):
    keys = {"version": 1, "decisions": {"x": {"labels": "per-cell"}}, "rules": ["x == 'b'"]}
    write(tmp_path, s_json=json.dumps(keys), s_jsonl=json.dumps({"id": 1, "scores": {"x": {"a": 0.9}}}))
    status, _, summary = cli("decode", tmp_path / "s.json", tmp_path / "s.jsonl", "-o", tmp_path / "out.csv")
    assert (status, table((tmp_path / "out.csv").read_text())) == (0, [["1", "", "optimal"]])
    assert "0 in part, 1 not at all" in summary


def test_memory_is_in_proportion_to_the_scores():
    cells = [{f"a{at}": 0.6, f"b{at}": 0.4} for at in range(3000)]
    rule = {"for": "i in t", "then": "x[i] != x[i + 1]"}
    decoder = jw.Decoder(schema_of({"x": {"labels": "per-cell", "over": ["t"]}}, rule))
    decoder.decode(one({"x": cells[:300]}))  # loads the kernels
    tracemalloc.start()
    try:
        assert decoder.decode(one({"x": cells})).labels["x"][0] == [f"a{at}" for at in range(3000)]
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_a_hierarchy_holds_through_a_level_that_is_something_else(engine):
    tree = {"animal": {"pet": ["cat"]}, "plant": {"tree": ["oak"]}}
    decoder = jw.Decoder(jw.Schema(hierarchy=jw.Hierarchy(tree=tree, levels=["a", "b", "c"])), engine=engine)
    scores = {"a": [0.6, 0.4], "b": tokens(Sorry=0.9), "c": [0.1, 0.9]}
    result = decoder.decode(one(scores), probability=True)
    assert [labels[0] for labels in result.labels.values()] == ["plant", None, "oak"]
    assert result.probability[0] == pytest.approx(0.36 / 0.42)


def test_levels_with_no_model_count_something_else_once():
    decoder = jw.Decoder(jw.Schema(hierarchy=jw.Hierarchy(tree=TREE, levels=["top", "leaf"], scored="leaves")))
    records = one({"label": tokens(cat=0.3, oak=0.2, Hmm=0.5)}) + one({"label": tokens(Hmm=0.9)})
    np.testing.assert_allclose(decoder.marginals(records)["top"], [[0.3, 0.2], [0, 0]], atol=1e-9)
    assert decoder.decode(records).labels["top"].tolist() == ["animal", None]
    assert decoder.decide(records, 0.25).labels["top"].tolist() == ["animal", None]


def test_a_factor_takes_something_else_for_an_average_label():
    factors = {"f": {"between": "x, y"}}
    decoder = jw.Decoder(schema_of({"x": {"labels": ["a", "b"]}, "y": {"labels": ["c", "d"]}}, factors=factors))
    for shift in (0, 10):
        scores = {"x": tokens(a=0.5, Hmm=0.5), "y": [0.5, 0.5], "f": np.log([[3, 1], [1, 1]]) + shift}
        assert decoder.marginals(one(scores))["x"][0, 0] == pytest.approx(4 / 7)


def test_a_span_does_not_count_what_is_unlisted():
    decoder = jw.Decoder(schema_of({"tag": {"labels": ["O", "B", "I"], "over": ["t"]}}, "bio(tag)"))
    result = decoder.decode(one({"tag": [tokens(B=0.6, Hmm=0.4), [1.0, 0, 0], [0.0, 0.4, 0.6]]}))
    assert result.labels["tag"] == [["B", "O", "B"]]
    assert [span.probability for span in result.spans("tag")[0]] == pytest.approx([0.6, 1])


def test_rules_across_rows():
    def decoded(rule, *cells):
        schema = schema_of({"x": {"labels": "per-cell"}}, {"across": "all", "then": rule})
        return jw.Decoder(schema).decode([{"scores": {"x": cell}} for cell in cells]).labels["x"].tolist()

    agree = "all(x[r] == x[0] for r in rows)"
    assert decoded(agree, {"a": 0.6, "b": 0.4}, {"b": 0.9, "c": 0.1}) == ["b", "b"]
    assert decoded(agree, {"a": 1.0}, {"c": 0.5}, {"a": 1.0}) == ["a", None, "a"]
    # A quota is not lifted from the other rows.
    for rows in (3, 300):
        found = decoded("sum(x[r] == 'a' for r in rows) <= 1", {}, *[{"a": 0.6, "b": 0.4}] * rows)
        assert (found[0], found.count("a"), found.count("b")) == (None, 1, rows - 1)


def test_a_fit_learns_from_gold_that_is_not_listed():
    rng = np.random.default_rng(0)
    records = [{"scores": {"x": {"a": 0.9}}, "gold": {"x": "a" if rng.random() < 0.6 else "z"}} for _ in range(400)]
    decoder = jw.Decoder(schema_of({"x": {"labels": "per-cell"}})).fit(records, metric="log_loss")
    assert decoder.marginals(records[:1])["x"][0][0] == pytest.approx(0.6, abs=0.05)
    figures = decoder.evaluate(records)
    share = np.mean([record["gold"]["x"] == "a" for record in records])
    assert figures["methods"]["learned"]["set_correctness"] == pytest.approx(share)
    assert figures["probabilities"]["alone"]["log_loss"] == pytest.approx(
        -share * np.log(0.9) - (1 - share) * np.log(0.1)
    )


def test_a_learner_refuses_other():
    with pytest.raises(jw.InputError, match="has `other`"):
        jw.LinearModel(schema_of({"x": {"labels": ["a", "b"], "other": 0.1}})).fit(np.ones((2, 2)), {"x": ["a", "b"]})


# The judge below has Python evaluate each comparison, and logic of three values join them.

RULES = [
    "x[0] == x[1]",
    "x[0] != y and (x[1] in ('1', '2') or y == '3')",
    "not (int(x[0]) + int(x[2]) > int(y))",
    "all(int(x[i]) >= int(y) for i in t)",
    "any(x[i] == '4' for i in t)",
    "not any(x[i] == y for i in t)",
    "sum(x[i] == '1' for i in t) >= 2",
    "sum(int(x[i]) for i in t) == 3 * int(y)",
    "(x[0] == '1') == (y == '2')",
    "(int(x[1]) if y == '1' else 2) > 1",
    "all_different([x[0], x[1], x[2], y])",
    "not all_different([x[0], x[1], y])",
    "matches([x[0], x[1], x[2]], '[12]+3?')",
    "int(x[0]) * int(x[1]) + int(x[2]) * int(y) == 8",
    "sum(int(x[i]) * int(y) for i in t) != 12",
]


def truth(node, names):
    """True, false, or None if it rests on a value that is not known."""
    if isinstance(node, ast.UnaryOp):
        inner = truth(node.operand, names)
        return inner if inner is None else not inner
    called = node.func.id if isinstance(node, ast.Call) else None
    if isinstance(node, ast.BoolOp):
        parts, deciding = [truth(part, names) for part in node.values], isinstance(node.op, ast.Or)
    elif called in ("all", "any"):
        parts, deciding = [truth(node.args[0].elt, names | {"i": i}) for i in range(3)], called == "any"
    else:
        text = ast.unparse(node)
        indices = range(3) if " for i in t" in text else [eval(at, names) for at in re.findall(r"x\[(\w)\]", text)]
        read = [names["x"][at] for at in indices] + [names["y"]] * bool(re.search(r"\by\b", text))
        if called == "all_different":
            known = [label for label in read if label is not None]
            return False if len(set(known)) < len(known) else None if None in read else True
        return None if None in read else bool(eval(text, names))
    return deciding if deciding in parts else None if None in parts else not deciding


def enumerated(rules, cells):
    """Each valid answer's objective, and the log of its mass."""
    options = []
    for cell in cells:
        total = sum(cell.values())
        mass = max(1 - total, total / 99)
        options.append([(label, p, p) for label, p in cell.items()] + [(None, min([mass, *cell.values()]), mass)])
    found = {}
    for choice in itertools.product(*options):
        labels, weights, masses = zip(*choice, strict=True)
        names = {"x": labels[:3], "y": labels[3], "t": range(3), "matches": lambda c, p: re.fullmatch(p, "".join(c))}
        cost = 0
        for rule in rules:
            if_, then = (truth(ast.parse(rule.get(key, "1"), mode="eval").body, names) for key in ("if", "then"))
            cost += rule.get("penalty", math.inf) if if_ is True and then is False else 0
        if cost < math.inf:
            found[labels] = np.log(weights).sum() - cost, np.log(masses).sum() - cost
    return found


@pytest.mark.parametrize("seed", range(40))
def test_every_operation_agrees_with_enumeration(seed):
    rng = random.Random(seed)
    rules = [
        {"then": RULES[(seed + 5 * at) % len(RULES)]}
        | ({"if": rng.choice(RULES[:10])} if rng.random() < 0.3 else {})
        | ({"penalty": 1.5} if rng.random() < 0.3 else {})
        for at in range(rng.randint(1, 2))
    ]
    cells = []
    for _ in range(4):
        labels = rng.sample("1234", rng.choice([0, 1, 2, 2, 3, 3]))
        shares = np.random.default_rng(rng.getrandbits(32)).dirichlet(np.ones(len(labels) + rng.randint(0, 1) or 1))
        cells.append(dict(zip(labels, shares.tolist(), strict=False)))
    schema = schema_of({"x": {"labels": "per-cell", "over": ["t"]}, "y": {"labels": "per-cell"}}, *rules)
    records, answers = one({"x": cells[:3], "y": cells[3]}), enumerated(rules, cells)
    log_total = np.logaddexp.reduce([log_mass for _, log_mass in answers.values()])
    best = sorted((objective for objective, _ in answers.values()), reverse=True)

    for engine in ("auto", "ilp"):
        ranked = jw.Decoder(schema, engine=engine).top_k(records, 3, probability=True)[0]
        assert ranked.objective == pytest.approx(best[:3], abs=1e-6)
        for x, y, probability in zip(ranked.labels["x"], ranked.labels["y"], ranked.probability, strict=True):
            assert probability == pytest.approx(math.exp(answers[*x, y][1] - log_total))
    marginals = jw.Decoder(schema).marginals(records)
    for at, (cell, found) in enumerate(zip(cells, [*marginals["x"][0], marginals["y"][0]], strict=True)):
        for place, label in enumerate(cell):
            masses = [
                math.exp(log_mass - log_total) for answer, (_, log_mass) in answers.items() if answer[at] == label
            ]
            assert found[place] == pytest.approx(sum(masses), abs=1e-9)


def test_a_listed_label_wins_a_tie(engine):
    schema = schema_of({"x": {"labels": "per-cell", "over": ["t"]}}, "sum(int(x[i]) for i in t) == 6")
    result = jw.Decoder(schema, engine=engine).decode(one({"x": [{"1": 0.5, "2": 0.1}, {"4": 0.5, "9": 0.001}]}))
    assert result.labels["x"] == [["2", "4"]]


def money_fields(reply):
    """The tokens of each money field of an invoice, up to the one that ends it."""
    content = reply["choices"][0]["logprobs"]["content"]
    starts = list(itertools.accumulate((len(token["token"]) for token in content), initial=0))
    fields = {name: [] for name in ("qty", "price", "amount", "fee", "total")}
    for match in re.finditer(r'"(qty|price|amount|fee|total)":([^,}]+)', "".join(token["token"] for token in content)):
        fields[match[1]].append(
            [token for token, at in zip(content, starts, strict=False) if match.start(2) <= at <= match.end(2)]
        )
    return fields


def test_real_replies_are_precise_at_their_threshold(shared):
    decisions = {name: {"labels": "per-cell", "over": ["item"]} for name in ("qty", "price", "amount")}
    decisions |= {name: {"labels": "per-cell"} for name in ("fee", "total")}
    rules = [
        {"for": "i in item", "then": "float(qty[i]) * float(price[i]) == float(amount[i])"},
        "sum(float(amount[i]) for i in item) + (float(fee) if fee != 'null' else 0) == float(total)",
    ]
    lines = gzip.decompress((shared / "data/invoices/invoices.jsonl.gz").read_bytes()).splitlines()
    invoices = list(map(json.loads, lines))
    records = []
    for invoice in invoices:
        fields = money_fields(invoice["large"])
        records.append({"scores": fields | {name: next(iter(fields[name]), None) for name in ("fee", "total")}})
    labels = jw.Decoder(schema_of(decisions, *rules)).decide(records, 0.9).labels

    judged = []
    for row, gold in enumerate(invoice["gold"] for invoice in invoices):
        judged += [(labels[name][row], gold[name]) for name in ("fee", "total")]
        for name in ("qty", "price", "amount"):
            wanted = [item[name] for item in gold["items"]]
            judged += itertools.zip_longest(labels[name][row], wanted, fillvalue=None) if labels[name][row] else []
    right = [
        label == "null" if truth is None else label != "null" and Fraction(Decimal(str(truth))) == Fraction(label)
        for label, truth in judged
        if label is not None
    ]
    assert len(right) >= 154
    assert np.mean(right) >= 0.85


def test_something_else_does_not_multiply_the_totals_of_a_long_sum():
    rng = random.Random(0)
    amounts = [rng.randrange(10**7) for _ in range(60)]
    cells = [{str(amount): 0.9} for amount in amounts]
    cells[7] = {"5": 0.6, str(amounts[7]): 0.39}
    decisions = {"x": {"labels": "per-cell", "over": ["t"]}, "total": {"labels": "per-cell"}}
    decoder = jw.Decoder(schema_of(decisions, "sum(int(x[i]) for i in t) == int(total)"), engine="compiled")
    records = one({"x": cells, "total": {str(sum(amounts)): 0.99}})
    assert decoder.decode(records).labels["x"] == [list(map(str, amounts))]
    all_listed = 0.9**59 * 0.99
    assert decoder.marginals(records)["x"][0][7][1] == pytest.approx(0.39 / (1 - 0.6 * all_listed))
