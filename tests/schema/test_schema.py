import json
import pickle

import pandas as pd
import pytest
from helpers import TREE, TREE_YAML, decode_one, schema_of, tree_schema, write

import jointwise as jw


def load(folder, text, **files):
    return jw.Schema.load(write(folder, schema_yaml=text, **files) / "schema.yaml")


def labels(schema):
    return {name: schema.labels(name) for name in schema.decisions}


def test_labels_are_text_as_typed(tmp_path):
    schema = load(tmp_path, "version: 1\ndecisions:\n  x: {labels: [None, no, 007, 1.10, null, on, 12:30]}\n")
    assert schema.labels("x") == ["None", "no", "007", "1.10", "null", "on", "12:30"]


def test_yaml_json_and_python_agree(tmp_path):
    keys = {
        "version": 1,
        "hierarchy": {"levels": ["top", "leaf"], "tree": TREE | {"🪨": None}},
        "rules": ['leaf != "oak"'],
    }
    write(tmp_path, schema_json=json.dumps(keys, indent="\t"))
    saved_on_windows = "\ufeff" + (TREE_YAML.replace("]}", "], 🪨: }") + 'rules:\n- then: leaf != "oak"\n').replace(
        "\n", "\r\n"
    )
    for schema in (
        jw.Schema.load(tmp_path / "schema.json"),
        load(tmp_path, saved_on_windows),
        jw.Schema.from_dict(keys),
        pickle.loads(pickle.dumps(tree_schema(TREE | {"🪨": None}, [jw.Rule(then='leaf != "oak"')]))),
    ):
        assert labels(schema) == {"top": ["animal", "plant", "🪨"], "leaf": ["cat", "dog", "oak", "None"]}
        assert decode_one(schema, {"top": [0.3, 0.7, 0], "leaf": [0.1, 0.2, 0.7, 0]}) == ["animal", "dog"]


@pytest.mark.parametrize(
    "edges",
    [
        "level,parent,child\n1,,b\n1,,a\n2,a,x\n2,b,x\n2,a,y\n3,y,007\n",
        "parent,child\n,b\n,a\na,x\nb,x\na,y\ny,007\n",
        "parent,child\ny,007\nb,x\na,x\na,y\n",
        "\ufeffParent; Child\r\n;b\r\n;a\r\n\r\na;x\r\nb; x\r\na;y\r\ny;007\r\n;\r\n",
    ],
)
def test_edges_in_order_of_first_appearance(tmp_path, edges):
    schema = load(tmp_path, "version: 1\nhierarchy: {edges: edges.csv, none: stop}", edges_csv=edges)
    assert labels(schema) == {"level1": ["b", "a"], "level2": ["x", "y"], "level3": ["007", "stop"]}


def test_tables_from_python():
    rows = [{"parent": None, "child": "a"}, {"parent": "a", "child": 7}]
    for edges in (rows, pd.DataFrame(rows), {"parent": ["", "a"], "child": ["a", 7]}):
        assert labels(jw.Schema(hierarchy=jw.Hierarchy(edges=edges))) == {"level1": ["a"], "level2": ["7"]}


