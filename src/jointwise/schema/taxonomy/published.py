"""Read a taxonomy as its publisher wrote it: a table, lines of paths, OBO or JSON.

A few tags are all that is needed, which does not repay a parser that brings a graph library with it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import InputError, SchemaError, TooLargeError, listing
from ...base.files import format_of, open_text, wrong_encoding
from ...base.tabular.opening import SUFFIXES, WORKBOOKS
from ..tables import Sources, load_table
from .graph import Taxonomy
from .tabular import HEADINGS, from_table
from .written import Line, NodeEntry, from_entries, from_paths, from_tree, split_path

# As in "3237 - Animals > Pets" and "gid://shopify/TaxonomyCategory/ap   : Animals".
_ID_AND_PATH = re.compile(r"(\S+)(?: +[-:] +|\t+)(.+)")
_COMMENT = re.compile(r"#+(\s|$)")
_NOTE = re.compile(r"#+[^\W\d]")  # as in "#version: 3", which is a comment only above the paths

_PART_OF = ("part_of", "BFO:0000050", "http://purl.obolibrary.org/obo/BFO_0000050")
_STANZA = re.compile(r"^(?=\[\w+\])", re.MULTILINE)
_TAG = re.compile(
    r"^[ \t]*(id|name|namespace|default-namespace|import|alt_id|is_a|relationship|is_obsolete|xref):[ \t]*(\S.*)",
    re.MULTILINE,
)
_WORD = re.compile(r"[^\s!{]+")
_BEFORE_COMMENT = re.compile(r"((?:\\.|[^\\])*?)\s*(?: !.*)?")
# An edge with this qualifier holds only in some context, such as one species.
_CONDITIONAL = re.compile(r"[^!]*\{[^}]*\bgci_(filler|relation)\b")

# Keys are compared in lower case and without underscores. Open Images has `LabelName` and `Subcategory`.
_ID = ("id", "labelname")
_NAME = ("name", "label", "title")
_PARENTS = ("parent", "parentid", "parents", "parentids")
_CHILDREN = ("childids", "children", "childrenids", "subcategory", "subcategories")
# Open Images lists classes here that are seen without their whole, so they are nodes but do not imply it.
_PARTS = ("part",)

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


def path_lines(text: str, separator: str) -> Iterator[Line]:
    lines = _without_comments(text, separator)
    matches = {row: match for row, line in lines.items() if (match := _ID_AND_PATH.fullmatch(line))}
    # A name may hold a dash too, but then it does not start nearly every line with a different word.
    has_ids = 2 * len({match[1] for match in matches.values()}) > len(lines)
    for row, line in lines.items():
        if has_ids and row not in matches:
            raise SchemaError(f"row {row} has no id before its path, as the others do; add one, or start it with '# '")
        key, path = matches[row].groups() if has_ids else ("", line)
        yield Line(row, split_path(path, separator, row), key)


def _without_comments(text: str, separator: str) -> dict[int, str]:
    """The lines that hold paths, by row."""
    lines: dict[int, str] = {}
    for row, line in enumerate(map(str.strip, text.split("\n")), 1):
        is_heading = not lines and _NOTE.match(line) and separator not in line
        if not line or _COMMENT.match(line) or is_heading:
            continue
        if line.startswith("#"):
            raise SchemaError(
                f"row {row}, {line!r:.80}, could be a path or a comment; put a space after the # of a comment, or "
                "for such names, give the paths in a table with the column `path`"
            )
        lines[row] = line
    return lines


class _Stanza(NamedTuple):
    """A stanza is one term of an OBO file."""

    row: int
    tags: defaultdict[str, list[str]]

    def words(self, tag: str) -> list[str]:
        """The first word of each line with this tag."""
        return [word for value in self.tags[tag] for word in _WORD.findall(value)[:1]]

    def word(self, tag: str, default: str = "") -> str:
        return next(iter(self.words(tag)), default)

    def edges(self, tag: str) -> list[list[str]]:
        """The words of each line with this tag that holds without a condition."""
        return [_WORD.findall(value) for value in self.tags[tag] if not _CONDITIONAL.match(value)]

    def name(self) -> str:
        match = _BEFORE_COMMENT.fullmatch(self.tags["name"][0]) if self.tags["name"] else None
        return re.sub(r"\\(.)", r"\1", match[1]) if match else ""


def from_obo(text: str, separator: str) -> Taxonomy:
    """Obsolete terms are no nodes, and an edge to a term that another file defines is left out."""
    header, stanzas, relations = _stanzas(text)
    obsolete = {key: term for key, term in stanzas.items() if term.word("is_obsolete") == "true"}
    terms = {key: term for key, term in stanzas.items() if key not in obsolete}
    usual_namespace = header.word("default-namespace")
    namespaces = {key: term.word("namespace", usual_namespace) for key, term in terms.items()}
    known = {*terms, *(former for term in terms.values() for former in term.words("alt_id"))}
    part_of = {*_PART_OF, *(key for key, relation in relations.items() if _means_part_of(relation))}

    def is_elsewhere(parent: str, child: str) -> bool:
        """Without an import, an unknown parent with its child's own prefix is a mistake, which is reported."""
        is_imported = bool(header.tags["import"]) or _prefix(parent) != _prefix(child)
        return parent not in known and (is_imported or parent in obsolete)

    def share_a_namespace(whole: str, part: str) -> bool:
        return len({namespaces.get(whole, ""), namespaces[part]} - {""}) < 2

    entries = []
    for key, term in terms.items():
        kinds = [words[0] for words in term.edges("is_a") if words]
        wholes = [words[1] for words in term.edges("relationship") if len(words) > 1 and words[0] in part_of]
        parents = [*kinds, *(whole for whole in wholes if share_a_namespace(whole, key))]
        parents = [parent for parent in parents if not is_elsewhere(parent, key)]
        entries.append(NodeEntry(term.row, key, term.name(), parents, former_ids=term.words("alt_id")))
    retired = {*obsolete, *(former for term in obsolete.values() for former in term.words("alt_id"))}
    return from_entries(entries, separator, retired - known)


