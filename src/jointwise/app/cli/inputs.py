"""Load what a command names, keeping track of the files so that no output replaces one."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...analysis.learning.fit import STEPS, refuse_large_dev
from ...analysis.learning.no_gold import STEPS_WITHOUT_GOLD
from ...api.decoder import Decoder
from ...api.schema import Schema
from ...base.errors import InputError, unknown
from ...base.files import STANDARD_INPUT, Encodings
from ...base.ids import id_key
from ...decoding.across.groups import regrouped
from ...decoding.inputs.batch import Batch, joined
from ...decoding.runner import Runtime
from ..files.answers import SUFFIXES, check_destination
from ..files.reading import FileOptions
from ..files.scores import Scores
from ..streaming.job import read_chunk
from ..streaming.tied import whole_groups
from .show import progress_bar


class CommandInputs:
    """A command is a `Decoder`, made with its options, and fed from files."""

    def __init__(self, schema: Path, reading: FileOptions, **options: Any) -> None:
        self.decoder = Decoder(Schema._read(schema, reading.encodings), **options)
        self.model, self._reading = self.decoder.schema._model, reading
        self.files = [*self.model.files, *filter(None, [options.get("weights")])]

    @property
    def runtime(self) -> Runtime:
        return self.decoder._runtime

    def scores(self, arguments: list[str], with_gold: bool = False, pins: Path | None = None) -> Scores:
        scores = Scores(self.model, arguments, self._reading, with_gold, pins)
        if [*self.files, *scores.files].count(STANDARD_INPUT) > 1:
            raise InputError("standard input (-) can be read only once")
        self.files += scores.files
        return scores

    def batches(self, scores: Scores) -> Iterator[Batch]:
        return (read_chunk(self.runtime, chunk, tolerant=False)[0] for chunk in scores.chunks())

    def whole(self, dev: Scores) -> Batch:
        chunks, size = [], 0
        with dev:
            for batch in self.batches(dev):
                chunks.append(batch)
                size += sum(block.values.size for group in batch.groups for block in group.blocks.values())
                refuse_large_dev(size)
        return regrouped(joined(chunks)) if self.model.across else joined(chunks)

    def example(self, scores: Scores, wanted: str) -> tuple[Batch, int]:
        """The chunk that holds an id, and its row there."""
        near: list[str] = []
        wanted = id_key(wanted)
        with scores:
            pieces = whole_groups(self.runtime, scores.chunks()) if self.model.across else scores.chunks()
            for piece in pieces:
                ids = [id_key(str(each)) for each in piece.ids or ()]
                if wanted in ids:
                    batch = piece if isinstance(piece, Batch) else read_chunk(self.runtime, piece, tolerant=False)[0]
                    return batch, ids.index(wanted)
                near = near or ids
        raise InputError(unknown("id", wanted, near))

    def check_destinations(self, *paths: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
        named = [path for path in paths if path]
        if len({path.resolve() for path in named}) < len(named):
            raise InputError(f"two outputs would both be {named[0]}")
        for path in named:
            check_destination(path, self.files, suffixes)

    def dev(self, arguments: list[str] | None) -> Scores | None:
        """Note the files of a fit, which can be slow, so that outputs can be checked before it."""
        return self.scores(arguments, with_gold=True) if arguments else None

    def fit(self, dev: Batch, **options: Any) -> None:
        with progress_bar("Fitting", STEPS if dev.gold else STEPS_WITHOUT_GOLD) as advance:
            self.decoder._fit(dev, **options, progress=advance)

    def fitted(self, dev: Scores | None, **options: Any) -> Runtime:
        if dev:
            batch = self.whole(dev)
            self.fit(batch, **(options if batch.gold else {}))
            if not batch.gold:
                print("note: --dev has no gold, so the weights were fitted on its scores alone", file=sys.stderr)
        self.runtime.weighting.require_fit(self.model.decisions)
        return self.runtime


def weighting_options(
    name: str | None, dev: list[str] | None, weights: Path | None, accuracy: list[str] | None, exponent: float
) -> dict[str, Any]:
    """The flags that choose a weighting, as options of `Decoder`."""
    if weights and dev:
        raise InputError("--weights is the weighting 'learned', already fitted; drop --dev and --weighting")
    name = name or ("learned" if dev else None)
    return {"weighting": name, "weights": weights, "accuracy": parse_accuracy(accuracy), "accuracy_exponent": exponent}


def reading(
    encodings: list[str] | None, id_column: str | None, columns: list[str] | None, by_position: bool
) -> FileOptions:
    by_file = {file: name for file, _, name in (argument.rpartition("=") for argument in encodings or ())}
    named = (argument.rpartition("=") for argument in columns or ())
    headers = [(file, [name.strip() for name in names.split(",")]) for file, _, names in named]
    return FileOptions(Encodings(by_file.pop("", "utf-8"), by_file), id_column, headers, by_position)


def parse_accuracy(arguments: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(share) for name, _, share in (argument.rpartition("=") for argument in arguments or ())}
    except ValueError:
        raise InputError("--accuracy takes NAME=FRACTION, such as level1=0.9") from None
