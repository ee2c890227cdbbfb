"""Decode the few scored OK-VQA rows that the DomiKnowS authors published. As in their rules, paths reach a leaf."""

from collections.abc import Sequence

from . import command, hierarchy
from .decoding import evaluate
from .summary import METHODS


def main(arguments: Sequence[str] | None = None) -> None:
    options = command.parser_for("okvqa_sample", __doc__).parse_args(arguments)
    cache = command.start(options)
    report = evaluate(hierarchy.write_schema(options.data, "leaf", cache), options.data / "scores" / "sample")
    reported = {**report["methods"], "sequential": report["methods"]["two-stage"]}
    methods = {
        method: {
            **{key: reported[method][key] for key in ("set_correctness", "consistent")},
            "accuracy": {level: figures["accuracy"] for level, figures in reported[method]["decisions"].items()},
        }
        for method in METHODS
        if method in reported  # there is no dev set to measure accuracies on, or to learn from
    }
    facts = {"examples": report["examples"], "gold_against_rules": report["gold"]["examples_against_rules"]}
    command.finish(options, cache, facts=facts, methods=methods, gains={})


if __name__ == "__main__":
    main()
