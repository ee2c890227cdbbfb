"""Run every benchmark, or the named ones, and print a Markdown table: `make bench ONLY="okvqa chain"`."""

import os
import subprocess
import sys
from importlib import import_module

# Each runs in a process of its own, so that no peer's libraries or memory affect another's figures.
CASES = {
    "okvqa": "needs data",
    "large_tree": "",
    "taxonomies": "needs data",
    "command": "needs data",
    "propara": "needs data",
    "conll04": "needs data",
    "beliefbank": "needs data",
    "chain": "",
    "shapes": "",
    "sudoku": "",
    "merged_states": "",
    "entities": "needs data",
    "suggesting": "",
    "dependency": "",
    "charts": "",
    "orders": "",
    "engine_choice": "",
    "binding": "",
    "pairwise": "needs data",
    "scaling": "needs data",
    "across": "",
    "pairs": "needs data",
    "structures": "needs data",
    "alternatives": "needs data",
    "acting": "needs data",
    "probabilities": "needs data",
    "extraction": "needs data",
    "fitting": "needs data",
    "explaining": "needs data",
    "training": "needs data",
    "gpu": "needs data",
    "streaming": "needs data",
    "cluster": "needs data",
}


def run_case(name: str) -> None:
    from measure import SHARED

    if CASES[name] and not (SHARED / "data").is_dir():
        print(f"{name}: skipped, as the data sets are not in {SHARED}", file=sys.stderr)
        return
    for row in import_module(name).rows():
        verdict = {True: "met", False: "**missed**", None: ""}[row.met]
        print("| " + " | ".join([*row[:-1], verdict]) + " |", flush=True)


def main(names: list[str]) -> int:
    if unknown := set(names) - CASES.keys():
        sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(CASES)}")
    print("| case | jointwise | peer | ratio | target | |\n|---|---|---|---|---|---|", flush=True)
    one_thread = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    runs = [subprocess.run([sys.executable, __file__, "--case", name], env=one_thread) for name in names or CASES]
    return max(abs(run.returncode) for run in runs)


if __name__ == "__main__":
    sys.exit(run_case(sys.argv[2]) if sys.argv[1:2] == ["--case"] else main(sys.argv[1:]))
