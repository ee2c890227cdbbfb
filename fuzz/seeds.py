"""Valid inputs for each target, to mutate, and words to put in them."""

import json

from targets import KEYS, RECORD

_RULES = [
    'tag[i - 1] in ("B", "I") and not m["p"]\ntag[i] == "I" or x != own\ni in t\ni % 2 == 0\n1.5',
    "x != r.x\n\nr in rows\nr.w != given.name\nfloat(r.w) * 2",
    '1 <= sum(2 * (tag[i] == "B") for i in range(len(t)) if i in given.list) - sum(m) < given.n',
    "all(any([m[k], x == 'a']) for k in labels(m)) or (x, own) not in [('a', 'z')]",
    "bio(tag) and all_different(tag[i] for i in t) and x in rows.x",
    "(own == `x`) == (own == ('z' if abs(-given.n) > max(1, min(2, 3)) else str(int('7') // 2)))",
    "in_every_window((tag[i] == 'O' for i in t), size=2, at_least=1)",
    "spanning_tree(tag[i] == tag[j] for i in t for j in t)",
]
_YAML = """version: 1
hierarchy: {levels: [top, leaf], tree: {a: [b, c], d: ~}, stop: anywhere, none: "-"}
axes: {s: t + 1, u: 2}
tables:
  rows: [{x: a, w: 1}]
decisions:
  tag: &tag {labels: [O, B, I], over: [t], input: logits}
  state: {<<: *tag, over: [s, u]}
  m: {labels: {column: rows.x}, kind: multi-label}
rules:
  - bio(tag)
  - {name: n, for: i in t, if: "tag[i] == 'B'", then: sum(m) <= 1, penalty: 2, per: unit, missing: fail}
factors:
  step: {between: "tag[i], tag[i + 1]", for: i in t}
"""
_EDGES = {"version": 1, "hierarchy": {"edges": {"parent": ["", "a"], "child": ["a", "b"], "level": [1, 2]}}}
_WEIGHTS = {
    "version": 1,
    "fit": {"kept": True},
    "decisions": {
        name: {
            "kind": spec.get("kind", "one-of"),
            "input": "probabilities",
            "labels": "per-example" if name == "own" else "declared",
            "scale": 1.5,
            "bias": dict.fromkeys(["a"] if name == "own" else spec["labels"], -0.25),
        }
        for name, spec in KEYS["decisions"].items()
    },
    "penalty_scales": {"soft": 2},
}
_RANKED = {"x": [{"token": "a", "logprob": -1}], "own": [["a", 0.5]], "m": {"label": "p", "score": 1}}
_FULL = RECORD | {
    "scores": RECORD["scores"] | _RANKED,
    "labels": {"own": ["a", "b"]},
    "pins": {"x": "a"},
    "gold": {"m": [1, 0]},
}

SEEDS = {
    "rule": [text.encode() for text in _RULES],
    "schema": [_YAML.encode(), json.dumps(KEYS).encode(), json.dumps(_EDGES).encode()],
    "weights": [json.dumps(_WEIGHTS).encode()],
    "record": [json.dumps(each).encode() for each in (RECORD, _FULL)],
}
WORDS = [
    *("null", "true", "[]", "{}", '""', "[[1]]", "-1", "0", "1e999", "NaN", "9" * 30, "\\ud800", "~", "*tag", "²"),
    *(" for ", " in ", " if ", " else ", " not ", "lambda: ", "**", "[0]", "(", ")", ",", ".", ":", "None", "given"),
    *(
        "range(",
        "sum(",
        "len(",
        "labels(",
        "float(",
        "int(",
        "bioes(",
        "dependency_tree(",
        "spanning_tree(",
        "per-example",
    ),
]
