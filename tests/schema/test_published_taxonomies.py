"""The parents that code lists, OBO, nested JSON and tables of ranks give, and files that are no taxonomy."""

import json

import pytest
from helpers import decode_one, write

import jointwise as jw


def load(folder, file, text, **keys):
    write(folder, **{file: text})
    return jw.Schema.from_dict({"hierarchy": {"file": ".".join(file.rsplit("_", 1)), **keys}}, folder=folder)


def parents(folder, file, text, **keys):
    """By id or name, those of each node's parents."""
    taxonomy = load(folder, file, text, kind="multi-label", **keys)._model.hierarchy.taxonomy
    names = [key or name for key, name in zip(taxonomy.ids, taxonomy.names, strict=True)]
    return {name: " ".join(names[up] for up in ups) for name, ups in zip(names, taxonomy.parents, strict=True)}


CODE_LISTS = {
    "naics": {"11": "", "111": "11", "11111": "111", "31-33": "", "311": "31-33", "321": "31-33", "3211": "321"},
    "icd": {
        "A00-B99": "",
        "A00-A09": "A00-B99",
        "A01": "A00-A09",
        "A01.0": "A01",
        "A01.00": "A01.0",
        "A01.01": "A01.0",
        "B20": "A00-B99",
        "S72": "",
        "S72.001A": "S72",
    },
    "icd without dots": {"A01": "", "A010": "A01", "A0100": "A010", "A011": "A01"},
    "iab": {"IAB1": "", "IAB1-1": "IAB1", "IAB1-10": "IAB1", "IAB10": "", "IAB10-1": "IAB10"},
    "outline": {"1": "", "1.1": "1", "1.10": "1", "10": "", "10.1": "10"},
    "short outline": {"1": "", **{f"1.{number}": "1" for number in range(1, 12)}},
    "tariff": {"01": "", "0101": "01", "010121": "0101", "10": ""},
    "digit a level": {"0": "", "00": "0", "01": "0", "1": "", "10": "1", "11": "1", "111": "11"},
}


@pytest.mark.parametrize("name", CODE_LISTS)
def test_a_codes_parent_is_the_longest_code_that_begins_it(tmp_path, name):
    table = "Code,Title\n" + "".join(f"{code},Other\n" for code in reversed(CODE_LISTS[name]))
    assert parents(tmp_path, "t_csv", table, columns={"code": "code", "name": "title"}) == CODE_LISTS[name]


def test_obo_edges_are_those_that_always_hold(tmp_path):
    stanzas = {
        "X:1": "",
        "X:2": "is_anonymous: false\nrelationship: BFO:0000050 X:1 ! part of",
        "X:3": 'is_a: X:1\nis_a: X:2 {gci_filler="T:1", gci_relation="part_of"}',
        "X:4": 'relationship: part_of X:1 {gci_relation="part_of", gci_filler="T:1"}\nrelationship: inside X:2',
        "X:5": "namespace: function\nrelationship: part_of X:1",
        "X:6": "is_a: BFO:0000015\nis_a: X:9\nrelationship: part_of_something X:1",
        "X:9": "is_obsolete: true",
    }
    text = "default-namespace: process\n" + "".join(f"[Term]\nid: {key}\n{tags}\n\n" for key, tags in stanzas.items())
    text += "[Term]\nid: X:5\nname: more about it\n\n[Typedef]\nid: inside\nxref: BFO:0000050\n"
    wanted = {"X:1": "", "X:2": "X:1", "X:3": "X:1", "X:4": "X:2", "X:5": "", "X:6": ""}
    assert parents(tmp_path, "t_obo", text) == wanted
    imported = "import: more.obo\n\n[Term]\nid: X:1\nis_a: X:0\n\n[Term]\nid: X:2\nis_a: X:1\n"
    assert parents(tmp_path, "t_obo", imported) == {"X:1": "", "X:2": "X:1"}


@pytest.mark.parametrize(
    "table",
    [
        "id,parent,name\n1,,a\n2,1.0,b\n",
        "id,parent,name\n1,0.0,a\n2,1.0,b\n",
        "parent,child\n,1\n1.0,2\n",
    ],
)
def test_a_parent_may_be_saved_as_a_float(tmp_path, table):
    assert parents(tmp_path, "t_csv", table) == {"1": "", "2": "1"}


