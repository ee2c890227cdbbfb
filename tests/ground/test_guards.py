"""A guard protects what it guards."""

import pytest
from helpers import schema_of

import jointwise as jw

SCORES = {"net": {"10": 0.6, "12": 0.4}, "tax": {"null": 0.3, "2": 0.7}, "total": {"10": 0.1, "12": 0.9}}
SPELLINGS = [
    [{"if": "tax != 'null'", "then": "float(net) + float(tax) == float(total)"}, "tax != 'null' or net == total"],
    ["tax == 'null' or float(net) + float(tax) == float(total)", "tax != 'null' or net == total"],
    ["(tax != 'null' and float(net) + float(tax) == float(total)) or (tax == 'null' and net == total)"],
    ["float(net) + (float(tax) if tax != 'null' else 0) == float(total)"],
    ["float(net) + (0 if tax in ('null',) else float(tax)) == float(total)"],
    ["float(net) + float(tax if tax != 'null' else '0') == float(total)"],
    ["net == total if tax == 'null' else float(net) + float(tax) == float(total)"],
    ["float(net) + sum(float(tax) for i in range(1) if tax != 'null') == float(total)"],
]


def decisions(labels):
    own = {name: list(cell) if labels == "declared" else labels for name, cell in SCORES.items()}
    return {name: {"labels": each, "other": "none"} for name, each in own.items()}


@pytest.mark.parametrize("labels", ["declared", "per-example", "per-cell"])
@pytest.mark.parametrize("rules", SPELLINGS)
def test_every_spelling_of_an_optional_number(labels, rules, engine):
    ranked = jw.Decoder(schema_of(decisions(labels), *rules), engine=engine).top_k([{"scores": SCORES}], 9)[0]
    answers = list(zip(*ranked.labels.values(), strict=True))
    assert answers == [("10", "2", "12"), ("12", "null", "12"), ("10", "null", "10")]


@pytest.mark.parametrize(
    "rule",
    [
        "float(tax) > 0",
        "float(tax) > 0 or tax == 'null'",
        "tax != 'null' or float(tax) > 0",
        {"if": "net == '10'", "then": "float(tax) > 0"},
        {"if": "tax != 'null' or net == '10'", "then": "float(tax) > 0"},
        "(float(tax) if tax == 'null' else 0) > 0",
    ],
)
def test_what_is_not_guarded_is_still_refused(rule):
    with pytest.raises(jw.SchemaError, match="'null' is not a number"):
        schema_of(decisions("declared"), rule)
    with pytest.raises(jw.InputError, match="'null' is not a number"):
        jw.Decoder(schema_of(decisions("per-cell"), rule)).decode([{"scores": SCORES}])


def test_a_guard_may_read_several_cells():
    digits = {name: {"labels": ["1", "2", "3"]} for name in "ab"}
    schema = schema_of(digits, {"if": "a != b", "then": "2 / (int(a) - int(b)) == 1"})
    assert jw.Decoder(schema).check()["valid_answers"] == 4


def test_a_guard_protects_a_lookup_in_sequences_of_any_length():
    rule = "sum(int(price[x[i]]) for i in t if x[i] != 'none') <= 3"
    tables = {"price": [{"x": "tea", "cost": "2"}]}
    decoder = jw.Decoder(schema_of({"x": {"labels": ["none", "tea"], "over": ["t"]}}, rule, tables=tables))
    result = decoder.decode({"x": [[[0.4, 0.6], [0.1, 0.9]]] * 2}, lengths={"t": [2, 1]})
    assert result.labels["x"].tolist() == [["none", "tea"], ["tea", None]]


DATES = {"start": {"None": 0.99, "2024-01-05": 0.01}, "end": {"2024-03-01": 1.0}}


@pytest.mark.parametrize("rule", ["str(start) <= str(end)", "max(str(start), '2024-01-01') == str(end)"])
@pytest.mark.parametrize("labels", ["per-example", "per-cell"])
def test_other_text_has_no_place_among_dates(labels, rule):
    decoder = jw.Decoder(schema_of({name: {"labels": labels} for name in DATES}, rule))
    with pytest.raises(jw.InputError, match="'None' is put in order among dates"):
        decoder.decode([{"scores": DATES}])


def test_a_guard_takes_it_out_of_the_order():
    rule = {"if": "start != None", "then": "str(start) <= str(end)"}
    decoder = jw.Decoder(schema_of({name: {"labels": "per-cell"} for name in DATES}, rule))
    assert decoder.decode([{"scores": DATES}]).labels["start"].tolist() == ["None"]
