"""Compare local learning, local learning with inference, and global learning. Prints a Markdown table a data set."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import amazon, conll04
from .comparison import Setting, compare
from .splits import DataSet

LOADERS = {"conll04": conll04.load, "amazon": amazon.load}
SHARES = (0.1, 1.0)
SEEDS = (0, 1, 2)
GRIDS = {
    "perceptron": [{"epochs": epochs, "batch_size": size} for epochs in (3, 10, 20) for size in (8, 32)],
    "crf": [{"learning_rate": rate, "l2": l2} for rate in (0.3, 1.0, 3.0) for l2 in (0.01, 0.1)],
}


def table(data: DataSet, shares: Sequence[float], grids: Mapping[str, Sequence[Setting]]) -> Iterator[str]:
    """Percentages on the test split, as the mean and the sample standard deviation over the seeds."""
    runs: dict[tuple[str, str, str], list[dict[str, float]]] = defaultdict(list)
    for share in shares:
        for seed in SEEDS:
            for loss, arm, setting, test in compare(data, share, seed, grids):
                runs[f"{share:.0%}", loss, arm].append(test)
                print(
                    f"{share:.0%}, seed {seed}, {loss}, {arm}: {setting}, {test['set correctness']:.1%}",
                    file=sys.stderr,
                )
    metrics = list(next(iter(runs.values()))[0])
    yield "| " + " | ".join(["data", "loss", "arm", *metrics]) + " |"
    yield "|---" * (3 + len(metrics)) + "|"
    for row, tests in runs.items():
        figures = ([100 * float(test[metric]) for test in tests] for metric in metrics)
        cells = [f"{statistics.mean(each):.1f} ± {statistics.stdev(each):.1f}" for each in figures]
        yield "| " + " | ".join([*row, *cells]) + " |"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.learning", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds conll04/ and amazon/")
    folder = parser.parse_args(arguments).data
    for name in LOADERS:
        if not (folder / name / "raw").is_dir():
            parser.error(f"there is no folder {folder / name / 'raw'}")
    for name, load in LOADERS.items():
        data = load(folder / name)
        print(f"{name}: {len(data.train):,} train, {len(data.dev):,} dev, {len(data.test):,} test\n", flush=True)
        print(*table(data, SHARES, GRIDS), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
