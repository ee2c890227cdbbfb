"""A schema's keys as plain data that needs no file: what a pickle of it holds.

Nothing here lists the keys, so one that is added to the format is carried too.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from ..base.errors import SchemaError
from ..base.files import scratch_folder
from ..base.frames import is_frame
from .document import is_null
from .language.vocabulary import Table
from .tables import Sources

_MOST_DEPTH = 250


def plain_keys(document: object) -> Any:
    """A copy in mappings, lists, text and numbers. Tables stay as they were given, for `load_table` to read."""
    if not isinstance(document, Mapping):
        return document
    return {_plain(key, 0): value if key == "tables" else _plain_value(value, 0) for key, value in document.items()}


def _plain_value(value: object, depth: int) -> object:
    """YAML's null is no value after a key, but a label as a key or in a list."""
    return None if is_null(value) else _plain(value, depth)


def _plain(value: Any, depth: int) -> Any:
    if depth > _MOST_DEPTH:
        raise SchemaError(f"the schema is more than {_MOST_DEPTH} levels deep")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Table):
        return {name: [row[name] for row in value.rows] for name in value.columns}
    if fields := _fields_of_part(type(value)):  # type: ignore[arg-type]
        value = {key: getattr(value, name) for key, name in fields if getattr(value, name) is not None}
    if isinstance(value, dict | Mapping):
        return {
            key if key is None else str(key): entry if _stays(entry) else _plain_value(entry, depth + 1)
            for key, entry in value.items()
        }
    if isinstance(value, bytes | set | frozenset):  # these are refused later, where the message can say what is wanted
        return value
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(entry, depth + 1) for entry in value]
    return fspath(value) if isinstance(value, PathLike) else str(value)


def _stays(entry: object) -> bool:
    return entry is None or type(entry) is str or is_frame(entry)


@lru_cache(maxsize=64)
def _fields_of_part(kind: type) -> list[tuple[str, str]]:
    """Each key and attribute of a Decision, a Rule or the like. A user's dataclass is a label, and has none."""
    is_ours = any(base.__module__.partition(".")[0] == "jointwise" for base in kind.__mro__)
    if not (is_ours and dataclasses.is_dataclass(kind)):
        return []
    return [(field.name.rstrip("_"), field.name) for field in dataclasses.fields(kind)]


class Keys:
    """The keys that a schema was built from, with all that was read for them."""

    def __init__(self, keys: Mapping[str, Any], sources: Sources) -> None:
        self._keys = {name: dict(part) if isinstance(part, Mapping) else part for name, part in keys.items()}
        self._files: list[dict[str, Any]] = []
        read = {id(source): table for source, table in sources.tables}
        for name, part in self._keys.items():
            for key, value in part.items() if isinstance(part, dict) else ():
                if isinstance(value, str) and name != "tables" and key != "edges":
                    # Any other file has a format of its own, so it is kept as it is.
                    path = sources.folder / value
                    if path in sources.files:
                        file = {"name": path.name, "encoding": sources.encodings.of(path), "bytes": path.read_bytes()}
                        self._files.append({"under": name, "key": key, **file})
                elif id(value) in read:
                    part[key] = read[id(value)]

    def stored(self) -> dict[str, Any]:
        return {"keys": _plain(self._keys, 0), "files": self._files}


@contextmanager
def unpacked(keys: dict[str, Any], files: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], dict[str, str]]]:
    """What `Keys.stored` gave, with its files on disk for the length of the block; and their encodings."""
    if not files:
        yield keys, {}
        return
    keys, encodings = deepcopy(keys), {}
    with scratch_folder() as folder:
        for number, file in enumerate(files):
            path = Path(folder, str(number), Path(file["name"]).name)
            path.parent.mkdir()
            path.write_bytes(file["bytes"])
            keys[file["under"]][file["key"]], encodings[str(path)] = str(path), file["encoding"]
        yield keys, encodings
