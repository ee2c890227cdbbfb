"""Print what weights with no gold gain or lose on the real data sets, and what `threshold="auto"` does, as tables."""

import gzip
import json
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from data_sets import records_of, schema_of
from measure import SHARED
from scipy.special import expit

import jointwise as jw

FORECAST_RULES = [
    'answer["P"] != answer["not_P"]',
    'answer["P"] == answer["para_P"]',
    'answer["P_and_Q"] == (answer["P"] and answer["Q"])',
    'answer["P_or_Q"] == (answer["P"] or answer["Q"])',
    'answer["P_or_Q"] == (answer["P"] or answer["Q_and_not_P"])',
    'not (answer["P"] and answer["Q_and_not_P"])',
]
SETS = [
    "amazon",
    "news20",
    "flickr",
    "flickr, 64px",
    "okvqa",
    "propara",
    "conll04",
    "enron",
    "beliefbank",
    "wikigold",
    "llm_forecasts",
]


class Split(NamedTuple):
    """This is one split of a data set, as `fit` takes it with gold and without."""

    with_gold: tuple[Any, ...]
    scores: Any

    @staticmethod
    def of_records(records: list[dict]) -> "Split":
        return Split((records,), [{key: value for key, value in each.items() if key != "gold"} for each in records])


def forecasts(split: str) -> list[dict]:
    """Even questions are dev, and odd ones test. No forecast is taken to be surer than 0.999."""
    with gzip.open(SHARED / "data/llm_forecasts/forecasts.jsonl.gz", "rt") as file:
        lines = [line for line in map(json.loads, file) if line["tuple"] % 2 == (split == "test")]
    records = []
    for line in lines:
        chances = {question: min(max(chance, 0.001), 0.999) for question, chance in line["scores"]["answer"].items()}
        records.append({"scores": {"answer": chances}, "gold": line["gold"]})
    return records


def tags() -> list[str]:
    return list(json.loads((SHARED / "data/wikigold/id2label.json").read_text()).values())


def sentences(split: str) -> Iterator[dict]:
    """Each word has the logits of its first subword."""
    with gzip.open(SHARED / f"data/wikigold/{split}.jsonl.gz", "rt") as file:
        for line in map(json.loads, file):
            logits = [line["logits"][line["word_ids"].index(word)] for word in range(len(line["words"]))]
            yield {"scores": {"tag": logits}, "gold": {"tag": line["tags"]}}


def schema_for(name: str) -> jw.Schema:
    if name == "llm_forecasts":
        answer = jw.Decision(kind="multi-label", labels="per-example")
        return jw.Schema(decisions={"answer": answer}, rules=FORECAST_RULES)
    if name == "wikigold":
        tag = jw.Decision(labels=tags(), over=["word"], input="logits")
        return jw.Schema(decisions={"tag": tag}, rules=["bio(tag)"])
    return schema_of(name.partition(",")[0])


def split_of(name: str, split: str) -> Split:
    if name == "llm_forecasts":
        return Split.of_records(forecasts(split))
    if name == "wikigold":
        return Split.of_records(list(sentences(split)))
    if name in ("propara", "conll04", "beliefbank"):
        return Split.of_records(records_of(name, split))
    import duckdb

    special = {"flickr, 64px": f"flickr/scores_64px/{split}", "okvqa": "okvqa/scores/sample"}
    folder = SHARED / "data" / special.get(name, f"{name}/scores/{split}")
    schema, scores = schema_for(name), {}
    for decision in schema.decisions:
        (path,) = folder.glob(f"{decision}.*")
        scores[decision] = duckdb.sql(f"FROM '{path}'").df()[schema.labels(decision)].to_numpy(float)
    return Split((scores, pd.read_csv(folder / "gold.csv", keep_default_na=False)), scores)


def fitted(name: str, *arguments: Any) -> tuple[jw.Decoder, float]:
    """Also the seconds that it took, with the preparing of solvers."""
    decoder = jw.Decoder(schema_for(name), threads=1)
    start = time.process_time()
    decoder.fit(*arguments)
    return decoder, time.process_time() - start


def brier(decoder: jw.Decoder, records: list[dict]) -> str:
    """The mean over records of the mean over their questions."""
    errors = []
    for record, chances in zip(records, decoder.marginals(records)["answer"], strict=True):
        outcomes = [record["gold"]["answer"][question] for question in record["scores"]["answer"]]
        errors.append(np.mean((np.asarray(chances) - outcomes) ** 2))
    return f"{np.mean(errors):.4f}"


def rows_of(name: str) -> Iterator[list[str]]:
    dev, test = split_of(name, "dev"), split_of(name, "test")
    with_gold, their_time = fitted(name, *dev.with_gold)
    without, our_time = fitted(name, dev.scores)
    none = "O" if name == "wikigold" else "None"
    on_dev = without.evaluate(*test.with_gold, none=none)["methods"]
    on_test = with_gold.evaluate(*test.with_gold, none=none)["methods"]
    methods = on_dev["log"], on_dev["learned, no gold"], on_test["learned, no gold"], on_test["learned"]
    ratio = f"{our_time / their_time:.2f}"
    for metric, title, last in (("set_correctness", "set correctness", ratio), ("f1", "F1", "")):
        yield [name, title, *(f"{100 * method[metric]:.2f}" for method in methods), last]
    if name == "llm_forecasts":
        decoders = jw.Decoder(without.schema), without, fitted(name, test.scores)[0], with_gold
        yield [name, "Brier score", *(brier(decoder, *test.with_gold) for decoder in decoders), ""]
        everything = Split.of_records(forecasts("dev") + forecasts("test"))
        unfitted, on_all = jw.Decoder(without.schema), fitted(name, everything.scores)[0]
        before, after = (brier(decoder, *everything.with_gold) for decoder in (unfitted, on_all))
        yield [f"{name}, both halves", "Brier score", before, "", after, "", ""]


def link_rows() -> Iterator[list[str]]:
    """Records are dropped at random, so that some have no partner."""
    pairs = pd.read_csv(SHARED / "data/abt_buy/pairs.csv")
    entities = pd.read_csv(SHARED / "data/abt_buy/entities.csv").set_index("record").entity
    draws = np.random.default_rng(0).random(len(entities))
    for share in (1, 0.8, 0.5):
        kept = entities[draws < share]
        some = pairs[pairs.left.isin(kept.index) & pairs.right.isin(kept.index)]
        figures = []
        for threshold in (0.5, "auto", *expit(np.arange(-12, 4, 0.25))):
            links = jw.link(some, threshold=threshold)
            right = (kept[links.left].to_numpy() == kept[links.right].to_numpy()).sum()
            figures.append(200 * right / (len(links) + kept.duplicated().sum()))
        yield [f"{share:.0%}", *(f"{each:.1f}" for each in (*figures[:2], max(figures[2:])))]


def print_table(header: list[str], rows: Iterator[list[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def main(names: list[str]) -> None:
    fitted("news20", *split_of("news20", "dev").with_gold)  # so that no time includes imports
    header = ["set", "metric", "`log`", "no gold, dev scores", "no gold, test scores", "with gold", "time"]
    print_table(header, (row for name in names or SETS for row in rows_of(name)))
    print_table(["records kept", "threshold 0.5", "`auto`", "best in hindsight"], link_rows())


if __name__ == "__main__":
    main(sys.argv[1:])
