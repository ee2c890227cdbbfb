"""20News (Table 5): frozen BERT's CLS token, a head a level, and bottom-up decoding to compare with."""

import re
from collections.abc import Sequence

from . import command, hierarchy
from .features import text_features

ATTRIBUTION = re.compile(r"(?im)^.*(?:\bin article\b.*|\b(?:writes|wrote|says):\s*)$")
WORD = re.compile(r"[^\W_]+(?:'\w+)?[.?]?")


def prose(post: str) -> str:
    """A post's words alone. Attribution lines, addresses and quotation marks would fill most of a short input."""
    chunks = (chunk for chunk in ATTRIBUTION.sub("", post).split() if "@" not in chunk)
    return " ".join(word for chunk in chunks for word in WORD.findall(chunk))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = hierarchy.parser_for("news20", __doc__)
    parser.add_argument("--model", default="google-bert/bert-base-uncased", help="a Hugging Face name or a folder")
    parser.add_argument("--tokens", type=command.positive, default=48, help="where a post is cut; the paper has 512")
    parser.add_argument("--verbatim", action="store_true", help="keep attribution lines, addresses and punctuation")
    parser.add_argument("--hidden", type=command.positive, default=256, help="the width inside level 1's head")
    options = parser.parse_args(arguments)
    cache = command.start(options)
    examples = hierarchy.read_examples(options.data)
    texts = examples["text"] if options.verbatim else [prose(post) for post in examples["text"]]
    features = text_features(texts, cache, options.device, model=options.model, tokens=options.tokens, pooling="cls")
    hierarchy.run(options, cache, examples, features, sequential="bottom-up", top_hidden=options.hidden)


if __name__ == "__main__":
    main()
