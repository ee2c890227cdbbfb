"""Print how each method does on the real data sets, fitted on dev and reported on test, as Markdown tables."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
from measure import SHARED

import jointwise as jw

SETS = [
    ("amazon", "scores", ""),
    ("news20", "scores", ""),
    ("flickr", "scores", ""),
    ("flickr", "scores_64px", ""),
    ("propara", "scores", ".jsonl"),
    ("conll04", "scores", ".jsonl"),
    ("enron", "scores", ""),
    ("beliefbank", "scores", ".jsonl"),
]
SEQUENTIAL = ["top-down", "bottom-up", "two-stage", "stepwise"]
PAPER = ["raw", "accuracy", "prior", "entropy+accuracy", "entropy+prior", "entropy+prior+accuracy"]
JUDGED_WITH_GOLD = 100  # rows
SPLITS = 20


def print_methods() -> None:
    print("| set | metric | baseline | best sequential | paper's best | `log` | `learned` | its gain, 95% interval |")
    print("|---" * 8 + "|")
    for name, folder, suffix in SETS:
        test, dev = (SHARED / "data" / name / folder / f"{split}{suffix}" for split in ("test", "dev"))
        command = [sys.executable, "-m", "jointwise", "evaluate", SHARED / f"schemas/{name}.yaml", test, "--dev", dev]
        methods = json.loads(subprocess.run([*command, "--json"], capture_output=True, check=True).stdout)["methods"]
        for metric, title in (("set_correctness", "set correctness"), ("f1", "F1")):
            groups = ["baseline"], SEQUENTIAL, PAPER, ["log"], ["learned"]
            best = [max(methods[method][metric] for method in group if method in methods) for group in groups]
            gain, low, high = (100 * share for share in methods["learned"]["against_baseline"][metric].values())
            cells = [name + folder.removeprefix("scores").replace("_", ", "), title, *(f"{100 * x:.2f}" for x in best)]
            print(f"| {' | '.join(cells)} | {gain:+.1f} [{low:.1f}, {high:.1f}] |", flush=True)


def print_judges() -> None:
    """A panel of language models votes. This set has no dev split, so each fit takes the first rows of a shuffle."""
    table = pd.read_csv(SHARED / "data/llm_judges/votes.csv")
    judges = list(table.columns.drop(["id", "gold"]))
    schema = jw.Schema(decisions={"better": jw.Decision(labels=["first", "second"], input="votes", models=judges)})

    def percent_right(decoder: jw.Decoder, rows: pd.DataFrame) -> float:
        return 100 * np.mean(decoder.decode(rows).labels["better"] == rows["gold"].to_numpy())

    fitted = []
    for seed in range(SPLITS):
        shuffled = table.sample(frac=1, random_state=seed)
        dev = shuffled[:JUDGED_WITH_GOLD]
        decoder = jw.Decoder(schema).fit(dev, {"better": dev["gold"]})
        fitted.append(percent_right(decoder, shuffled[JUDGED_WITH_GOLD:]))
    best_judge = max(100 * np.mean(table[judge] == table["gold"]) for judge in judges)

    print("| method | pairs right |\n|---|---|")
    print(f"| a majority, with no fit | {percent_right(jw.Decoder(schema), table):.1f} |")
    print(f"| the best single column, chosen with all the gold | {best_judge:.1f} |")
    print(f"| fitted on {JUDGED_WITH_GOLD} rows | {np.mean(fitted):.1f} ({min(fitted):.1f} to {max(fitted):.1f}) |")


if __name__ == "__main__":
    print_methods()
    print()
    print_judges()
