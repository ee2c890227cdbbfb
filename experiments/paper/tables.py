"""Lay out the runs' figures as Markdown tables, with the paper's in parentheses."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from . import published
from .claims import FAILED, HELD, UNDECIDED, Finding
from .summary import METHODS, Interval, Summary

TASKS = {"flickr": "Animal/Flower/Food", "news20": "20News", "okvqa": "amazon, for OK-VQA", "propara": "ProPara"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def interval(difference: Interval) -> str:
    estimate, low, high = (round(100 * share, 2) + 0.0 for share in difference)  # adding 0 drops the sign of -0.0
    return f"{estimate:+.2f} [{low:.2f}, {high:.2f}]"


def _beside(ours: float | None, theirs: float | None, decimals: int) -> str:
    text = "-" if ours is None else f"{ours:.{decimals}f}"
    return text if theirs is None else f"{text} ({theirs:.{decimals}f})"


def _gain(run: Summary, metric: str, method: str, over: str) -> str:
    return "-" if method in (over, "baseline") else interval(run.gain(metric, method, over))


def scores(run: Summary, paper: Mapping[str, published.Row]) -> str:
    sizes = run.facts["labels"]
    header = [cell for name, size in sizes.items() for cell in (f"{name}, {size:.0f} labels", "C", "+C", "-C")]
    rows = []
    for method, title in METHODS.items():
        ours: list[tuple[float | None, int]] = []
        for figures in (run.methods[method]["decisions"][name] for name in sizes):
            changes = figures["changes"]
            ours += [(100 * figures["f1"], 2), (None if method == "baseline" else changes, 0)]
            ours += [(100 * figures[key] / changes if changes else None, 1) for key in ("fixed", "broken")]
        ours.append((100 * run.methods[method]["f1"], 2))
        theirs = paper.get(method, [None] * len(ours))
        cells = [_beside(value, other, decimals) for (value, decimals), other in zip(ours, theirs, strict=True)]
        rows.append([title, *cells, *(_gain(run, "average", method, over) for over in ("baseline", "raw"))])
    return table(["method", *header, "average", "over Baseline", "over ILP"], rows)


def seed_spread(run: Summary) -> str:
    by_method = [figures["f1_by_seed"] for figures in run.methods.values()]
    if len(by_method[0]) == 1:
        return "This is one seed."
    widest = 100 * max(map(statistics.stdev, by_method))
    return f"Over the {len(by_method[0])} seeds, no method's average has a standard deviation above {widest:.2f}."


def paper_okvqa() -> str:
    rows = ([METHODS[method], *(f"{f1:.2f}" for f1 in row)] for method, row in published.TABLE_2.items())
    return table(["the paper, on OK-VQA", "level1", "level2", "level3", "level4", "average"], rows)


def okvqa_sample(run: Summary) -> str:
    levels = list(run.methods["baseline"]["accuracy"])
    rows = []
    for method, figures in run.methods.items():
        shares = [*figures["accuracy"].values(), figures["set_correctness"], figures["consistent"]]
        rows.append([METHODS[method], *(f"{share * run.facts['examples']:.0f}" for share in shares)])
    return table(["method", *(f"right at {level}" for level in levels), "wholly right", "consistent"], rows)


def consistency(runs: Mapping[str, Summary]) -> str:
    rows = []
    for task, run in runs.items():
        for method in ("baseline", "sequential", "raw", published.FAVOURITE[task], "log", "learned"):
            figures = run.methods[method]
            satisfaction, set_correctness = published.TABLE_4.get(task, {}).get(method, (None, None))
            rows.append(
                [
                    TASKS[task] if method == "baseline" else "",
                    METHODS[method],
                    _beside(100 * figures["satisfaction"], satisfaction, 2),
                    f"{100 * figures['consistent']:.2f}",
                    _beside(100 * figures["set_correctness"], set_correctness, 2),
                    *(_gain(run, "set_correctness", method, over) for over in ("baseline", "sequential")),
                ]
            )
    header = ["task", "method", "satisfaction", "consistent", "set correctness", "over Baseline", "over Sequential"]
    return table(header, rows)


def verdicts(findings: Sequence[Finding]) -> str:
    rows = (
        [
            TASKS[finding.task] if finding.task else "all",
            finding.claim,
            f"**{finding.verdict}**",
            "<br>".join(f"{name}: {interval(gain)}" for name, gain in finding.evidence.items()) or "see Table 4",
        ]
        for finding in findings
    )
    return table(["task", "claim", "verdict", "differences"], rows)


def overview(runs: Mapping[str, Summary], findings: Sequence[Finding]) -> str:
    rows = []
    for task, run in runs.items():
        favourite = published.FAVOURITE[task]
        baseline, sequential, chosen, log, learned = (
            f"{100 * run.methods[method]['set_correctness']:.1f}"
            for method in ("baseline", "sequential", favourite, "log", "learned")
        )
        given = [finding.verdict for finding in findings if finding.task == task]
        tally = (str(given.count(verdict)) for verdict in (HELD, FAILED, UNDECIDED))
        rows.append([TASKS[task], baseline, sequential, f"{chosen}, {METHODS[favourite]}", log, learned, *tally])
    methods = ["Baseline", "Sequential", "the paper's choice", "`log`", "`learned`"]
    return table(["task", *methods, f"claims that {HELD}", FAILED, UNDECIDED], rows)


def commands(runs: Mapping[str, Summary]) -> str:
    rows = []
    for name, summary in runs.items():
        run = summary.run
        flags = [
            f"--{option.replace('_', '-')}" + ("" if value is True else f" {value}")
            for option, value in run["options"].items()
            if value is not False
        ]
        line = " ".join([f"python -m experiments.paper.{name} DATA/{run['data']}", *flags])
        rows.append([f"`{line}`", run["device"], str(run["threads"]), f"{run['cpu_minutes']:.1f}"])
    return table(["command", "device", "threads", "CPU minutes"], rows)
