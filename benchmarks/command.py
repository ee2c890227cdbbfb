"""The whole news20 command, from the start of the process, with its kernel cached."""

import compileall
import csv
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import SHARED, Row, agree, costs, timed

import jointwise

PANDAS_SCRIPT = """
import sys
import pandas as pd
levels = {name: pd.read_csv(f"{sys.argv[1]}/{name}.csv", index_col="id") for name in ("level1", "level2")}
pd.DataFrame({name: scores.idxmax(axis=1) for name, scores in levels.items()}).to_csv(sys.argv[2])
"""


def rows() -> Iterator[Row]:
    compileall.compile_dir(Path(jointwise.__file__).parent, quiet=1)  # as pip does for pandas, and for a wheel
    scores = SHARED / "data/news20/scores/test"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "out.csv"
        theirs = [sys.executable, "-c", PANDAS_SCRIPT, scores, output]
        ours = [sys.executable, "-m", "jointwise", "decode", SHARED / "schemas/news20.yaml", scores, "-o", output]
        pandas_time, _ = timed(lambda: subprocess.run(theirs, check=True), 9)
        time, _ = timed(lambda: subprocess.run(ours, check=True, capture_output=True), 9)
        with output.open() as file:
            agree(sum(float(row["objective"]) for row in csv.DictReader(file)), -4430.88)
    yield costs("news20 command, warm", time, "pandas argmax script", pandas_time, 3)
