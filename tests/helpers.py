"""Small schemas and scores that several test files use."""

import csv
import io

import numpy as np

import jointwise as jw

TREE = {"animal": ["cat", "dog"], "plant": ["oak"]}
SCORES = {"top": np.array([[0.6, 0.4]]), "leaf": np.array([[0.15, 0.05, 0.8]])}
TOP_AND_LEAF = {"top": {"labels": ["animal", "plant"]}, "leaf": {"labels": ["cat", "dog", "oak"]}}
TREE_YAML = "version: 1\nhierarchy:\n  levels: [top, leaf]\n  tree: {animal: [cat, dog], plant: [oak]}\n"
TOP = "id,animal,plant\n007,0.6,0.4\nNA,0.9,0.1\n"
LEAF = "id,cat,dog,oak\n007,0.15,0.05,0.8\nNA,0.2,0.7,0.1\n"
EXPECTED = [["007", "plant", "oak", "optimal"], ["NA", "animal", "dog", "optimal"]]


def table(text):
    """The rows of CSV output, without the header and the objective."""
    return [row[:-1] for row in csv.reader(io.StringIO(text))][1:]


def tree_schema(tree=TREE, rules=(), **options):
    return jw.Schema(hierarchy=jw.Hierarchy(tree=tree, levels=["top", "leaf"], **options), rules=rules)


def schema_of(decisions, *rules, **keys):
    return jw.Schema.from_dict({"version": 1, "decisions": decisions, "rules": list(rules), **keys})


def decode_one(schema, scores, **options):
    """The labels of one example, as a list by decision."""
    result = jw.Decoder(schema, **options).decode([{"scores": scores}])
    return [labels[0] for labels in result.labels.values()]


def write(folder, **files):
    """Write each text to a file, whose name is the keyword with its last underscore as the dot."""
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder
