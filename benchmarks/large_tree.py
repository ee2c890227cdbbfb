"""Load a three-level tree from a CSV file, compile it and decode one row, at two sizes."""

import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Row, agree, costs, log, synthetic, timed

import jointwise as jw


def measure_tree(leaves: int, folder: Path) -> tuple[float, int]:
    sizes = [leaves // 100, leaves // 10, leaves]
    lines = [
        f"{f'{depth - 1}.{at // 10}' if depth else ''},{depth}.{at}\n"
        for depth, size in enumerate(sizes)
        for at in range(size)
    ]
    (folder / "edges.csv").write_text("parent,child\n" + "".join(lines))
    (folder / "tree.yaml").write_text("version: 1\nhierarchy: {edges: edges.csv}\n")
    rng = np.random.default_rng(0)
    scores = {f"level{depth}": synthetic(rng, (1, size)) for depth, size in enumerate(sizes, 1)}

    def run() -> jw.Result:
        return jw.Decoder(jw.Schema.load(folder / "tree.yaml"), engine="compiled", threads=1).decode(scores)

    seconds, result = timed(run)
    agree(result.objective, sum(log(level[0]).repeat(leaves // level.size) for level in scores.values()).max())
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        (small_time, small_peak), (time, peak) = (measure_tree(leaves, Path(folder)) for leaves in (10_000, 100_000))
    yield costs("100,000 leaves: load and compile", time, "10,000 leaves", small_time, 13)
    ratio = peak / small_peak
    yield Row(
        "100,000 leaves: peak memory",
        f"{peak / 1e6:.0f} MB",
        f"10,000 leaves, {small_peak / 1e6:.1f} MB",
        f"{ratio:.1f}x its memory",
        "at most 13x",
        ratio <= 13,
    )
