"""Print how each method does on the real data sets, fitted on dev and reported on test, as a Markdown table."""

import json
import subprocess
import sys

from measure import SHARED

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


def main() -> None:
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


if __name__ == "__main__":
    main()
