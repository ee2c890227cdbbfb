"""Dask with two workers beside one, on work that goes to the integer program."""

import io
import json
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from data_sets import records_of, schema_of
from distributed import Client, LocalCluster
from measure import SHARED, Row, agree, faster, synthetic, timed

import jointwise as jw
import jointwise.dask
from jointwise.app.cli.app import main

COPIES = 40
FRAME_ROWS = 12_000
LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
}


def command(folder: str, *options: str) -> list[float]:
    output = Path(folder, "out.jsonl")
    with suppress(SystemExit), redirect_stderr(io.StringIO()):
        main(["decode", str(SHARED / "schemas/beliefbank.yaml"), f"{folder}/in.jsonl", "-o", str(output), *options])
    objectives = [json.loads(line)["objective"] for line in output.read_text().splitlines()]
    output.unlink()
    return objectives


def rows() -> Iterator[Row]:
    schema, rng = schema_of("amazon"), np.random.default_rng(0)
    scores = {name: synthetic(rng, (FRAME_ROWS, len(schema.labels(name)))) for name in schema.decisions}
    wide = pd.concat(
        [pd.DataFrame(own, columns=schema.labels(name)).add_prefix(f"{name}.") for name, own in scores.items()], axis=1
    )
    decoder = jw.Decoder(schema, engine="ilp", threads=1)
    records = [
        record | {"id": f"{copy}/{record['id']}"} for copy in range(COPIES) for record in records_of("beliefbank")
    ]
    cases = (
        f"`jointwise.dask`, {FRAME_ROWS:,} amazon rows on the ILP",
        f"`--scheduler`, {len(records):,} beliefbank records",
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        dd.from_pandas(wide, npartitions=24).to_parquet(Path(folder, "wide"))
        alone = timed(lambda: decoder.decode(scores).objective, 2), timed(lambda: command(folder, "--threads", "1"), 2)
        times = []
        for workers in (1, 2):
            with LocalCluster(n_workers=workers, threads_per_worker=1, **LOCAL) as cluster, Client(cluster):
                lazy = jointwise.dask.decode(decoder, Path(folder, "wide"))["objective"]
                runs = (
                    timed(lazy.compute, 2),
                    timed(lambda: command(folder, "--scheduler", cluster.scheduler_address), 2),
                )
            for (_, found), (_, expected) in zip(runs, alone, strict=True):
                agree(found, expected)
            times.append([seconds for seconds, _ in runs])
    for case, one, two, (plain, _) in zip(cases, *times, alone, strict=True):
        yield faster(f"{case}, two workers", two, "one worker", one, None)
        yield faster(f"{case}, two workers", two, "one thread without Dask", plain, None)
