"""Write README.md, the page of results, from the summaries of the runs."""

import argparse
import string
from collections.abc import Sequence
from pathlib import Path

from . import claims, published, tables
from .summary import RESAMPLES, RESULTS, Summary

TEMPLATE = Path(__file__).with_name("page.md")
PAGE = Path(__file__).with_name("README.md")
PAPER_TABLES = {"flickr": published.TABLE_1, "news20": published.TABLE_5, "okvqa": {}, "propara": published.TABLE_3}


def render(results: Path) -> str:
    runs = {task: Summary.load(results / f"{task}.json") for task in tables.TASKS}
    sample = Summary.load(results / "okvqa_sample.json")
    findings = claims.findings(runs)
    propara = runs["propara"].facts
    fields = {
        "overview": tables.overview(runs, findings),
        "consistency": tables.consistency(runs),
        "verdicts": tables.verdicts(findings),
        "commands": tables.commands({**runs, "okvqa_sample": sample}),
        "paper_okvqa": tables.paper_okvqa(),
        "sample": tables.okvqa_sample(sample),
        "sample_rows": sample.facts["examples"],
        "sample_gold_against_rules": sample.facts["gold_against_rules"],
        "resamples": f"{RESAMPLES:,}",
        "negligible": 100 * claims.NEGLIGIBLE,
        "propara_paragraphs": propara["test_paragraphs"],
        "propara_recall": f"{100 * propara['candidate_recall']:.1f}",
        "propara_epoch": propara["epoch"],
        **{
            f"propara_dev_{kind}": f"{100 * share:.1f}"
            for kind, share in propara["dev_by_epoch"][propara["epoch"] - 1].items()
        },
    }
    for task, run in runs.items():
        fields[task] = tables.scores(run, PAPER_TABLES[task])
        fields[f"{task}_spread"] = tables.seed_spread(run)
        fields |= {f"{task}_{split}": f"{count:,}" for split, count in run.facts["examples"].items()}
        fields |= {f"{task}_{option}": value for option, value in run.run["options"].items()}
    return string.Template(TEMPLATE.read_text(encoding="utf-8")).substitute(fields)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.paper.page", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder of summaries")
    parser.add_argument("-o", "--output", type=Path, default=PAGE)
    options = parser.parse_args(arguments)
    options.output.write_text(render(options.results), encoding="utf-8")


if __name__ == "__main__":
    main()
