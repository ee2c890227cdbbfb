"""Hierarchies in the forms in which they are published."""

import json
import pickle

import pytest
from helpers import decode_one, write

import jointwise as jw

OBO = """format-version: 1.2

[Term]
id: 1
name: animal

[Term]
id: 2
name: cat ! a comment
alt_id: 22
is_a: 1 {source="x"} ! animal

[Term]
id: 9
name: dodo
is_a: 1
is_obsolete: true

[Term]
id: 3
name: plant

[Term]
id: 4
name: oak
relationship: part_of 3 ! plant
relationship: feeds 2

[Typedef]
id: part_of
"""
NODES = [
    {"id": 1, "name": "animal", "child_ids": [2]},
    {"id": 2, "name": "cat", "child_ids": []},
    {"id": 3, "name": "plant", "children": [{"id": 4, "name": "oak"}]},
]
WITH_IDS = {
    "google_txt": "# version\n1 - animal\n2 - animal > cat\n3 - plant\n4 - plant > oak\n",
    "shopify_txt": "\ufeff1   : animal\r\n2   : animal > cat\r\n\r\n3   : plant\r\n4   : plant > oak",
    "t_obo": OBO,
    "t_json": json.dumps(NODES),
    "parents_csv": "Category ID,Parent ID,Name\n1,0,animal\n2,1,cat\n3,3,plant\n4,3,oak\n",
    "tiers_tsv": "Title\nid\tTier 1\tTier 2\n1\tanimal\t\n2\tanimal\tcat\n3\tplant\t\n4\tplant\toak\n",
    "paths_csv": "code,path\n1,animal\n2,animal>cat\n3,plant\n4,plant>oak\n",
}


def load(folder, file, text, **keys):
    write(folder, **{file: text})
    return jw.Schema.from_dict({"hierarchy": {"file": ".".join(file.rsplit("_", 1)), **keys}}, folder=folder)


def labels(schema):
    return [schema.labels(name) for name in schema.decisions]


@pytest.mark.parametrize("file", WITH_IDS)
def test_each_form_gives_ids_or_names_and_reads_both(tmp_path, file):
    by_id, by_name = (load(tmp_path, file, WITH_IDS[file], **keys) for keys in ({}, {"output": "name"}))
    next(tmp_path.iterdir()).unlink()
    assert labels(by_id) == [["1", "3"], ["2", "4"]]
    assert labels(pickle.loads(pickle.dumps(by_name))) == [["animal", "plant"], ["cat", "oak"]]
    scores = {"level1": {"Animal": 0.6, "3": 0.4}, "level2": {"animal>cat": 0.2, "plant > oak": 0.8}}
    assert (decode_one(by_id, scores), decode_one(by_name, scores)) == (["3", "4"], ["plant", "oak"])


def test_paths_need_no_ids_and_no_lines_for_parents(tmp_path):
    wanted = [["T - shirts", "plant"], ["cat", "oak"]]
    assert labels(load(tmp_path, "t_txt", "T - shirts / cat\nplant / oak\n", separator="/")) == wanted
    assert labels(jw.Schema(hierarchy=jw.Hierarchy(paths=["T - shirts > cat", ["plant", "oak"]]))) == wanted
    assert labels(load(tmp_path, "t_csv", "a,b\nT - shirts,cat\nplant,oak\n", columns={"levels": ["a", "b"]})) == wanted


def test_a_former_id_names_its_term(tmp_path):
    schema = load(tmp_path, "t_obo", OBO, kind="multi-label")
    assert decode_one(schema, {"label": {"22": 0.9}}) == [{"2": True, "1": True}]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("t_csv", "id,parent,name\n1,,a\n2,3,b\n3,2,c\n", r"is a cycle \(rows 2, 3\); remove"),
        ("t_csv", "id,parent,name\n1,,a\n2,7,b\n", "row 2: unknown parent '7'.* a row of its own"),
        ("t_csv", "id,parent,name\n1,,a\n1,,b\n", "rows 1 and 2 call the id '1' both"),
        ("t_csv", "a,b\nx,y\n", "say what its columns 'a', 'b' are"),
        ("t_csv", "l1,l2\nx,y\n,z\n", "row 2 leaves a level empty"),
        ("t_txt", "1 - a\n1 - b\n2 - c\n", "rows 1 and 2 give two paths the id '1'"),
        ("t_txt", "a\na > > b\n", r"\(row 2\) has an empty name"),
        ("t_txt", "# nothing", "no labels"),
        ("t_json", '[{"id": "a", "child_ids": ["b"]}]', "row 1: unknown child 'b'"),
        ("t_json", "[1]", "node 1 is not an object"),
        ("t_obo", "[Term]\nid: a\n\n[Term]\nid: b\nis_a: c\n", "row 4: unknown parent 'c'"),
    ],
)
def test_a_faulty_file_gets_its_rows_and_a_remedy(tmp_path, file, text, message):
    with pytest.raises(jw.SchemaError, match=message):
        load(tmp_path, file, text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"paths": ["a"]}, "give one of"),
        ({"scored": ["level3"]}, "unknown level 'level3'"),
        ({"scored": "leaves", "kind": "multi-label"}, "drop `levels` and `scored`"),
        ({"scored": "siblings", "stop": "anywhere"}, "a probability of its own for stopping"),
        ({"name": "x"}, "`name` goes with"),
        ({"output": "id"}, "it has no ids"),
    ],
)
def test_keys_that_do_not_go_together(keys, message):
    with pytest.raises(jw.SchemaError, match=message):
        jw.Schema(hierarchy=jw.Hierarchy(tree={"a": ["b"]}, **keys))


@pytest.mark.parametrize(
    ("file", "nodes", "edges"),
    [
        ("google_products_2013.txt", 5795, 5774),
        ("audioset.json", 632, 670),
        ("idpo.obo", 20, 19),
        ("gene_ontology_2021_edges.csv.gz", 43789, 77825),
    ],
)
def test_published_files_load_unchanged(shared, file, nodes, edges):
    path = shared / "data" / "taxonomies" / file
    taxonomy = jw.Schema(hierarchy=jw.Hierarchy(file=path))._model.hierarchy.taxonomy
    assert (len(taxonomy), sum(map(len, taxonomy.parents))) == (nodes, edges)


def test_two_descriptions_that_disagree_get_a_warning_whose_remedy_works(shared):
    path = shared / "data" / "taxonomies" / "iab_content_3.1.tsv"
    with pytest.warns(jw.JointwiseWarning, match="disagree in rows 230, 518") as caught:
        assert "497" in jw.Schema(hierarchy=jw.Hierarchy(file=path)).labels("level2")
    columns = json.loads(str(caught[0].message).split("`columns: ")[1].rstrip("`").replace("'", '"'))
    assert "497" in jw.Schema(hierarchy=jw.Hierarchy(file=path, columns=columns)).labels("level3")


@pytest.mark.parametrize("text", ["animal\n  cat\n  dog\n", "animal\nanimal/cat\nanimal/dog\n"])
def test_lines_that_make_no_tree_are_refused(tmp_path, text):
    with pytest.raises(jw.SchemaError, match="no line has the separator '>'"):
        load(tmp_path, "t_txt", text)
