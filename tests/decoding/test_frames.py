"""Every library's data frames are read alike, wherever a frame is taken."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import schema_of, tree_schema
from sklearn.tree import DecisionTreeClassifier

import jointwise as jw
from jointwise.sklearn import JointClassifier

TOP = {"id": [7, 8], "plant": [0.4, 0.1], "animal": [0.6, 0.9]}
LEAF = {"id": [8, 7], "cat": [0.2, 0.15], "dog": [0.7, 0.05], "oak": [0.1, 0.8]}
GOLD = {"id": [8, 7], "top": ["animal", "plant"], "leaf": ["dog", "oak"]}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table], ids=["pandas", "polars", "lazy", "arrow"])
def frame(request):
    return request.param


def test_scores_pins_and_gold(frame):
    decoder, scores = jw.Decoder(tree_schema()), {"top": frame(TOP), "leaf": frame(LEAF)}
    assert decoder.decode(scores).labels["leaf"].tolist() == ["oak", "dog"]
    pins = frame({"id": [8, 7], "leaf": ["cat", None]})
    assert decoder.decode(scores, pins=pins).labels["leaf"].tolist() == ["oak", "cat"]
    assert decoder.evaluate(scores, frame(GOLD))["methods"]["log"]["set_correctness"] == 1


def test_a_schemas_tables(frame):
    edges = frame({"parent": [None, None, "animal", "plant"], "child": ["animal", "plant", "cat", "oak"]})
    schema = jw.Schema(hierarchy=jw.Hierarchy(edges=edges), tables={"t": frame({"x": ["oak"]})}, rules=["level2 in t"])
    result = jw.Decoder(pickle.loads(pickle.dumps(schema))).decode({"level1": [[0.9, 0.1]], "level2": [[0.9, 0.1]]})
    assert result.labels["level1"] == ["plant"]


def test_features_and_targets(frame):
    features = frame({"id": [7, 8], "a": [1.0, 0.0], "b": [0.0, 1.0]})
    model = jw.LinearModel(tree_schema()).fit(features, frame(GOLD))
    assert model.decode(features).labels["leaf"].tolist() == ["oak", "dog"]
    if frame is not pl.LazyFrame:  # which scikit-learn cannot split
        classifier = JointClassifier(tree_schema(), DecisionTreeClassifier(), weighting="log")
        predicted = classifier.fit(np.eye(2), frame(GOLD)).predict(np.eye(2))
        assert predicted.equals(frame({"top": GOLD["top"], "leaf": GOLD["leaf"]}))


def test_a_repeated_column_is_named():
    twice = pa.table([[0.5], [0.5]], names=["plant", "plant"])
    with pytest.raises(jw.InputError, match=r"data frame of top has a column twice: 'plant'"):
        jw.Decoder(tree_schema()).decode({"top": twice, "leaf": [[1, 0, 0]]})


def test_arrays_do_not_load_the_adapter():
    program = """
import sys, numpy, jointwise as jw
decoder = jw.Decoder(jw.Schema(decisions={"x": jw.Decision(labels="a b".split())}), engine="ilp")
decoder.decode({"x": numpy.array([[0.4, 0.6]])}, pins={"x": ["a"]})
sys.exit("narwhals" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("mask", "labels"),
    [
        ([True, False], [[None, None], [True, True]]),
        ([[True, False]], [[None, True], [None, True]]),
        ([[False, False], [False, True]], [[True, True], [True, None]]),
    ],
)
def test_a_mask_on_a_multi_label_decision_is_by_row_unless_it_has_the_label_axis(mask, labels):
    decoder = jw.Decoder(schema_of({"m": {"labels": ["a", "b"], "kind": "multi-label"}}))
    assert decoder.decode({"m": np.full((2, 2), 0.9)}, missing={"m": mask}).labels["m"].tolist() == labels
