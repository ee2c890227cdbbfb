"""Read .npy and .npz files a chunk at a time, and never through pickle."""

import shutil
import warnings
import zipfile
import zlib
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array, Floats
from ...base.errors import InputError, JointwiseWarning, TooLargeError, unknown
from ...base.names import respelt
from ...decoding.inputs.batch import as_scores
from ...decoding.inputs.labels import label_names, refuse_unknown_model
from ...schema.language.vocabulary import DecisionSpec
from ...schema.model import Model
from .chunks import ArrayChunk, BadRow, Reject, declared_a_chunk, rows_a_chunk
from .spool import IdStore

SUFFIXES = (".npy", ".npz")


def array_names(model: Model) -> list[str]:
    """What may come beside the scores: ids, the labels of the columns, and an axis's lengths and skip mask."""
    return [
        "id",
        *(f"{name}_labels" for name in model.sources),
        *(f"{axis}_{what}" for axis in model.axes.names for what in ("lengths", "skip")),
    ]


class Stored(NamedTuple):
    """This is one array on disk."""

    file: Path
    origin: str  # how a message names it

    def mapped(self) -> Array:
        """Mapping it anew for each chunk lets go of the pages that the last one read."""
        try:
            array: Array = np.lib.format.open_memmap(self.file, "r")  # type: ignore[no-untyped-call,unused-ignore]
        except (ValueError, EOFError, OSError, OverflowError) as error:
            if "objects" in str(error):
                cause = "it holds Python objects, which only pickle could load; save text with .astype(str)"
                raise InputError(f"{self.origin}: {cause}") from None
            raise InputError(f"{self.origin}: not a whole .npy array: {error}") from None
        if not array.ndim:
            raise InputError(f"{self.origin} is a single value, not an array")
        return array

    def read(self, rows: slice) -> Array:
        array = self.mapped()[rows]
        return np.array(array, array.dtype.newbyteorder("="), order="C", subok=False)


def unpacked(model: Model, archive: Path, scratch: Path) -> dict[str, Stored]:
    """The arrays of an .npz file that the schema has a use for."""
    wanted = [*model.sources, *model.factors, *array_names(model)]
    found = {}
    try:
        with zipfile.ZipFile(archive) as members:
            for number, member in enumerate(members.infolist()):
                name = respelt([member.filename.removesuffix(".npy")], wanted)[0]
                if name in wanted:
                    if member.file_size > shutil.disk_usage(scratch).free:
                        raise TooLargeError(f"{archive}: {name} is too large to unpack in {scratch.parent}")
                    found[name] = Stored(scratch / f"{number}.npy", f"{archive} ({name})")
                    with members.open(member) as packed, found[name].file.open("wb") as copy:
                        shutil.copyfileobj(packed, copy)
                else:
                    refuse_unknown_model(model, name)
                    warnings.warn(f"{archive}: ignoring the {unknown('array', name, wanted)}", JointwiseWarning, 2)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{archive}: cannot unpack it: {error}") from None
    return found


