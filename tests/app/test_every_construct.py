"""Each construct in each operation: the command on files says what Python does on records."""

import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle

import jointwise as jw

pytestmark = pytest.mark.filterwarnings("ignore::jointwise.JointwiseWarning")
DIGITS, X, PAIRS = ["0", "1", "8"], "(x[i] for i in t)", "y[i, j] == 'yes' for i in t for j in range(i)"
ROW, GRID = {"x": {"labels": DIGITS, "over": ["t"]}}, {"y": {"labels": ["no", "yes"], "over": ["t", "t"]}}
MOVES = [{"state": "p", "label": d, "next": "pq"[d == "1"]} for d in DIGITS] + [
    {"state": "q", "label": "8", "next": "p"}
]
CONSTRUCTS = {
    "runs": (ROW, f"runs({X}, '1', at_least=2)", {}),
    "matches": (ROW, f"matches({X}, '1[08]*|0+')", {}),
    "automaton": (ROW, f"automaton({X}, moves, start='p', accept=['p'])", {"tables": {"moves": MOVES}}),
    "luhn": (ROW, f"luhn({X})", {}),
    "numbers": (ROW, "sum((i + 1) * int(x[i]) for i in t) % 3 == 0", {}),
    "no_overlap": (ROW, "no_overlap((x[i] != '0', i, i + 2) for i in t)", {}),
    "total_order": (GRID, f"total_order({PAIRS})", {}),
    "equivalence": (GRID, f"equivalence({PAIRS})", {}),
    "per-cell": ({"x": {"labels": "per-cell", "over": ["t"], "other": "none"}}, "sum(int(x[i]) for i in t) <= 8", {}),
    "no model": (
        ROW | {"total": {"labels": ["1", "8", "9"], "input": "none"}},
        "sum(int(x[i]) for i in t) == int(total)",
        {},
    ),
    "skip": (ROW, f"matches({X}, '1[08]*|0+')", {}),
    "probabilities": (
        ROW,
        "x[0] != '8'",
        {"factors": {"move": {"for": "i in t", "between": "x[i], x[i + 1]", "input": "probabilities"}}},
    ),
}


def records_of(schema, rng):
    def cell(spec):
        labels = DIGITS if spec["labels"] == "per-cell" else spec["labels"]
        scores = list(zip(labels, rng.dirichlet([1] * len(labels)).tolist(), strict=True))
        return dict(scores[: rng.integers(1, 4)][::-1] if spec["labels"] == "per-cell" else scores)

    for number in range(12):
        (name, spec), size = next(iter(schema["decisions"].items())), 2 + (number % 4 > 0)
        if len(spec["over"]) == 1:
            scores = {name: [cell(spec) for _ in range(size)]}
        else:
            scores = {
                name: [[cell(spec) if j < i or i == j == size - 1 else None for j in range(size)] for i in range(size)]
            }
        scores |= {name: [[0.5, 0.5, 0], [0.1, 0.8, 0.1], [0, 0.3, 0.7]] for name in schema.get("factors", ())}
        yield {"id": f"e{number}", "scores": scores}


def cells(name, nested, index=()):
    if not isinstance(nested, list):
        return [(f"{name}[{','.join(map(str, index))}]" if index else name, nested)] * (nested is not None)
    return [each for at, inner in enumerate(nested) for each in cells(name, inner, (*index, at))]


def close(ours, theirs):
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(close(own, theirs[key]) for key, own in ours.items())
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(close, ours, theirs))
    if isinstance(ours, float):
        return not math.isfinite(ours) if theirs is None else ours == pytest.approx(theirs, abs=1e-5)
    return ours == theirs


@pytest.mark.parametrize(
    ("construct", "form"),
    [(name, "lines") for name in CONSTRUCTS]
    + [(name, "long") for name in ("total_order", "per-cell", "no model", "probabilities")],
)
def test_every_operation(construct, form, cli, tmp_path):
    (decisions, rule, keys), rng = CONSTRUCTS[construct], np.random.default_rng(0)
    schema = {"version": 1, "decisions": decisions, "rules": [{"then": rule}], **keys}
    records, decoder = list(records_of(schema, rng)), jw.Decoder(jw.Schema.from_dict(schema))
    oracles = [Oracle(schema, record) for record in records]
    for at, record in enumerate(records if construct == "skip" else ()):
        record["scores"]["x"].insert(at % 3, [1, 0, 0])
        record["skip"] = {"t": [place == at % 3 for place in range(len(record["scores"]["x"]))]}
    ranked = decoder.top_k(records, 3, probability=True)
    for record, own, oracle in zip(records, ranked, oracles, strict=True):
        scores = sorted(map(oracle.score, oracle.answers()), reverse=True)
        assert own.objective.tolist() == pytest.approx([score for score in scores[:3] if score > -math.inf])
        row = rng.choice(len(own), p=own.probability / own.probability.sum())
        record["gold"] = {name: labels[row] for name, labels in own.labels.items()}

    (tmp_path / "schema.json").write_text(json.dumps(schema))
    if form == "lines":
        (tmp_path / "scores.jsonl").write_text("\n".join(map(json.dumps, records)))
        files = [tmp_path / "scores.jsonl"]
    else:
        name = next(iter(decisions))
        rows = [
            (r["id"], at, *each) for r in records for at, own in cells(name, r["scores"][name]) for each in own.items()
        ]
        pd.DataFrame(rows, columns=["id", "decision", "label", "score"]).to_csv(tmp_path / "long.csv", index=False)
        gold = [dict(itertools.chain([("id", r["id"])], *itertools.starmap(cells, r["gold"].items()))) for r in records]
        pd.DataFrame(gold).to_csv(tmp_path / "gold.csv", index=False)
        files = [tmp_path / "long.csv", tmp_path / "gold.csv"]
        for name in keys.get("factors", ()):
            pd.DataFrame(records[0]["scores"][name], DIGITS, DIGITS).to_csv(tmp_path / f"{name}.csv", index_label="id")
            files.append(tmp_path / f"{name}.csv")

    def run(command, *options):
        status, output, errors = cli(command, tmp_path / "schema.json", *files, *options)
        assert status == 0, errors
        return json.loads(output) if "--json" in options else output

    def decoded(*options):
        run("decode", "-o", tmp_path / "out.jsonl", *options)
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    def rows_of(result):
        return [dict(zip(result.labels, row, strict=True)) for row in zip(*result.labels.values(), strict=True)]

    assert [line["decisions"] for line in decoded()] == rows_of(decoder.decode(records))
    assert [line["decisions"] for line in decoded("--top-k", 3)] == [row for own in ranked for row in rows_of(own)]
    changed = next(at for at, record in enumerate(records) if decoder.explain(records, example=at).changes)
    assert close(decoder.explain(records, example=changed).to_dict(), run("explain", "--id", f"e{changed}", "--json"))
    found = decoder.check(records)
    assert close(found, run("check", "--json"))
    assert found["rules"][0]["broken_by_gold"] == 0 < found["rules"][0]["broken_by_models"]
    assert close(decoder.check(), json.loads(cli("check", tmp_path / "schema.json", "--json")[1]))
    methods = decoder.evaluate(records)["methods"]
    assert close(methods["log"], run("evaluate", "--json")["methods"]["log"])
    assert methods["baseline"]["consistent"] < methods["log"]["consistent"] == 1
    run("fit", "-o", tmp_path / "weights.json")
    learned = decoded("--weights", tmp_path / "weights.json")
    assert close([line["objective"] for line in learned], decoder.fit(records).decode(records).objective.tolist())
