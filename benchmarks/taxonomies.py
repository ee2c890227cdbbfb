"""Hierarchies as people have them: one flat model on Google's products, and sparse scores on the Gene Ontology."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measure import SHARED, Row, agree, costs, duration, synthetic, timed
from scipy import sparse

import jointwise as jw

TAXONOMIES, YEAST = SHARED / "data" / "taxonomies", SHARED / "data" / "yeast_go"
GENES = int(os.environ.get("GENES", 100_000))
PROPAGATE = """
import sys
import pandas as pd
edges = pd.read_csv(sys.argv[1]).dropna().rename(columns={"child": "label"})
scores = pd.read_parquet(sys.argv[2])[["id", "label", "score"]]
above = step = edges
while len(step):
    step = step.merge(edges, left_on="parent", right_on="label", suffixes=("_", ""))
    step = step[["label_", "parent"]].rename(columns={"label_": "label"}).drop_duplicates()
    above = pd.concat([above, step])
raised = scores.merge(above.drop_duplicates(), on="label").drop(columns="label").rename(columns={"parent": "label"})
best = pd.concat([scores, raised]).groupby(["id", "label"], as_index=False, observed=True)["score"].max()
best[best.score > 0.5].to_csv(sys.argv[3], index=False)
"""


def flat_model() -> Row:
    file = TAXONOMIES / "google_products_2013.txt"
    schema = jw.Schema(hierarchy=jw.Hierarchy(file=file, scored="leaves", output="path"))
    nodes = {path: at for at, path in enumerate(file.read_text().splitlines()[1:])}
    leaves = [path.split(" > ") for path in schema.labels("label")]
    pairs = [(at, nodes[" > ".join(path[: end + 1])]) for at, path in enumerate(leaves) for end in range(len(path))]
    below = sparse.csr_array((np.ones(len(pairs), np.float32), tuple(zip(*pairs, strict=True))))
    scores, decoder = synthetic(np.random.default_rng(0), (2000, len(leaves))), jw.Decoder(schema, threads=1)
    theirs, (best, sums) = timed(lambda: (scores.argmax(axis=1), scores @ below))
    ours, (codes, marginals) = timed(
        lambda: (decoder.decode({"label": scores}).codes, decoder.marginals({"label": scores}))
    )
    agree(codes["label"], best)
    agree(marginals["level1"], sums[:, [nodes[top] for top in schema.labels("level1")]])
    return costs("a leaf model on 5,795 categories, with all marginals", ours, "sparse product and argmax", theirs, 1.5)


def run(*arguments: object) -> int:
    """The peak memory, in bytes."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, arguments
    return usage.ru_maxrss * 1024


def decode(schema: Path, scores: Path, folder: Path) -> int:
    return run("-m", "jointwise", "decode", schema, scores, "--layout", "long", "-o", folder / "out.csv")


def yeast(folder: Path) -> Iterator[Row]:
    test = YEAST / "scores" / "test"
    theirs, _ = timed(lambda: run("-c", PROPAGATE, YEAST / "edges.csv", test / "term.parquet", folder / "max.csv"), 3)
    ours, _ = timed(lambda: decode(YEAST / "schema.yaml", test, folder), 3)
    yield costs("yeast_go: the command on 1,278 genes", ours, "pandas, propagating maxima", theirs, 3)
    fit = "-m", "jointwise", "fit", YEAST / "schema.yaml", YEAST / "scores" / "dev", "-o", folder / "weights.json"
    seconds, _ = timed(lambda: run(*fit), 1)
    yield Row("yeast_go: fit", duration(seconds), "", "", "at most 60 s", seconds <= 60)


def whole_ontology(folder: Path) -> Row:
    edges, rng = TAXONOMIES / "gene_ontology_2021_edges.csv.gz", np.random.default_rng(0)
    (folder / "go.yaml").write_text(f"version: 1\nhierarchy: {{file: '{edges}', kind: multi-label, name: term}}\n")
    terms = pd.read_csv(edges).child.unique()
    (folder / "term").mkdir()
    for first in range(0, GENES, 1000):  # in parts, as a child process starts with its parent's peak
        listed = np.concatenate([rng.choice(len(terms), 100, replace=False) for _ in range(1000)])
        part = {
            "id": np.arange(first, first + 1000).repeat(100),
            "label": terms[listed],
            "score": rng.beta(0.5, 3, 100_000),
        }
        pd.DataFrame(part).to_parquet(folder / "term" / f"{first}.parquet")
    seconds, peak = timed(lambda: decode(folder / "go.yaml", folder / "term", folder), 1)
    case = f"{GENES:,} genes of 100 terms on the Gene Ontology"
    return Row(case, f"{peak / 1e6:.0f} MB, {duration(seconds)}", "", "", "under 1 GB", peak < 1e9)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from yeast(Path(folder))
        yield whole_ontology(Path(folder))
    yield flat_model()
