"""Fitted and calibrated objects that users store, for each kind of schema whose probabilities have their own meaning.

A release's fixtures are made once, with that release installed: `python stored_fits.py fixtures/fitsN`.
"""

import json
import math
import os
import pickle
import sys
from pathlib import Path

import numpy as np

import jointwise as jw

TAGS = ["O", "B-PER", "I-PER"]
TREE = {"animal": ["cat", "dog"], "plant": ["oak"]}
TEXTS = ["Ada in Paris", "in Ada", "Paris in Paris"]


def leaning(rng, labels, right):
    """Probabilities by label, which mostly favour the right one."""
    odds = np.exp(rng.normal(size=len(labels)) + 1.5 * (np.array(labels) == right))
    return dict(zip(labels, (odds / odds.sum()).tolist(), strict=True))


def two_roots(rng):
    top, leaf = [("animal", "cat"), ("animal", "dog"), ("plant", "oak")][rng.randint(3)]
    scores = {"top": leaning(rng, list(TREE), top), "leaf": leaning(rng, ["cat", "dog", "oak"], leaf)}
    return {"scores": scores, "gold": {"top": top, "leaf": leaf}}


def one_root(rng):
    leaf = ["cat", "dog"][rng.randint(2)]
    scores = {"top": {"animal": 1.0}, "leaf": leaning(rng, ["cat", "dog"], leaf)}
    return {"scores": scores, "gold": {"top": "animal", "leaf": leaf}}


def tags(rng):
    gold = [["O", "O", "O"], ["B-PER", "I-PER", "O"], ["O", "O", "B-PER"]][rng.randint(3)]
    return {"scores": {"tag": [leaning(rng, TAGS, tag) for tag in gold]}, "gold": {"tag": gold}}


def terms(rng):
    gold = ["a", "b", "c"][: rng.randint(1, 4)]
    scores = {term: leaning(rng, [False, True], term in gold)[True] for term in "abc"}
    return {"scores": {"label": scores}, "gold": {"label": gold}}


def per_cell(rng):
    gold = [str(value) for value in rng.randint(10, 13, 2)]
    cells = [leaning(rng, ["10", "11", "12"], value) for value in gold]
    shortlists = [{value: 0.9 * chance for value, chance in cell.items()} for cell in cells]
    return {"scores": {"amount": shortlists}, "gold": {"amount": gold}}


def tokens(rng):
    gold = ["yes", "no"][rng.randint(2)]
    chances = leaning(rng, ["yes", "no", "Maybe"], gold)
    listed = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    return {"scores": {"answer": listed}, "gold": {"answer": gold}}


# By name: the keys of a schema, and what draws one of its records.
KINDS = {
    "two_roots": ({"hierarchy": {"tree": TREE, "levels": ["top", "leaf"]}}, two_roots),
    "one_root": ({"hierarchy": {"tree": {"animal": ["cat", "dog"]}, "levels": ["top", "leaf"]}}, one_root),
    "tags": ({"decisions": {"tag": {"labels": TAGS, "over": ["token"]}}, "rules": ["bio(tag)"]}, tags),
    "terms": ({"hierarchy": {"paths": ["a > b > c"], "kind": "multi-label"}}, terms),
    "per_cell": ({"decisions": {"amount": {"labels": "per-cell", "over": ["field"]}}}, per_cell),
    "tokens": ({"decisions": {"answer": {"labels": ["yes", "no"]}}}, tokens),
}


def schema(kind):
    return jw.Schema.from_dict(KINDS[kind][0])


def records(kind, count, seed):
    rng = np.random.RandomState(seed)  # this generator's stream is frozen
    return [KINDS[kind][1](rng) for _ in range(count)]


def fitted_tagger():
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertForTokenClassification, PreTrainedTokenizerFast

    from jointwise.transformers import EntityTagger

    vocabulary = {token: at for at, token in enumerate(["[PAD]", "[UNK]", "Ada", "in", "Paris"])}
    pieces = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="[PAD]", unk_token="[UNK]")
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = BertConfig(
        vocab_size=5, max_position_embeddings=16, id2label=dict(enumerate(TAGS)), initializer_range=1.0, **sizes
    )
    torch.manual_seed(0)
    tagger = EntityTagger(BertForTokenClassification(config).eval(), tokenizer)
    gold = [["B-PER", "O", "B-PER"], ["O", "B-PER"], ["B-PER", "O", "B-PER"]]
    return tagger.fit([text.split() for text in TEXTS] * 10, gold * 10)


def of_result(result):
    """Its public values, as JSON would hold them."""
    values = {name: getattr(result, name) for name in ("labels", "codes", "withheld", "status", "objective")}

    def plain(value):
        return (value.toarray() if hasattr(value, "toarray") else value).tolist()

    return json.loads(json.dumps(values, default=plain))


def make_fixtures(folder):
    import transformers

    os.chdir(folder)
    expected = {}
    for kind in KINDS:
        decoder = jw.Decoder(schema(kind)).fit(records(kind, 200, 0), metric="log_loss")
        decoder.save_weights(f"{kind}.fitted.json")
        Path(f"{kind}.fitted.pickle").write_bytes(pickle.dumps(decoder, 4))
        decoder.calibrate(records(kind, 1500, 1), precision=0.9)
        decoder.save_weights(f"{kind}.calibrated.json")
        Path(f"{kind}.calibrated.pickle").write_bytes(pickle.dumps(decoder, 4))
        result = decoder.decide(records(kind, 6, 2), threshold=0.9)
        Path(f"{kind}.result.pickle").write_bytes(pickle.dumps(result, 4))
        decoded = of_result(decoder.decode(records(kind, 6, 2)))
        expected[kind] = {"threshold": decoder.threshold, "decided": of_result(result), "decoded": decoded}
    tagger = fitted_tagger()
    Path("tagger.pickle").write_bytes(pickle.dumps(tagger, 4))
    tagger.decoder.save_weights("tagger.json")
    expected["tagger"] = {"entities": tagger(TEXTS), "transformers": transformers.__version__}
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in expected.items())
    Path("answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    make_fixtures(sys.argv[1])