def _stanzas(text: str) -> tuple[_Stanza, dict[str, _Stanza], dict[str, _Stanza]]:
    """The header, and the terms and the relations by id. Stanzas with the same id are one."""
    header = _Stanza(1, defaultdict(list))
    by_kind: dict[str, dict[str, _Stanza]] = defaultdict(dict)
    row = 1
    for number, lines in enumerate(_STANZA.split(text)):
        stanza = _Stanza(row, defaultdict(list)) if number else header
        for tag, value in _TAG.findall(lines):
            stanza.tags[tag].append(value)
        kind = lines.partition("]")[0].removeprefix("[") if number else ""
        first = by_kind[kind].setdefault(stanza.word("id"), stanza)
        if first is not stanza:
            for tag, values in stanza.tags.items():
                first.tags[tag] += values
        row += lines.count("\n")
    return header, by_kind["Term"], by_kind["Typedef"]


def _means_part_of(relation: _Stanza) -> bool:
    return relation.name() in ("part of", "part_of") or any(xref in _PART_OF for xref in relation.words("xref"))


def _prefix(key: str) -> str:
    """The ontology that an id belongs to, such as GO."""
    return key.rpartition(":")[0]


def from_json(text: str, separator: str) -> Taxonomy:
    try:
        document = json.loads(text, parse_int=str, parse_float=str)
        if isinstance(document, dict) and _is_tree_of_names(document):
            return from_tree(document, False, separator)
        nodes = document if isinstance(document, list) else [document]
        if nodes and _is_nested_by_name(nodes[0]):
            return from_paths(_paths(nodes, ()), separator)
    except (json.JSONDecodeError, RecursionError) as error:
        raise SchemaError(f"it is not JSON: {error}") from None
    return from_entries(_entries(nodes), separator)


def _key(key: str) -> str:
    return key.lower().replace("_", "")


def _values(node: dict[str, Any], keys: Sequence[str]) -> list[Any]:
    """The value of the first of these keys that has one, as a list."""
    fields = {_key(key): value for key, value in node.items()}
    value: Any = next((fields[key] for key in keys if fields.get(key)), [])
    return value if isinstance(value, list) else [value]


def _id_of(node: object) -> str:
    ids = _values(node, _ID) if isinstance(node, dict) else [node]
    return ids[0] if ids and isinstance(ids[0], str) else ""


def _is_tree_of_names(branch: object) -> bool:
    """Whether it is written as the key `tree` is. A key whose value is text describes a node instead."""
    if isinstance(branch, dict):
        return all(map(_is_tree_of_names, branch.values()))
    if isinstance(branch, list):
        return all(isinstance(entry, str) or _is_tree_of_names(entry) for entry in branch)
    return branch is None


def _is_nested_by_name(node: object) -> bool:
    return isinstance(node, dict) and not _id_of(node) and any(_key(key) in _CHILDREN for key in node)


def _paths(nodes: Sequence[Any], above: tuple[str, ...]) -> Iterator[Line]:
    for node in nodes:
        names = _values(node, _NAME) if isinstance(node, dict) else [node]
        if not names or not isinstance(names[0], str):
            raise SchemaError(f'a node under {" > ".join(above) or "the top"} has neither an "id" nor a "name"')
        path = (*above, names[0])
        yield Line(0, path)
        if isinstance(node, dict):
            yield from _paths(_values(node, _CHILDREN), path)


def _entries(listed: Sequence[Any]) -> list[NodeEntry]:
    nodes, entries = list(listed), []
    for row, node in enumerate(nodes, 1):  # which grows by the nodes that are written in place
        if not isinstance(node, dict) or not _id_of(node):
            raise SchemaError(f'node {row} is not an object with an "id", and its "child_ids" or its "parent"')
        names = _values(node, _NAME)
        children = _values(node, _CHILDREN)
        nodes += [inner for inner in (*children, *_values(node, _PARTS)) if isinstance(inner, dict)]
        name = str(names[0]) if names else ""
        parents = list(map(_id_of, _values(node, _PARENTS)))
        entries.append(NodeEntry(row, _id_of(node), name, parents, list(map(_id_of, children))))
    keys = dict.fromkeys(key for node in nodes for key in node)
    if entries and not any(_key(key) in (*_PARENTS, *_CHILDREN) for key in keys):
        raise SchemaError(f'no node has a "parent", "child_ids" or "children"; their keys are {listing(keys)}')
    return entries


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
            text = file.read(_MOST_CHARACTERS + 1)
            if "\0" in text:
                raise wrong_encoding(path, file.encoding)
    except InputError as error:
        raise SchemaError(str(error)) from None
    if len(text) > _MOST_CHARACTERS:
        raise TooLargeError(f"{path} is longer than {_MOST_CHARACTERS:,} characters")
    return text.removeprefix("\ufeff")