class Arrays:
    """Rows go by position. Without an array `id`, an example's id is its row number from 0."""

    def __init__(self, model: Model, stored: Mapping[str, Stored], reject: Reject) -> None:
        self._model, self._reject = model, reject
        shapes = {name: array.mapped().shape for name, array in stored.items()}
        sources = self._sources = {name: source for name, source in model.sources.items() if name in stored}
        given = {name: stored[f"{name}_labels"] for name in sources if f"{name}_labels" in stored}
        self._by_row = [name for name in given if len(shapes[f"{name}_labels"]) > 1]
        for name in self._by_row:
            spec, array = sources[name], given.pop(name)
            wanted = shapes[name] if spec.per_cell else (shapes[name][0], shapes[name][-1])
            if spec.labels or shapes[f"{name}_labels"] != wanted:
                each = "" if spec.labels else f", or shaped {list(wanted)}"
                raise InputError(f"{array.origin} must be a list with the label of each column{each}")
        self.labels = {name: spec.labels for name, spec in sources.items() if spec.labels and not spec.votes}
        self.labels |= {name: label_names(_texts(array.read(slice(None))), name) for name, array in given.items()}
        for name, source in sources.items():
            if name not in self.labels and name not in self._by_row and not source.votes:
                raise InputError(f"{name} has per-example labels, so its array needs another, called {name}_labels")
        self.shared: dict[str, Floats] = {
            name: as_scores(stored[name].read(slice(None)), stored[name].origin)
            for name, factor in model.factors.items()
            if name in stored and len(shapes[name]) == len(factor.cells)
        }
        self._stored = {
            name: array for name, array in stored.items() if name not in self.shared and array not in given.values()
        }
        first = next(iter(sources))
        self.size = shapes[first][0]
        for name, array in self._stored.items():
            if shapes[name][0] != self.size:
                raise InputError(
                    f"{array.origin} has {shapes[name][0]} rows, but {stored[first].origin} has {self.size}"
                )
            if name == "id" and (len(shapes[name]) > 1 or array.mapped().dtype.kind not in "iuUS"):
                raise InputError(f"{array.origin} must be a list of whole numbers or of text")
        self._step = min(
            rows_a_chunk(sum(int(np.prod(shapes[name][1:])) for name in self._stored)), declared_a_chunk(model)
        )

    def has(self, name: str) -> bool:
        return name in self._stored or name in self.shared

    def chunks(self) -> Generator[ArrayChunk, None, None]:
        with IdStore() as seen:
            for start in range(0, self.size, self._step):
                chunk = self._chunk(slice(start, min(start + self._step, self.size)))
                entries = (
                    [(str(name), b"%d" % row) for row, name in enumerate(chunk.ids, start + 1)]
                    if "id" in self._stored
                    else []
                )
                after = 0
                for at, (name, row) in enumerate(entries if seen.add(entries) < len(entries) else ()):
                    first = seen.get(name)
                    if first != row:
                        reason = f"the id {chunk.ids[at]!r} is in both row {int(first)} and row {int(row)}"
                        self._reject(BadRow(chunk.ids[at], f"{self._stored['id'].origin}: {reason}", chunk.input(at)))
                        yield chunk.part(slice(after, at))
                        after = at + 1
                yield chunk.part(slice(after, None))

    def _chunk(self, rows: slice) -> ArrayChunk:
        model = self._model
        numbers = np.arange(rows.start, rows.stop)
        arrays = {name: array.read(rows) for name, array in self._stored.items()}
        scored = [name for name in (*self._sources, *model.factors) if name in arrays]
        return ArrayChunk(
            ids=_texts(arrays.get("id", numbers)).tolist(),
            scores={name: self._scores(name, arrays[name]) for name in scored},
            origins={name: (self._stored[name].origin, numbers) for name in self._sources},
            labels=self.labels,
            example_labels={
                name: _without_padding(self._sources[name], arrays[f"{name}_labels"]) for name in self._by_row
            },
            shared=self.shared,
            lengths={axis: arrays[f"{axis}_lengths"] for axis in model.axes.names if f"{axis}_lengths" in arrays},
            skip={axis: arrays[f"{axis}_skip"] for axis in model.axes.names if f"{axis}_skip" in arrays},
        )

    def _scores(self, name: str, array: Array) -> Array:
        are_votes = name in self._sources and self._sources[name].votes
        return _texts(array) if are_votes else as_scores(array, self._stored[name].origin)


def _without_padding(spec: DecisionSpec, labels: Array) -> Sequence[Any]:
    """An array of text cannot hold None, so empty text fills the ends of the shorter lists."""
    texts = _texts(labels).astype(str)
    there = np.logical_or.accumulate(texts[..., ::-1] != "", axis=-1)[..., ::-1]
    if spec.per_cell:
        return list(np.where(there, texts.astype(object), np.array(None)))
    return [row[kept].tolist() for row, kept in zip(texts, there, strict=True)]


def _texts(array: Array) -> Array:
    return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
