"""Read JSON Lines."""

import json
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...base.errors import InputError, JointwiseWarning, TooLargeError, first_repeat
from ...base.files import STANDARD_INPUT, Encodings, open_text, wrong_encoding
from .chunks import BadRow, RecordChunk, Reject
from .spool import IdStore

SUFFIXES = (".jsonl", ".ndjson")
LONGEST_LINE = 50_000_000
TEXT_A_CHUNK = 4_000_000


def chunks(
    paths: Sequence[Path], id_keys: Sequence[str], encodings: Encodings, most_rows: int, reject: Reject
) -> Generator[RecordChunk, None, None]:
    with IdStore() as seen:
        held, text = [], 0
        for place, line in _lines(paths, encodings):
            name = None
            try:
                record = _parse(line)
                name = _id_of(record, id_keys)
                if not seen.add([(str(name), place.encode(errors="replace"))]):
                    raise InputError(f"the id {name!r} is also at {seen.get(str(name)).decode()}")
            except InputError as error:
                reject(BadRow(name, f"{place}: {error}", line))
                continue
            held.append((name, record, place, line))
            text += len(line)
            if text >= TEXT_A_CHUNK or len(held) >= most_rows:
                yield _chunk(held)
                held, text = [], 0
        if held:
            yield _chunk(held)


def _chunk(held: Sequence[tuple[Any, Any, str, str]]) -> RecordChunk:
    ids, records, places, lines = map(list, zip(*held, strict=True))
    return RecordChunk(ids=ids, records=records, places=places, lines=lines)


def _lines(paths: Sequence[Path], encodings: Encodings) -> Iterator[tuple[str, str]]:
    for path in paths:
        number = 0
        source = "standard input" if path == STANDARD_INPUT else str(path)
        is_empty = True
        with open_text(path, encodings) as file:
            while line := file.readline(LONGEST_LINE + 1):
                number += 1
                line = line.removesuffix("\n")
                if len(line) > LONGEST_LINE:
                    raise TooLargeError(f"{source}, line {number}: it is longer than {LONGEST_LINE:,} characters")
                if number == 1 and "\0" in line:
                    raise wrong_encoding(path, file.encoding)
                # Files that were joined together may each have brought a byte order mark.
                if line := line.lstrip("\ufeff").strip():
                    is_empty = False
                    yield f"{source}, line {number}", line
        if is_empty:
            warnings.warn(f"{source} is empty, so it gives no examples", JointwiseWarning, 2)


def _id_of(record: object, keys: Sequence[str]) -> Any:
    name = next((record[key] for key in keys if key in record), None) if isinstance(record, dict) else None
    if type(name) not in (str, int, float) or name != name or name in (float("inf"), float("-inf")):
        raise InputError(
            f'each line must be an object with an "{keys[0]}" that is text or a number; --id-column names another key'
        )
    return name


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {first_repeat(key for key, _ in pairs)!r} is there twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _parse(line: str) -> object:
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise InputError(f"not one whole JSON object ({error.msg}, column {error.pos + 1})") from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except ValueError as error:
        raise InputError(str(error)) from None
