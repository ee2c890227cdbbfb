"""Load what a command names, keeping track of the files so that no output replaces one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...analysis.learning.fit import learn, measure_accuracy, refuse_large_dev
from ...api.schema import Schema
from ...base.errors import InputError, unknown
from ...base.text_input import STANDARD_INPUT, Encodings
from ...decoding.inputs.batch import Batch, joined
from ...decoding.runner import Options, Runtime
from ...decoding.sequential import turns_of
from ...decoding.weighting import LOG, Learned, Weighting
from ...decoding.weights_file import load_weights
from ..files.destination import SUFFIXES, check_destination
from ..files.reading import Reading
from ..files.scores import Scores
from ..streaming.screening import read_chunk
from .show import progress_bar


class Inputs:
    def __init__(self, schema: Path, options: Options, reading: Reading, sequential: str | None = None) -> None:
        self.model, self._reading = Schema._read(schema, reading.encodings)._model, reading
        self.files = list(self.model.files)
        self.runtime = Runtime(
            self.model, LOG, replace(options, sequential=turns_of(self.model, sequential) if sequential else ())
        )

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
        return joined(chunks)

    def example(self, scores: Scores, wanted: str) -> tuple[Batch, int]:
        """The chunk that holds an id, and its row there."""
        near: list[str] = []
        with scores:
            for chunk in scores.chunks():
                if wanted in (ids := list(map(str, chunk.ids))):
                    return read_chunk(self.runtime, chunk, tolerant=False)[0], ids.index(wanted)
                near = near or ids
        raise InputError(unknown("id", wanted, near))

    def check_destinations(self, *paths: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
        named = [path for path in paths if path]
        if len({path.resolve() for path in named}) < len(named):
            raise InputError(f"two outputs would both be {named[0]}")
        for path in named:
            check_destination(path, self.files, suffixes)

    def weights(self, path: Path) -> Learned:
        return load_weights(self.model, path)

    def fitting(self, dev: list[str] | None, weights: Path | None) -> Scores | None:
        """Note the files of a fit, which can be slow, so that outputs can be checked before it."""
        self.files += [weights] if weights else []
        return self.scores(dev, with_gold=True) if dev else None

    def learn(
        self, dev: Batch, metric: str = "set_correctness", penalties: bool = False, nones: list[str] | None = None
    ) -> Learned:
        with progress_bar("Fitting", None):
            return learn(self.runtime, dev, metric, penalties, nones)

    def weighted(
        self, name: str | None, dev: Scores | None, weights: Path | None, accuracy: list[str] | None, exponent: float
    ) -> Runtime:
        name = name or ("learned" if dev or weights else "log")
        weighting = Weighting.parse(name, self.model.decisions, parse_accuracy(accuracy), exponent)
        if weights and (dev or weighting.name != "learned"):
            raise InputError("--weights is the weighting 'learned', already fitted; drop --dev and --weighting")
        if weights:
            weighting = replace(weighting, learned=self.weights(weights))
        elif dev and weighting.name == "learned":
            weighting = replace(weighting, learned=self.learn(self.whole(dev)))
        elif dev:
            weighting = measure_accuracy(self.runtime.but(weighting), self.whole(dev), weighting.accuracy)
        weighting.require_fit(self.model.decisions)
        return self.runtime.but(weighting)


def reading(encodings: list[str] | None, id_column: str | None) -> Reading:
    by_file = {file: name for file, _, name in (argument.rpartition("=") for argument in encodings or ())}
    return Reading(Encodings(by_file.pop("", "utf-8"), by_file), id_column)


def parse_accuracy(arguments: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(share) for name, _, share in (argument.rpartition("=") for argument in arguments or ())}
    except ValueError:
        raise InputError("--accuracy takes NAME=FRACTION, such as level1=0.9") from None