@pytest.mark.parametrize(
    "document",
    [
        {"LabelName": "a", "Subcategory": [{"LabelName": "b", "Subcategory": [{"LabelName": "c"}]}]},
        {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "size": 3}]}]},
        {"a": {"b": ["c"]}},
    ],
)
def test_nested_json(tmp_path, document):
    assert parents(tmp_path, "t_json", json.dumps(document)) == {"a": "", "b": "a", "c": "b"}


def test_open_images_has_repeated_nodes_and_parts(tmp_path):
    doll = {"LabelName": "doll"}
    kinds = [{"LabelName": "toy", "Subcategory": [doll]}, {"LabelName": "figure", "Subcategory": [doll]}]
    document = {"LabelName": "thing", "Subcategory": kinds, "Part": [{"LabelName": "wheel"}]}
    found = parents(tmp_path, "t_json", json.dumps(document))
    assert found == {"thing": "", "toy": "thing", "figure": "thing", "wheel": "", "doll": "toy figure"}


def test_a_blank_rank_keeps_the_ranks_below_it_in_their_levels(tmp_path):
    table = "family,genus,species\ncats,Felis,catus\ncats,,mystery\ndogs,,stray\n"
    keys = {"columns": {"levels": ["family", "genus", "species"]}}
    assert parents(tmp_path, "t_csv", table, **keys)["mystery"] == "cats"
    by_level = load(tmp_path, "t_csv", table, **keys)
    assert by_level.labels("level3") == ["catus", "mystery", "stray"]
    scores = {"level1": [0.9, 0.1], "level2": [0.2, 0.8], "level3": [0.1, 0.4, 0.5]}
    assert decode_one(by_level, scores) == ["cats", "None", "mystery"]
    by_leaf = load(tmp_path, "t_csv", table, scored="leaves", **keys)
    assert decode_one(by_leaf, {"label": [0.1, 0.2, 0.7]}) == ["stray", "dogs", "None", "stray"]
    by_species = load(tmp_path, "t_csv", table, scored=["level3"], **keys)
    assert decode_one(by_species, {"level3": [0.1, 0.7, 0.2]}) == ["cats", "None", "mystery"]
    with pytest.raises(jw.SchemaError, match="conditional on a blank level"):
        load(tmp_path, "t_csv", table, scored="siblings", **keys)


TURTLE = "# made by hand\n@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n<a> skos:broader <b> .\n"


@pytest.mark.parametrize(
    ("file", "text", "keys", "message"),
    [
        ("t_ttl", TURTLE, {}, "Turtle"),
        ("t_txt", TURTLE, {}, "Turtle"),
        ("t_txt", "<http://x/a> <http://x/broader> <http://x/b> .\n", {}, "Turtle"),
        ("t_skos", '<?xml version="1.0"?>\n<rdf:RDF> x\n', {}, "XML"),
        ("t_owl", "Ontology(<http://x/a> x)\n", {}, "OWL"),
        ("t_yaml", "a: > b\n", {}, "YAML"),
        ("t_xlsx", b"PK\x03\x04\x00\xff", {}, "a workbook cannot be read; save its sheet as CSV"),
        ("t_xlsx", b"PK\x03\x04\x00\xff", {"columns": {"code": "a"}}, "a workbook cannot be read"),
        ("t_csv", "code,title\n11,a\n111,b\n", {"columns": {"path": "code"}}, "no cell of 'code' has the separator"),
        ("t_csv", "code,title\n11,a\n111,b\n", {}, "code: CODE"),
        ("t_csv", "code,title\n11,a\n21,b\n", {"columns": {"code": "code"}}, "no code in 'code' begins another"),
        ("t_txt", "Toys > Cars\n#1 Fans > Hats\n", {}, "row 2.*could be a path or a comment"),
        ("t_txt", "#1 Fans\nToys > Cars\n", {}, "row 1.*could be a path or a comment"),
        ("t_json", '[{"id": "a", "kids": ["b"]}, {"id": "b"}]', {}, "their keys are 'id', 'kids'"),
        ("t_json", '{"graphs": [{"nodes": [{"id": "a"}]}]}', {}, "node 1 is not an object with"),
    ],
)
def test_what_is_no_taxonomy_is_refused_with_the_cause(tmp_path, file, text, keys, message):
    with pytest.raises(jw.SchemaError, match=message):
        load(tmp_path, file, text, **keys)


def test_comments_may_stand_above_and_among_the_paths(tmp_path):
    text = "#version: 3\n# Format: parent > child\n<5 years > toys\n# old > gone\n"
    assert parents(tmp_path, "t_txt", text) == {"<5 years": "", "toys": "<5 years"}
