"""The Python interface: forms of input, bad numbers, options, threads."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import SCORES, decode_one, schema_of, tree_schema

import jointwise as jw


def random_scores(rows, dtype=np.float64):
    rng = np.random.default_rng(0)
    return {name: rng.dirichlet([1] * own.shape[1], rows).astype(dtype) for name, own in SCORES.items()}


def same(result, other):
    return all(np.array_equal(result.codes[name], other.codes[name]) for name in result.codes) and np.array_equal(
        result.objective, other.objective
    )


class Tensor:
    """Like a tensor that needs gradients, it refuses to be read until it is detached."""

    dtype = "torch.float32"

    def __init__(self, array, detached=False):
        self.array, self.detached = array, detached

    def detach(self):
        return Tensor(self.array, True)

    def cpu(self):
        return self

    def numpy(self):
        assert self.detached
        return self.array


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=0)[::2],
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(">f4"),
        lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
        Tensor,
    ],
)
def test_any_memory_layout_gives_the_same_answers(form):
    scores, decoder = random_scores(50, np.float32), jw.Decoder(tree_schema())
    assert same(decoder.decode({name: form(array) for name, array in scores.items()}), decoder.decode(scores))


def test_real_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        scores = {name: torch.tensor(array, dtype=dtype, requires_grad=True) for name, array in SCORES.items()}
        assert jw.Decoder(tree_schema()).decode(scores).labels["top"][0] == "plant"


def test_data_frames_are_joined_by_id_or_index():
    schema, scores = tree_schema(), random_scores(20)
    expected = jw.Decoder(schema).decode(scores)
    frames = {name: pd.DataFrame(array, columns=schema.labels(name)) for name, array in scores.items()}
    frames["leaf"] = frames["leaf"].sample(frac=1, random_state=0)
    with_ids = {name: frame.rename_axis("id").reset_index() for name, frame in frames.items()}
    assert same(jw.Decoder(schema).decode(frames), expected)
    assert same(jw.Decoder(schema).decode(with_ids), expected)
    with pytest.raises(jw.InputError, match="leaf has no row for the id"):
        jw.Decoder(schema).decode(with_ids | {"leaf": with_ids["leaf"][1:]})


def test_float64_is_never_narrowed(engine):
    scores = {
        "top": [[0.5 + 1e-11, 0.5 - 1e-11]] * 2,
        "leaf": [[0.5 - 2e-11, 0, 0.5 + 2e-11], [0.5 - 5e-12, 0, 0.5 + 5e-12]],
    }
    assert list(jw.Decoder(tree_schema(), engine=engine).decode(scores).labels["top"]) == ["plant", "animal"]


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1, 1e12, 1e37])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_scale_of_additive_scores_does_not_matter(engine, scale, dtype):
    scores = {name: np.log(array) for name, array in random_scores(60).items()}
    decoder = jw.Decoder(tree_schema(input="scores"), engine=engine)
    scaled = decoder.decode({name: (array * scale).astype(dtype) for name, array in scores.items()})
    assert np.array_equal(scaled.codes["leaf"], decoder.decode(scores).codes["leaf"])


def test_only_rules_and_minus_infinity_forbid(engine):
    assert decode_one(tree_schema(rules=['leaf == "dog"']), {"top": [0, 1], "leaf": [0, 0, 1]}, engine=engine) == [
        "animal",
        "dog",
    ]
    lowest = np.finfo(np.float32).min
    scores = {"top": [[lowest, 0], [-np.inf, 0], [-np.inf] * 2, [0, 0]], "leaf": [[0, lowest, 0]] * 4}
    decoder = jw.Decoder(tree_schema(rules=['leaf == "dog"'], input="logits"), engine=engine)
    result = decoder.decode({name: np.array(rows, np.float32) for name, rows in scores.items()})
    assert list(result.status) == ["optimal", "infeasible", "infeasible", "optimal"]


def test_a_consistent_argmax_stands_even_in_a_tie(engine):
    schema = schema_of({"y": {"labels": ["a", "b"], "over": ["step"]}}, 'sum(y[t] == "b" for t in step) != 1')
    assert decode_one(schema, {"y": [[0.5, 0.5]] * 5}, engine=engine) == [["a"] * 5]


@pytest.mark.parametrize("row", [[0.33, 0.33, 0.33], [0.34, 0.34, 0.33], [0.333, 0.333, 0.333], [0, 0, 1]])
def test_rounded_probabilities_pass(engine, row):
    assert jw.Decoder(tree_schema(), engine=engine).decode(SCORES | {"leaf": [row]}).status[0] == "optimal"


def test_rounding_can_lose_much_of_a_wide_distribution():
    schema = schema_of({"x": {"labels": range(100)}})
    assert decode_one(schema, {"x": [0.8] + [0.0] * 99}) == ["0"]
    with pytest.raises(jw.InputError, match=r"sum to 0\.8123"):
        decode_one(schema, {"x": [0.8123] + [0.0] * 99})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.6, -0.1, 0.5], "leaf, label 'dog': -0.1 is negative"),
        ([0.5, 0.4, 0.2], "leaf: the probabilities sum to 1.1"),
        ([0, 0, 0], "leaf: the probabilities sum to 0"),
        ([np.nan, 0.5, 0.5], "leaf, label 'cat': the score is NaN"),
        ([0, 0, np.inf], "leaf, label 'oak': inf is not a probability"),
        ([20, 30, 50], "leaf, label 'cat': 20 is not a probability"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bad_probabilities(engine, dtype, row, message):
    scores = random_scores(40, dtype)
    scores["leaf"][37] = row
    with pytest.raises(jw.InputError, match=f"^row 37: {message}"):
        jw.Decoder(tree_schema(), engine=engine).decode(scores)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_logits_and_factors(engine, value):
    schema = schema_of(
        {name: {"labels": ["a", "b"], "input": "logits"} for name in "xy"}, factors={"pair": {"between": "x, y"}}
    )
    good = {"x": [[0, 1]], "y": [[0, 1]], "pair": [[0, 1], [2, 3]]}
    with pytest.raises(jw.InputError, match="row 0: y, label 'b'"):
        jw.Decoder(schema, engine=engine).decode(good | {"y": [[-np.inf, value]]})
    with pytest.raises(jw.InputError, match="the factor pair has NaN"):
        jw.Decoder(schema, engine=engine).decode(good | {"pair": [[0, 1], [value, 3]]})


@pytest.mark.parametrize(
    ("scores", "extras", "message"),
    [
        ({"top": SCORES["top"]}, {}, "no scores for 'leaf'"),
        (SCORES | {"lef": 1}, {}, "did you mean 'leaf'"),
        (SCORES | {"top": [0.6, 0.4]}, {}, r"shaped \[batch, label\]"),
        (SCORES | {"top": [[0.6, 0.4]] * 2}, {}, "leaf has 1 examples, but top has 2"),
        (SCORES | {"top": [["a", "b"]]}, {}, "numbers only"),
        (SCORES, {"labels": {"leaf": ["cat", "dog", "oaks"]}}, "did you mean 'oak'"),
        (SCORES, {"labels": {"leaf": ["cat", "dog", "dog"]}}, "'dog' twice"),
        (SCORES, {"pins": {"leaf": ["cow"]}}, "the pins for row 0: unknown leaf label 'cow'"),
        (SCORES, {"pins": {"leaf": "cat"}}, "one entry for each"),
        (SCORES["top"], {}, "a mapping of arrays by decision, one wide data frame, or a list of records"),
        ([{"id": 7, "scores": {"top": [0.6, 0.4]}}], {}, r"record 0 \(id 7\): there are no scores for 'leaf'"),
        ([{"scores": {"top": [0.6, 0.4], "leaf": {"cat": 1, "dog": 0}}}], {}, "no score for 'oak'"),
        ([{"scores": {"top": [0.6, "0.4"], "leaf": [1, 0, 0]}}], {}, "top, label 'plant': '0.4' is not a number"),
        ([{"scores": {"top": [0.6, None], "leaf": [1, 0, 0]}}], {}, "None is not a number"),
        ([{"scores": {"top": 0.6, "leaf": [1, 0, 0]}}], {}, "must end in"),
    ],
)
def test_malformed_batches(scores, extras, message):
    with pytest.raises(jw.InputError, match=message):
        jw.Decoder(tree_schema()).decode(scores, **extras)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": "priors"}, "did you mean 'prior'"),
        ({"weighting": "log+prior"}, "can only join"),
        ({"engine": "gurobi"}, "unknown engine"),
        ({"threads": 0}, "from 1 up"),
        ({"time_limit": 0}, "positive"),
        ({"weighting": "accuracy", "accuracy": {"top": 90}}, "fraction"),
        ({"weighting": "accuracy", "accuracy": {"top": 0.9}}, "needs the accuracy of 'leaf'"),
        ({"accuracy": {"top": 0.9}}, "does not use accuracy"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(jw.InputError, match=message):
        jw.Decoder(tree_schema(), **options).decode(SCORES)


def test_accuracy_is_measured_or_given():
    dev = {"top": [[0.9, 0.1]] * 4, "leaf": [[0.1, 0.1, 0.8]] * 4}
    gold = {"top": ["animal", "plant", "plant", None], "leaf": ["cat", "oak", "oak", "oak"]}
    decoder = jw.Decoder(tree_schema(), weighting="accuracy + Prior").fit(dev, gold)
    assert (decoder.weighting, decoder.accuracy) == ("prior+accuracy", {"top": 1 / 4, "leaf": 3 / 4})
    assert decoder.decode(SCORES).objective[0] == pytest.approx(0.4 * 2 / 4 + 0.8 * 3 * 3 / 4)
    partly = jw.Decoder(tree_schema(), weighting="accuracy", accuracy={"top": 0.5}).fit(dev, pd.DataFrame(gold))
    assert partly.accuracy == {"top": 0.5, "leaf": 3 / 4}
    with pytest.raises(jw.InputError, match="give labels, not their codes"):
        decoder.fit(dev, {"top": [0, 1, 1, 0], "leaf": [0, 2, 2, 2]})


def test_a_null_level_of_a_hierarchy_is_missing(engine):
    for top, leaf, expected in (
        (None, [0.1, 0.1, 0.8], [None, "oak"]),
        ({"animal": 0.1, "plant": 0.2, "None": 0.7}, None, ["plant", None]),
    ):
        assert decode_one(tree_schema(), {"top": top, "leaf": leaf}, engine=engine) == expected


def test_gold_from_pandas_is_never_silently_misaligned():
    decoder = jw.Decoder(schema_of({"x": {"labels": [0, 1, 2]}}), weighting="accuracy")
    scores, gold = {"x": pd.DataFrame(np.eye(3))}, pd.Series([0, None, 2], name="x")
    assert decoder.fit(scores, {"x": gold}).accuracy == {"x": 1}
    for shuffled in ({"x": gold[::-1]}, gold[::-1].to_frame()):
        with pytest.raises(jw.InputError, match="index of `gold` is not that of the scores"):
            decoder.fit(scores, shuffled)


def test_a_multi_label_decision_follows_the_columns_of_its_scores():
    decoder = jw.Decoder(schema_of({"m": {"labels": ["x", "y"], "kind": "multi-label"}}), weighting="accuracy")
    scores, order = {"m": [[0.9, 0.1]]}, {"m": ["y", "x"]}
    for gold in ([[1, 0]], [{"x": 0, "y": 1}], pd.DataFrame({"x": [0], "y": [1]})):
        assert decoder.fit(scores, {"m": gold}, labels=order).accuracy == {"m": 1}
    assert decoder.fit([{"scores": {"m": [0.9, 0.1]}, "labels": order, "gold": {"m": [1, 0]}}]).accuracy == {"m": 1}
    assert decoder.decode(scores, labels=order).labels["m"].tolist() == [[True, False]]
    assert decoder.decode(scores, labels=order, pins={"m": [[None, True]]}).codes["m"].tolist() == [[1, 1]]


def test_more_pins_than_cells_is_an_error():
    decoder = jw.Decoder(schema_of({"y": {"labels": ["a", "b"], "over": ["step"]}}))
    with pytest.raises(jw.InputError, match="y has 2 labels along an axis where its scores have 1"):
        decoder.decode([{"scores": {"y": [[1, 0]]}, "pins": {"y": ["a", "b"]}}])


def test_an_empty_batch(engine):
    for batch in (random_scores(0), []):
        result = jw.Decoder(tree_schema(), engine=engine).decode(batch)
        assert (len(result), result.labels["top"].shape, result.status.shape, result.broken) == (0, (0,), (0,), [])


def test_threads_and_pickles_give_the_same_answers(engine):
    scores = random_scores(400_000 if engine == "compiled" else 200, np.float32)
    decoder = jw.Decoder(tree_schema(), engine=engine, threads=1)
    expected = decoder.decode(scores)
    shared = pickle.loads(pickle.dumps(jw.Decoder(tree_schema(), engine=engine, threads=3)))
    with ThreadPoolExecutor(3) as pool:
        assert all(same(result, expected) for result in pool.map(shared.decode, [scores] * 3))
    assert same(pickle.loads(pickle.dumps(decoder)).decode(scores), expected)


def test_heavy_libraries_load_only_when_used():
    heavy = {"numba", "highspy", "duckdb", "scipy", "torch", "typer"}
    code = f"import sys, jointwise; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
