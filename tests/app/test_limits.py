"""Input past a stated limit is refused, by a process whose memory and processor time are capped."""

import gzip
import json
import subprocess
import sys

import pytest
from helpers import TREE_YAML, write

# The caps are far above what a refusal needs, and far below what carrying on would.
CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
from jointwise.app.cli.app import main
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as stop:
        print(stop.code)
"""
ONE = "version: 1\ndecisions: {x: {labels: [a, b], over: [t]}}\n"
LINE = json.dumps({"id": 1, "scores": {"x": [[1, 0]] * 300}})


def endless(start):
    """Ten gigabytes on one line, as gzip members of ten megabytes."""
    return gzip.compress(start.encode()) + gzip.compress(b"1" * 10_000_000) * 1000


def doubling(first, wrap):
    return f"k0: &k0 {first}\n" + "".join(
        f"k{at + 1}: &k{at + 1} {wrap.replace('@', f'*k{at}')}\n" for at in range(200)
    )


def growing(first, operator):
    loops = ", ".join(f"a{at + 1} in [a{at} {operator} a{at}]" for at in range(40))
    return ONE + f"""rules: [{{for: 'a0 in [{first}], {loops}', then: 'x[0] == x[1]'}}]"""


CASES = {
    "a long schema": ({"s.yaml": ONE + "#" * 10_000_000}, "longer than 10,000,000 characters"),
    "a deep schema": ({"s.yaml": "[" * 200 + "]" * 200}, "nested more than 100 deep"),
    "a very deep schema": ({"s.yaml": "[" * 1_000_000}, "nest"),
    "aliases that multiply": ({"s.yaml": doubling("[a]", "[@, @, @]")}, "with its aliases written out"),
    "merges that multiply": ({"s.yaml": doubling("{a: b}", "{<<: [@, @]}")}, "with its aliases written out"),
    "aliases that deepen": ({"s.yaml": doubling("[a]", "[@]")}, "nested more than 100 deep"),
    "an alias in itself": ({"s.yaml": "a: &a [*a]"}, "no finished value"),
    "a long rule": ({"s.yaml": ONE + f"rules: ['{'x[0] == x[1] or ' * 20_000}']"}, "longer than 200,000"),
    "a deep rule": ({"s.yaml": ONE + f"rules: ['{'not ' * 5000}x[0] == x[1]']"}, "nested"),
    "a vast loop": (
        {"s.yaml": ONE + "rules: [{for: i in range(10000000000), then: 'x[0] == x[1]'}]"},
        "too large to ground",
    ),
    "a vast grounding": (
        {"s.yaml": ONE + "rules: [{for: 'i in t, j in t, k in t, l in t', then: '(x[i], x[j]) != (x[k], x[l])'}]"},
        "too large to ground",
    ),
    "a vast axis": ({"s.yaml": ONE + "axes: {t: 99999999999}"}, "too large for a size"),
    "a vast text": (
        {"s.yaml": ONE + """rules: [{where: '"a" * 9999999999 == "b"', then: 'x[0] == x[1]'}]"""},
        "expected a number",
    ),
    "a text that doubles": ({"s.yaml": growing('"ab"', "+")}, "a text of more than 1,000,000"),
    "a number that is squared": ({"s.yaml": growing(3, "*")}, "a number of more than 4,096 bits"),
    "a long table of empty cells": (
        {"in.csv": "id,decision,label,score\n" + "".join(f"{row},x[1900000],a,1\n" for row in range(300))},
        "in.csv, from row 1: the indices of x make 1,900,001 cells",
    ),
    "a long table for rules": (
        {"s.yaml": ONE + "tables: {r: r.csv.gz}", "r.csv.gz": gzip.compress(b"a,b\n" * 5_000_001)},
        "more than 10,000,000 cells",
    ),
    "a long line of JSON": ({"in.jsonl.gz": endless('{"id": "')}, "longer than 50,000,000"),
    "a deep line of JSON": ({"in.jsonl": "[" * 1_000_000}, "nested too deeply"),
    "a long line of CSV": ({"s.yaml": TREE_YAML, "in.csv.gz": endless("id,")}, "longer than 2,000,000"),
    "a wide table": ({"s.yaml": TREE_YAML, "in.csv": "id" + ",a" * 100_000}, "more than 20,000 columns"),
    "a vast index in a long table": (
        {"in.csv": "id,decision,label,score\n1,x[9999999],a,1"},
        "more than 2,000,000 cells",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_is_refused_under_the_caps(tmp_path):
    runs = []
    for name, (files, _) in CASES.items():
        folder = write(tmp_path / name)
        files = {"s.yaml": ONE} | files | ({} if any(file.startswith("in.") for file in files) else {"in.jsonl": LINE})
        for file, content in files.items():
            (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        runs.append(["decode", str(folder / "s.yaml"), str(*folder.glob("in.*"))])
    run = subprocess.run([sys.executable, "-c", CAPPED, json.dumps(runs)], capture_output=True, text=True)
    assert run.stdout.split() == ["2"] * len(CASES), run.stderr
    for (name, (_, message)), error in zip(CASES.items(), run.stderr.splitlines(), strict=True):
        assert message in error, name
