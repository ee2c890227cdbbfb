"""Read a taxonomy as its publisher wrote it: a table, lines of paths, OBO or JSON."""

import re
from pathlib import Path

from ...base.errors import InputError, SchemaError, TooLargeError
from ...base.tabular.opening import SUFFIXES, WORKBOOKS
from ...base.text_input import format_of, open_text, wrong_encoding
from ..tables import Sources, load_table
from .graph import Taxonomy
from .json_nodes import from_json
from .lines import path_lines
from .obo import from_obo
from .tabular import HEADINGS, from_table
from .written import from_paths

_MOST_CHARACTERS = 200_000_000
# By format: its extensions, and how its text starts. Most of these are full of `>`, and so could pass for paths.
_FORMATS = {
    "OBO": ((".obo",), r"format-version:|\[Term\]"),
    "JSON": ((".json",), r'(\[\s*)?\{\s*"'),
    "RDF Turtle (SKOS or OWL)": ((".ttl", ".n3", ".nt", ".nq", ".trig"), r"@prefix|@base|(PREFIX|BASE) .*<|<\w+://"),
    "XML (RDF, SKOS, OWL or HTML)": ((".xml", ".rdf", ".html", ".htm"), r"<[?!]|<[A-Za-z][\w:]*(>|\s+[\w:]+=)"),
    "OWL": ((".owl", ".ofn", ".omn", ".owx"), r"(Prefix|Ontology)(\(|:\s.*<)"),
    "JSON-LD": ((".jsonld",), None),
    "JSON Lines": ((".jsonl", ".ndjson"), None),
    "YAML": ((".yaml", ".yml"), None),
    "a Graphviz graph": ((".dot", ".gv"), r"(strict )?digraph\b.*\{"),
}
_COMMENTS = re.compile(r"(?:\s|#.*)*+")


def from_file(name: str, columns: object, separator: str, sources: Sources) -> Taxonomy:
    path = sources.folder / name
    is_table = format_of(path) in (*SUFFIXES, *WORKBOOKS)
    table = load_table(name, sources, HEADINGS) if is_table else None
    text = "" if is_table else _read(path, sources)
    try:
        if table is not None:
            return from_table(table, columns, separator, path.name)
        if columns is not None:
            raise SchemaError(f"`columns` is for a table, whose name ends in {', '.join(SUFFIXES)}")
        return _from_text(text, _format(path, text), separator)
    except SchemaError as error:
        raise SchemaError(f"{path}: {error}") from None


def _format(path: Path, text: str) -> str | None:
    """The format that the extension names, or else that the text starts in. It is None for lines of paths."""
    comments = _COMMENTS.match(text)
    opening = text[comments.end() if comments else 0 :][:1000]
    by_name = [name for name, (suffixes, _) in _FORMATS.items() if format_of(path) in suffixes]
    by_text = [name for name, (_, start) in _FORMATS.items() if start and re.match(start, opening)]
    return next(iter(by_name + by_text), None)


def _from_text(text: str, format_name: str | None, separator: str) -> Taxonomy:
    if format_name == "OBO":
        return from_obo(text, separator)
    if format_name == "JSON":
        return from_json(text, separator)
    if format_name:
        raise SchemaError(
            f"it is {format_name}, which is not read as a hierarchy; export it as OBO, as lines of paths, or as a "
            "table of id, parent and name"
        )
    taxonomy = from_paths(path_lines(text, separator), separator)
    if taxonomy.is_flat:
        raise SchemaError(
            f"no line has the separator {separator!r}, so no node has a parent; write each node's whole path, or set "
            f"`separator`. If it is a table, end its name in {', '.join(SUFFIXES)}"
        )
    return taxonomy


def _read(path: Path, sources: Sources) -> str:
    sources.files.append(path)
    try:
        with open_text(path, sources.encodings) as file:
            if "\0" in (text := file.read(_MOST_CHARACTERS + 1)):
                raise wrong_encoding(path, file.encoding)
    except InputError as error:
        raise SchemaError(str(error)) from None
    if len(text) > _MOST_CHARACTERS:
        raise TooLargeError(f"{path} is longer than {_MOST_CHARACTERS:,} characters")
    return text.removeprefix("\ufeff")
