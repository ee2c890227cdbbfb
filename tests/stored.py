"""Objects that users store, and the answers that each gives.

A release's fixtures are made once, with that release installed: `python stored.py fixtures/picklesN`.
"""

import dataclasses
import json
import os
import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import jointwise as jw

TREE = {"animal": ["cat", "dog"], "plant": ["oak"]}
LENGTHS = {"token": [4, 2, 3, 4, 1, 3]}


def shares(seed, *shape):
    values = np.random.RandomState(seed).rand(*shape) ** 3 + 0.01  # this generator's stream is frozen
    return values / values.sum(axis=-1, keepdims=True)


def tree_scores(rows=60):
    leaf = np.arange(rows) % 3
    scores = {"top": shares(1, rows, 2) + np.eye(2)[leaf // 2] / 3, "leaf": shares(2, rows, 3) + np.eye(3)[leaf] / 2}
    gold = {"top": np.array(list(TREE))[leaf // 2], "leaf": np.array(["cat", "dog", "oak"])[leaf]}
    return {name: each / each.sum(axis=1, keepdims=True) for name, each in scores.items()}, gold


def tree_features():
    return np.hstack(list(tree_scores()[0].values()))


def every_rule_arguments():
    shapes = {"tag": (4, 5), "slot": (3, 4), "arc": (3, 3, 2), "topic": (2,), "class": (3,), "größe x": (2,)}
    shapes |= {"place": (2,), "level1": (3,), "level2": (4,), "level3": (2,)}
    return {
        "scores": {name: shares(seed, 6, *shape) for seed, (name, shape) in enumerate(shapes.items())},
        "labels": {"place": [["home", "work"], ["work", "away"]] * 3, "topic": ["it's", "sport"]},
        "lengths": LENGTHS,
        "missing": {"class": np.arange(6) == 2},
        "given": {"n": [1, 2, 3] * 2, "names": [["work"]] * 6},
        "pins": {"level1": [None] * 5 + ["rock"], "level2": [None] * 5 + ["cat"]},
    }


def records():
    return list(map(json.loads, (Path(__file__).parent / "fixtures/format1/scores.jsonl").read_text().splitlines()))


def chain_schema():
    return jw.Schema(
        decisions={"tag": jw.Decision(labels=iter("OBI"), over=["token"])},
        rules=["bio(tag)"],
        factors={"step": jw.Factor(between="tag[t], tag[t + 1]", for_="t in token")},
    )


def chain_gold():
    return {"tag": [list(tags) + [None] * (4 - len(tags)) for tags in ("OBIO", "BI", "OOB", "BIIB", "O", "BOB")]}


def objects():
    """By name. Call it in a folder beside `format1`."""
    import pandas as pd
    import torch
    from sklearn.linear_model import LogisticRegression

    from jointwise.dask import decode
    from jointwise.sklearn import JointClassifier
    from jointwise.torch import JointLayer

    from_file, every_rule = jw.Schema.load("../format1/schema.yaml"), jw.Schema.load("../pickles1/every_rule.yaml")
    soft = jw.Rule(name="few dogs", then='leaf != "dog"', penalty=0.5)
    edges = pd.DataFrame({"parent": ["animal", "animal", "plant"], "child": ["cat", "dog", "oak"]})
    tree = jw.Schema(hierarchy=jw.Hierarchy(edges=edges, levels=["top", "leaf"]), rules=[soft])
    scores, gold = tree_scores()
    weighted = jw.Decoder(from_file, weights="../format1/weights.json", engine="ilp", threads=1, time_limit=60)
    learned = jw.Decoder(tree).fit(scores, gold, penalties=True)
    layer = JointLayer(chain_schema(), input="logits", trainable=["step"], threads=1).double().eval()
    layer.factors["step"].data += torch.tensor(shares(3, 3, 3))
    calibrated = jw.Decoder(tree).calibrate(*tree_scores(300), precision=0.8)
    paths = jw.Hierarchy(paths=["animal/cat", "animal/dog", "plant/oak"], separator="/", levels=["top", "leaf"])
    quota = jw.Rule(across="all", then='sum(leaf[r] == "cat" for r in rows) <= 2')
    linear = partial(jw.LinearModel, chain_schema(), epochs=3, seed=5)
    return {
        "schema_from_file": from_file,
        "schema_every_rule": every_rule,
        "schema_tree": tree,
        "schema_across": jw.Schema(hierarchy=paths, rules=[quota]),
        "decoder_from_file": weighted,
        "decoder_tree_calibrated": calibrated,
        "decoder_tree_unfitted": jw.Decoder(tree),
        "decoder_tree_learned": learned,
        "decoder_tree_accuracy": jw.Decoder(
            tree, weighting="entropy+accuracy", accuracy={"top": 0.7}, accuracy_exponent=2
        ).fit(scores, gold),
        "decoder_tree_two_stage": jw.Decoder(tree, sequential="two-stage"),
        "decoder_tree_in_order": jw.Decoder(tree, weighting="raw", sequential=["leaf"]),
        "linear_crf": linear(loss="crf", l2=0.2).fit(shares(4, 6, 4, 5), chain_gold(), lengths=LENGTHS),
        "linear_unfitted": linear(constrained=False, batch_size=2),
        "classifier_frame": JointClassifier(tree, LogisticRegression(), cv=3).fit(tree_features(), pd.DataFrame(gold)),
        "classifier_unfitted": JointClassifier(tree, LogisticRegression(), weighting="log"),
        "layer": layer,
        "state_dict": layer.state_dict(),
        "result_records": weighted.decode(records()),
        "result_arrays": jw.Decoder(every_rule).decode(**every_rule_arguments()),
        "result_learned": learned.decode(tree_scores(9)[0], probability=True, margin=True),
        "result_top_k": learned.top_k(scores, 2)[0],
        "result_decided": calibrated.decide(tree_scores(9)[0], threshold=0.9),
        "explanation": learned.explain(scores, example=1, why_not={"leaf": "cat"}),
        "parts": [
            jw.Decision(labels=["a"], over=["t"]),
            jw.Hierarchy(tree=TREE),
            soft,
            jw.Factor(between="a, b"),
            jw.BrokenRule("few dogs", {"t": 1}, 0.5),
        ],
        "errors": [jw.InputError("a"), jw.SchemaError("b"), jw.TooLargeError("c"), jw.JointwiseWarning("d")],
        "dask_function": decode,
    }


def of_result(result):
    names = "labels", "codes", "status", "objective", "broken", "probability", "margin"
    return {name: getattr(result, name) for name in names if hasattr(result, name)} | {"repr": repr(result)}


def of_decoder(name, decoder):
    scores, gold = tree_scores()
    if name.endswith("from_file"):
        arguments = {"scores": records()}
    else:
        arguments = every_rule_arguments() if name.endswith("every_rule") else {"scores": tree_scores(12)[0]}
    found = [repr(decoder), decoder.accuracy, of_result(decoder.decode(**arguments))]
    if name.endswith("calibrated"):
        found += decoder.threshold, decoder.decide(**arguments).withheld
    if name.endswith("accuracy"):  # an accuracy that was given outlives a new fit, and a measured one does not
        found.append(decoder.fit(scores, {key: labels[::-1] for key, labels in gold.items()}).accuracy)
    return [*found, decoder.fit(scores, gold).weighting] if name.endswith("unfitted") else found


def of_layer(layer):
    import torch

    scores = {"tag": torch.tensor(shares(5, 6, 4, 3))}
    loss = layer(scores, chain_gold(), lengths=LENGTHS)
    loss.backward()
    return [loss.item(), [each.grad for each in layer.parameters()], layer.decode(scores, lengths=LENGTHS).labels]


def answers(name, stored):
    """What the object gives, as JSON would hold it."""
    match name.split("_")[0]:
        case "schema":
            found = of_decoder(name, jw.Decoder(stored))
        case "decoder":
            found = of_decoder(name, stored)
        case "linear":
            features = shares(4, 6, 4, 5)
            model = stored.fit(features, chain_gold(), lengths=LENGTHS) if name.endswith("unfitted") else stored
            found = [repr(model), model.scores(features, lengths=LENGTHS), model.decode(features).labels]
        case "classifier":
            X = tree_features()
            model = stored.fit(X, tree_scores()[1]) if name.endswith("unfitted") else stored
            labels = model.predict(X[:9])
            found = [type(labels).__name__, dict(labels), model.classes_, model.decoder_.weighting, model.cv]
            found += [] if name.endswith("unfitted") else model.predict_proba(X[:9])
        case "layer":
            found = [repr(stored), stored.training, of_layer(stored)]
        case "state":
            from jointwise.torch import JointLayer

            layer = JointLayer(chain_schema(), input="logits", trainable=["step"]).double()
            layer.load_state_dict(stored)
            found = of_layer(layer)
        case "result":
            found = of_result(stored) | ({"withheld": stored.withheld} if name.endswith("decided") else {})
        case "explanation":
            found = [stored.to_dict(), stored.margin, bool(repr(stored))]
        case "parts":
            fields = ("labels", "over", "tree", "stop", "then", "penalty", "between", "at")
            found = [
                [getattr(jw, type(each).__name__) is type(each), *(getattr(each, f, 0) for f in fields)]
                for each in stored
            ]
        case "errors":
            found = [[getattr(jw, type(each).__name__) is type(each), repr(each)] for each in stored]
        case "dask":
            found = stored is sys.modules["jointwise.dask"].decode
    plain = json.dumps(found, default=lambda v: dataclasses.asdict(v) if dataclasses.is_dataclass(v) else v.tolist())
    return json.loads(plain)


def load(path):
    if path.suffix == ".pt":
        import torch

        return torch.load(path, weights_only=path.stem == "state_dict")
    if path.suffix == ".joblib":
        import joblib

        return joblib.load(path)
    return pickle.loads(path.read_bytes())


def make_fixtures(folder):
    import joblib
    import torch

    os.chdir(folder)
    expected = {}
    for name, each in objects().items():
        if name in ("layer", "state_dict"):
            torch.save(each, path := Path(f"{name}.pt"))
        elif name == "classifier_frame":
            joblib.dump(each, path := Path(f"{name}.joblib"))
        else:
            (path := Path(f"{name}.pickle")).write_bytes(pickle.dumps(each, 0 if name == "schema_tree" else 4))
        expected[path.name] = answers(name, load(path))
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in expected.items())
    Path("answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("error")
    make_fixtures(sys.argv[1])
