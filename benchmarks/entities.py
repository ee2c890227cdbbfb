"""Entities on wikigold with `dslim/bert-base-NER`, beside each aggregation strategy of Hugging Face's pipeline.

The model scores each sentence once. Its logits are kept in the temporary folder, for later runs too.
"""

import gzip
import json
import tempfile
import time
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import SHARED, Row, duration
from seqeval.metrics.sequence_labeling import get_entities
from transformers import pipeline
from transformers.modeling_outputs import TokenClassifierOutput

MODEL = "dslim/bert-base-NER"
KEPT = Path(tempfile.gettempdir()) / "jointwise-wikigold-logits.npz"


def sentences(split: str) -> list[dict[str, Any]]:
    with gzip.open(SHARED / f"data/wikigold/{split}.jsonl.gz", "rt") as file:
        return list(map(json.loads, file))


def remember(model: Any, tokenizer: Any, texts: list[str]) -> None:
    """Score the texts, and have the model answer from that."""
    rows = sorted(tokenizer(texts)["input_ids"], key=len)
    if not KEPT.exists():
        batches = (
            tokenizer.pad({"input_ids": rows[at : at + 32]}, return_tensors="pt") for at in range(0, len(rows), 32)
        )
        with torch.inference_mode():
            logits = [model(**batch).logits[batch["attention_mask"] > 0].numpy() for batch in batches]
        np.savez(KEPT, logits=np.concatenate(logits))
    by_row = np.split(np.load(KEPT)["logits"], list(accumulate(map(len, rows)))[:-1])
    known = dict(zip(map(tuple, rows), by_row, strict=True))

    def forward(input_ids: torch.Tensor, attention_mask: torch.Tensor, **_: Any) -> TokenClassifierOutput:
        logits = torch.zeros(*input_ids.shape, model.config.num_labels)
        for own, row, length in zip(logits, input_ids.tolist(), attention_mask.sum(1).tolist(), strict=True):
            own[:length] = torch.from_numpy(known[tuple(row[:length])])
        return TokenClassifierOutput(logits=logits)

    model.forward = forward


def in_characters(sentence: dict[str, Any]) -> list[dict[str, Any]]:
    starts = [0, *accumulate(len(word) + 1 for word in sentence["words"])]
    spans = get_entities(sentence["tags"])
    return [{"entity_group": kind, "start": starts[first], "end": starts[last + 1] - 1} for kind, first, last in spans]


def span_f1(found: list[list[dict[str, Any]]], test: list[dict[str, Any]]) -> float:
    ours, gold = (
        {(at, each["entity_group"], each["start"], each["end"]) for at, own in enumerate(lists) for each in own}
        for lists in (found, map(in_characters, test))
    )
    return 200 * len(ours & gold) / (len(ours) + len(gold))


def overhead(case: str, tagger: Any, texts: list[str]) -> Row:
    """All but tokenising and the model, on a second call."""
    start = time.perf_counter()
    scored = tagger._scored(texts)
    model = time.perf_counter() - start
    tagger._scored, times = lambda _: scored, []
    for _ in range(2):
        start = time.perf_counter()
        tagger(texts)
        times.append(time.perf_counter() - start)
    del tagger._scored
    ours = f"{duration(times[1])} (first call {duration(times[0])})"
    return Row(
        case, ours, f"the model, {duration(model)}", f"{times[1] / model:.2%}", "under 2%", times[1] < model / 50
    )


def rows() -> Iterator[Row]:
    from jointwise.transformers import EntityTagger

    torch.set_num_threads(1)
    tagger, dev, test = EntityTagger(MODEL), sentences("dev"), sentences("test")
    texts = {name: [" ".join(each["words"]) for each in split] for name, split in (("dev", dev), ("test", test))}
    tagger("A first call loads the kernels, in Paris.")
    yield overhead("entities: decoding 64 sentences", tagger, texts["test"][:64])
    yield overhead("entities: decoding one text of 64 sentences", tagger, [" ".join(texts["test"][:64])])
    remember(tagger.model, tagger.tokenizer, texts["dev"] + texts["test"])

    for strategy in ("simple", "first", "average", "max"):
        theirs = pipeline(
            "token-classification", tagger.model, tokenizer=tagger.tokenizer, aggregation_strategy=strategy
        )
        yield Row(
            "wikigold test, span F1",
            "",
            f"the pipeline's `{strategy}`",
            f"{span_f1(theirs(texts['test']), test):.2f}",
            "",
            None,
        )
    words = {name: [each["words"] for each in split] for name, split in (("dev", dev), ("test", test))}
    for form, given, gold in (
        ("words", words, [each["tags"] for each in dev]),
        ("text", texts, list(map(in_characters, dev))),
    ):
        tagger = EntityTagger(tagger.model, tagger.tokenizer, scheme=tagger.scheme)
        for how, target in (("", 80.2), (", after a fit on dev", 81.2)):
            f1 = span_f1((tagger.fit(given["dev"], gold) if how else tagger)(given["test"]), test)
            yield Row(
                f"wikigold test, span F1 from {form}{how}", f"{f1:.2f}", "", "", f"at least {target}", f1 >= target
            )
