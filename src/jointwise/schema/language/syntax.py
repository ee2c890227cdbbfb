"""Turn rule text into Python's syntax tree, allowing names that Python does not."""

import ast
import keyword
import re
import warnings

from ...base.errors import SchemaError

_OUR_KEYWORDS = {"and", "or", "not", "in", "for", "if", "else", "is", "True", "False", "None"}
_TOKEN = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|`([^`]+)`|([^\W\d]\w*)""")
_ESCAPED = "_jointwise_"
_LONGEST_QUOTE = 80
_LONGEST_EXPRESSION = 200_000


def parse_expression(text: str) -> ast.expr:
    """Parse an expression, which may span lines."""
    return _parse(text, "(", "\n)")


def parse_loops(text: str) -> list[ast.comprehension]:
    """Parse `i in axis, r in table`."""
    body = text.strip()
    # Python reads `a in x, b in y` as a tuple of comparisons, and `a, b in x` as a name and then a comparison.
    parsed = _parse(body, "[", "\n]") if " for " not in _escape(body) else None
    if not isinstance(parsed, ast.List):
        generator = _parse(body, "(0 for ", "\n)")
        if isinstance(generator, ast.GeneratorExp):
            return generator.generators
    loops: list[ast.comprehension] = []
    names: list[ast.expr] = []
    for part in parsed.elts if isinstance(parsed, ast.List) else ():
        if isinstance(part, ast.Compare) and [type(operator) for operator in part.ops] == [ast.In]:
            target = ast.Tuple([*names, part.left]) if names else part.left
            loops.append(ast.comprehension(target, part.comparators[0], [], 0))
            names = []
        else:
            names.append(part)
    if names or not loops:
        raise SchemaError(f"expected loops such as 't in step, r in table', not {shorten(text)!r}")
    return loops


def name_of(identifier: str) -> str:
    """The name as the user wrote it."""
    if re.fullmatch(_ESCAPED + "([0-9a-f]{2})+", identifier):
        return bytes.fromhex(identifier.removeprefix(_ESCAPED)).decode(errors="replace")
    return identifier


def quote(node: ast.AST) -> str:
    """The expression, short enough for a message."""
    return "`" + shorten(re.sub(_ESCAPED + "([0-9a-f]{2})+", lambda match: name_of(match[0]), ast.unparse(node))) + "`"


def shorten(text: str, longest: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def _escape(text: str) -> str:
    """Hide `quoted names`, keywords such as `class`, and non-ASCII names (which Python normalises) as identifiers."""

    def escaped(match: re.Match[str]) -> str:
        string, quoted, word = match.groups()
        plain = word and word.isascii() and not word.startswith(_ESCAPED)
        if string or (plain and (word in _OUR_KEYWORDS or not keyword.iskeyword(word))):
            return match[0]
        return f"\f{_ESCAPED}{(quoted or word).encode(errors='replace').hex()}\f"  # kept apart from what touches it

    if len(text) > _LONGEST_EXPRESSION:
        raise SchemaError(
            f"the expression is longer than {_LONGEST_EXPRESSION:,} characters; "
            "write a long sum as sum(... for ...), and move lists to a table"
        )
    return _TOKEN.sub(escaped, text)


def _parse(text: str, opening: str, closing: str) -> ast.expr:
    if not text.strip():
        raise SchemaError("the expression is empty")
    escaped = _escape(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(opening + escaped + closing, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise SchemaError(f"cannot read {shorten(text.strip())!r}: {_hint(text, error)}") from None
    except (RecursionError, MemoryError):
        raise SchemaError("the expression is nested too deeply; write a long sum as sum([a, b, ...])") from None


def _hint(text: str, error: Exception) -> str:
    code = _TOKEN.sub("x", text)
    if re.search("[\u2018\u2019\u201c\u201d]", code):
        return "use straight quotes around labels"
    if re.search(r"->|=>", code):
        return "write an implication with the rule's `if` and `then`"
    if re.search(r"&&|\|\||!(?!=)", code):
        return "write `and`, `or` and `not` as words"
    if re.search(r"(?<![=!<>])=(?!=)", code) and "(" not in code:
        return "compare with `==`"
    return str(getattr(error, "msg", error))
