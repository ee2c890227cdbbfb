"""The command from Parquet to Parquet, on 1 and 10 million rows shaped like news20."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
from measure import SHARED, Row, agree, costs, synthetic

import jointwise as jw

SCHEMA = SHARED / "schemas/news20.yaml"
SIZES = 1_000_000, 10_000_000
GROUP = 1 << 20  # rows in a row group, as pandas writes them
JOINED = "FROM '{0}/level1.parquet' AS a JOIN '{0}/level2.parquet' AS b USING (id)"
PEERS = {
    "DuckDB reading, joining and writing it": f"SELECT * {JOINED}",
    "DuckDB writing only each level's maximum": (
        f"SELECT id, greatest(*COLUMNS(a.* EXCLUDE id)), greatest(*COLUMNS(b.* EXCLUDE id)) {JOINED}"
    ),
}


def write_scores(folder: Path, size: int, shuffled: bool) -> float:
    """Returns the sum of the objectives, from decoding the same scores in memory."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    schema, rng = jw.Schema.load(SCHEMA), np.random.default_rng(0)
    scores = {name: synthetic(rng, (size, len(schema.labels(name)))) for name in schema.decisions}
    for name, order in zip(
        scores, (np.arange(size), rng.permutation(size) if shuffled else np.arange(size)), strict=True
    ):
        ids = pc.binary_join_element_wise("post", pa.array(order).cast(pa.string()), "-")
        columns = {label: scores[name][order, at] for at, label in enumerate(schema.labels(name))}
        pq.write_table(pa.table({"id": ids, **columns}), folder / f"{name}.parquet", GROUP, use_dictionary=False)
    return float(jw.Decoder(schema).decode(scores).objective.sum())


def measured(*command: object) -> tuple[float, float]:
    """The shortest time of three runs of a process, and its highest peak memory in MB."""
    times, peaks = [], []
    for _ in range(3):
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0
        times.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss / 1024)
    return min(times), max(peaks)


def rows() -> Iterator[Row]:
    for shuffled, order in ((False, "ids in one order"), (True, "ids in different orders")):
        with tempfile.TemporaryDirectory() as folder:
            output, runs = Path(folder, "out.parquet"), []
            for size in SIZES:
                with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
                    total = pool.submit(write_scores, Path(folder), size, shuffled).result()
                runs.append(measured("-m", "jointwise", "decode", SCHEMA, folder, "-o", output))
                agree(duckdb.sql(f"SELECT count(*), sum(objective) FROM '{output}'").fetchall()[0], (size, total))
            (small_time, small_peak), (seconds, peak) = runs
            case = f"10 million rows, {order}"
            yield costs(case, seconds, "1 million rows", small_time, 11)
            flat = peak <= 1.3 * small_peak and peak < 1000
            ratio = f"{peak / small_peak:.2f}x its memory"
            yield Row(
                case, f"{peak:.0f} MB", f"1 million rows, {small_peak:.0f} MB", ratio, "at most 1.3x and 1 GB", flat
            )
            for number, (peer, query) in enumerate(PEERS.items()):
                statement = f"COPY ({query.format(folder)}) TO '{output}'"
                theirs, their_peak = measured("-c", f"import duckdb; duckdb.sql({statement!r})")
                row = costs(case, seconds, f"{peer} ({their_peak:,.0f} MB)", theirs, 2)
                yield row if number == 0 else row._replace(target="", met=None)
