"""Read JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, first_repeat

SUFFIXES = (".jsonl", ".ndjson")


def read(paths: Sequence[Path]) -> tuple[list[Any], list[Any], list[str]]:
    """The records of all the files, their ids, and the file and line of each."""
    records, ids, places = [], [], []
    seen: dict[str, str] = {}
    for path in paths:
        for number, line in _lines(path):
            place = f"{path}, line {number}"
            record = _parse(line, place)
            if not isinstance(record, dict) or type(record.get("id")) not in (str, int, float):
                raise InputError(f'{place}: each line must be an object with an "id" that is text or a number')
            if (key := str(record["id"])) in seen:
                raise InputError(f"{place}: the id {record['id']!r} is also at {seen[key]}")
            seen[key] = place
            records.append(record)
            ids.append(record["id"])
            places.append(place)
    return records, ids, places


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {first_repeat(key for key, _ in pairs)!r} is there twice")
    return found


def _parse(line: str, place: str) -> object:
    try:
        return json.loads(line, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}: not one whole JSON object ({error.msg}, column {error.pos + 1})") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: {error}") from None
