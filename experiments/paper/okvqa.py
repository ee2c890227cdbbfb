"""The OK-VQA pipeline (Table 2): a linear head a level with None subsampled, and two-stage decoding to compare with.

An object's vector comes from the column `features`. Without that column, `title` and `text` are encoded in its place.
"""

from collections.abc import Sequence

import torch

from . import command, hierarchy
from .features import text_features


def main(arguments: Sequence[str] | None = None) -> None:
    parser = hierarchy.parser_for("okvqa", __doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="the encoder of texts")
    parser.add_argument("--tokens", type=command.positive, default=64, help="where a text is cut")
    parser.add_argument("--stop", choices=["leaf", "anywhere"], default="anywhere", help="where a path may end")
    options = parser.parse_args(arguments)
    cache = command.start(options)
    examples = hierarchy.read_examples(options.data)
    if "features" in examples:
        features = torch.tensor(examples["features"], dtype=torch.float32)
    else:
        texts = [f"{title}. {text}" for title, text in zip(examples["title"], examples["text"], strict=True)]
        features = text_features(
            texts, cache, options.device, model=options.model, tokens=options.tokens, pooling="mean"
        )
    hierarchy.run(options, cache, examples, features, sequential="two-stage", stop=options.stop, subsample_none=True)


if __name__ == "__main__":
    main()
