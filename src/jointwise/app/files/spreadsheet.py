"""Keep text from running as a formula when a spreadsheet opens a CSV file."""

import re

# Numbers and bare signs, such as -1 and -, are safe as they are.
_FORMULA = re.compile(r"'*(?![+-]+$|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)\s*[=+\-@]")


def guarded(text: str) -> str:
    """The text behind an apostrophe, if it could be taken for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text
