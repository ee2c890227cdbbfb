"""Entity types and relations in CoNLL04, with the mentions given, as indicator features."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, permutations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import jointwise as jw

from .splits import DataSet, Split

# The rules tie every pair of mentions, so the CRF's exact sum grows fourfold with each one. Longer sentences are left
# out of training for every arm alike, and stay in dev and test.
MOST_TRAINING_MENTIONS = 9
ARGUMENTS = {
    "Work_For": ("Peop", "Org"),
    "Live_In": ("Peop", "Loc"),
    "OrgBased_In": ("Org", "Loc"),
    "Located_In": ("Loc", "Loc"),
    "Kill": ("Peop", "Peop"),
}
Sentence = dict[str, Any]


def load(folder: Path) -> DataSet:
    schema = jw.Schema(
        decisions={
            "entity": jw.Decision(labels=["Peop", "Org", "Loc", "Other"], over=["mention"]),
            "relation": jw.Decision(labels=[*ARGUMENTS, "None"], over=["mention", "mention"]),
        },
        rules=[
            jw.Rule(
                for_="i in mention, j in mention",
                if_=f"relation[i, j] == {relation!r}",
                then=f"entity[i] == {first!r} and entity[j] == {second!r}",
            )
            for relation, (first, second) in ARGUMENTS.items()
        ],
    )
    train, dev, test = (
        [json.loads(line) for line in (folder / "raw" / f"{split}.jsonl").read_text(encoding="utf-8").splitlines()]
        for split in ("train", "dev", "test")
    )
    return DataSet(
        schema, [each for each in train if len(each["mentions"]) <= MOST_TRAINING_MENTIONS], dev, test, encoder
    )


def mention_features(sentence: Sentence, at: int) -> Iterator[str]:
    """Those of the mention that is token `at`, and of its neighbours."""
    text = sentence["tokens"][at]
    yield from (f"word={word}" for word in text.lower().split())
    yield from (f"tag={tag}" for tag in sentence["pos"][at].split("/"))
    yield f"ending={text[-3:].lower()}"
    yield "shape=" + re.sub(r"\d+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", text)))
    for key, offsets in (("tokens", (-2, -1, 1, 2)), ("pos", (-1, 1))):
        for offset in offsets:
            inside = 0 <= at + offset < len(sentence[key])
            yield f"{key}{offset:+}={sentence[key][at + offset].lower() if inside else ''}"


def entity_features(sentence: Sentence, at: int) -> list[str]:
    text = f"^{sentence['tokens'][at].lower()}$"
    return [*mention_features(sentence, at), *(f"trigram={text[start : start + 3]}" for start in range(len(text) - 2))]


def relation_features(sentence: Sentence, first: int, second: int) -> list[str]:
    """They see no entity type, so only the rules tie the two decisions together."""
    low, high = sorted((first, second))
    words = [word.lower() for word in sentence["tokens"][low + 1 : high]]
    between = [
        f"distance={min(high - low, 10)}",
        f"mentions={min(len(sentence['mentions']), 6)}",
        f"mentions between={min(sum(low < at < high for at, _ in sentence['mentions']), 3)}",
        *(f"word={word}" for word in words),
        *(f"bigram={left} {right}" for left, right in pairwise(words)),
        *(f"tag={tag}" for tag in sentence["pos"][low + 1 : high]),
    ]
    return [
        *(f"first {name}" for name in mention_features(sentence, first)),
        *(f"second {name}" for name in mention_features(sentence, second)),
        *(f"{'forwards' if first < second else 'backwards'} {name}" for name in between),
    ]


def cells(sentences: Sequence[Sentence]) -> dict[str, list[list[str]]]:
    """By decision, the features of each cell that is there."""
    places = [(sentence, [at for at, _ in sentence["mentions"]]) for sentence in sentences]
    return {
        "entity": [entity_features(sentence, at) for sentence, own in places for at in own],
        "relation": [relation_features(sentence, *pair) for sentence, own in places for pair in permutations(own, 2)],
    }


def gold_of(sentences: Sequence[Sentence], most: int) -> dict[str, np.ndarray]:
    entity, relation = np.full((len(sentences), most), None), np.full((len(sentences), most, most), None)
    for row, sentence in enumerate(sentences):
        count = len(sentence["mentions"])
        entity[row, :count] = [kind for _, kind in sentence["mentions"]]
        relation[row, :count, :count] = np.where(np.eye(count, dtype=bool), None, "None")
        for first, second, label in sentence["relations"]:
            relation[row, first, second] = label
    return {"entity": entity, "relation": relation}


def encoder(train: Sequence[Sentence]) -> Callable[[Sequence[Sentence]], Split]:
    indicators = {name: CountVectorizer(analyzer=list, binary=True).fit(rows) for name, rows in cells(train).items()}

    def encode(sentences: Sequence[Sentence]) -> Split:
        lengths = [len(sentence["mentions"]) for sentence in sentences]
        layout = {"lengths": {"mention": lengths}, "missing": {"relation": np.eye(max(lengths), dtype=bool)}}
        features = {name: indicators[name].transform(rows) for name, rows in cells(sentences).items()}
        return Split(features, gold_of(sentences, max(lengths)), layout)

    return encode