def test_a_none_column_that_no_path_needs_is_never_chosen(engine):
    scores = {"top": {"animal": 0.2, "plant": 0.1, "None": 0.7}}
    assert decode_one(tree_schema(), scores | {"leaf": [0.1, 0.5, 0.4]}, engine=engine) == ["animal", "dog"]
    assert decode_one(
        jw.Schema(hierarchy=jw.Hierarchy(tree=dict.fromkeys(TREE), levels=["top"])), scores, engine=engine
    ) == ["animal"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found 0"),
        ("decisions: {x: {labels: [a]}}", "needs `version: 1`"),
        ("version: 2", "line 1: this release reads schema version 1, not 2"),
        ("version: 1", "needs `decisions` or a `hierarchy`"),
        ("version: 1\ndecisons: {}", "line 2: unknown key 'decisons'; did you mean 'decisions'"),
        ("version: 1\ndecisions:\n  x:\n    labels: [a]\n    kin: one-of", "line 5: decision 'x': unknown key 'kin'"),
        ("version: 1\ndecisions:\n  x: {labels: [a], input: logit}", "line 3.*did you mean 'logits'"),
        ("version: 1\ndecisions:\n  x: {labels: [a, a]}", "has 'a' twice"),
        ("version: 1\ndecisions:\n  x: {labels: []}", "no labels"),
        ("version: 1\ndecisions:\n  x:\n    labels: a, b", "list in brackets"),
        ("version: 1\ndecisions:\n  x: [a, b]", "must be a mapping"),
        ("version: 1\ndecisions:\n  id: {labels: [a]}", "reserved"),
        ("version: 1\ndecisions:\n  x: {labels: [a]}\n  x: {labels: [b]}", "line 4: the key 'x' is there twice"),
        ("version: 1\ndecisions:\n  x: &one {labels: [a]}\n  y: *two", "line 4: no finished value is called &two"),
        ("version: 1\ndecisions:\n  x: {labels: {column: t.c}}", "unknown table 't'"),
        (
            "version: 1\ndecisions:\n  x: {labels: [a], over: [step]}\naxes: {state: stp + 1}",
            "line 4.*did you mean 'step'",
        ),
        ("version: 1\ndecisions:\n  x: {labels: [a], over: [a]}\naxes: {a: b, b: a}", "tied to itself"),
        ("version: 1\ntables: {t: nowhere.csv}", "line 2: table 't'.*no such file"),
        (TREE_YAML + "decisions: {top: {labels: [a]}}", "'top' names both"),
        (TREE_YAML.replace("top, leaf", "top"), "names 1 decisions, but the labels are 2 levels deep"),
        (TREE_YAML.replace("oak", "None"), "rename that label with `none:`"),
        (TREE_YAML + "rules:\n- if: top == 'plant'", "line 6: rule 1: the key 'then' is missing"),
        (TREE_YAML + "rules:\n- then: !x or y", "line 6: YAML takes '!x' for a tag"),
        (TREE_YAML + "rules:\n- then: 'oak' == leaf", "line 6.*needs quotes around it"),
        (TREE_YAML + "rules:\n- name: n\n  if: top == 'plant'\n  then: laef == 'oak'", "line 8: rule 'n'.*mean 'leaf'"),
        (TREE_YAML + "rules:\n- then: top == 'plant'\n  if:", "line 7: rule 1: `if` is empty"),
        (TREE_YAML.replace("  tree", "\ttree"), "line 4.*not tabs"),
        ("[" * 500, "nested more than"),
        ("version: 1 # é".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_malformed_schema_says_where(tmp_path, text, message):
    with pytest.raises(jw.SchemaError, match="schema.yaml.*" + message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("parent,child\n,animal\nanimel,cat\n", "unknown parent 'animel'; did you mean 'animal'"),
        ("level,parent,child\n1,,animal\n2,animel,cat\n", "did you mean 'animal'"),
        ("parent,child\n,a\na,b\nb,a\n", "cycle"),
        ("parent,child\n,a\nb,c\nc,b\n", "cycle"),
        ("level,parent,child\n2,,a\n", "row 1 of `edges`"),
        ("parent,child\n,a\na,b\na,c,d\n", "row 3: 3 fields"),
        ("from,to\n,a\n", "no 'parent' column"),
    ],
)
def test_malformed_edges(tmp_path, edges, message):
    with pytest.raises(jw.SchemaError, match=message):
        load(tmp_path, "version: 1\nhierarchy: {edges: edges.csv}", edges_csv=edges)


def test_axes_are_fixed_or_tied():
    decisions = {"x": {"labels": ["a"], "over": ["step"]}, "y": {"labels": ["a"], "over": ["state"]}}
    assert decode_one(schema_of(decisions, axes={"state": "step + 1"}), {"x": [], "y": [[1]]}) == [[], ["a"]]
    with pytest.raises(jw.InputError, match="y has 1 along the axis 'state', but x makes it 2"):
        decode_one(schema_of(decisions, axes={"state": "step + 1"}), {"x": [[1]], "y": [[1]]})
    with pytest.raises(jw.InputError, match="x has 1 along the axis 'step', but the schema makes it 3"):
        decode_one(schema_of(decisions, axes={"step": 3}), {"x": [[1]], "y": [[1]]})
