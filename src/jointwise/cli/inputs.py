"""Load what a command names, keeping track of the files so that no output replaces one."""

from dataclasses import replace
from pathlib import Path

from ..api.schema import load_model
from ..decoding.runtime import Options, Runtime
from ..decoding.sequential import turns_of
from ..errors import InputError, unknown
from ..files.scores import read_known, read_scores
from ..inputs.batch import Batch
from ..learning.fit import learn, measure_accuracy
from ..weighting import LOG, Learned, Weighting
from ..weights_file import load_weights
from .show import progress_bar


class Inputs:
    def __init__(self, schema: Path, options: Options, sequential: str | None = None) -> None:
        self.model = load_model(schema)
        self.files = list(self.model.files)
        self.runtime = Runtime(
            self.model, LOG, replace(options, sequential=turns_of(self.model, sequential) if sequential else ())
        )

    def scores(self, arguments: list[str], with_gold: bool = False, pins: Path | None = None) -> Batch:
        batch, files = read_scores(self.model, self.runtime.keys, arguments, with_gold)
        self.files += files
        if pins:
            if batch.pins:
                raise InputError('give pins either with --pins or in the records\' "pins", not both')
            batch.pins = read_known(self.model, pins, ids_of(batch), strict=True)
            self.files.append(pins)
        return batch

    def weights(self, path: Path) -> Learned:
        self.files.append(path)
        return load_weights(self.model, path)

    def learn(
        self, dev: Batch, metric: str = "set_correctness", penalties: bool = False, nones: list[str] | None = None
    ) -> Learned:
        with progress_bar("Fitting", None):
            return learn(self.runtime, dev, metric, penalties, nones)

    def weighted(
        self, name: str | None, dev: list[str] | None, weights: Path | None, accuracy: list[str] | None, exponent: float
    ) -> Runtime:
        name = name or ("learned" if dev or weights else "log")
        weighting = Weighting.parse(name, self.model.decisions, parse_accuracy(accuracy), exponent)
        if weights and (dev or weighting.name != "learned"):
            raise InputError("--weights is the weighting 'learned', already fitted; drop --dev and --weighting")
        if weights:
            weighting = replace(weighting, learned=self.weights(weights))
        elif dev and weighting.name == "learned":
            weighting = replace(weighting, learned=self.learn(self.scores(dev, with_gold=True)))
        elif dev:
            weighting = measure_accuracy(
                self.runtime.but(weighting), self.scores(dev, with_gold=True), weighting.accuracy
            )
        weighting.require_fit(self.model.decisions)
        return self.runtime.but(weighting)


def ids_of(batch: Batch) -> list[str]:
    return list(map(str, batch.ids or ()))


def row_of(batch: Batch, wanted: str) -> int:
    if wanted not in (ids := ids_of(batch)):
        raise InputError(unknown("id", wanted, ids))
    return ids.index(wanted)


def parse_accuracy(arguments: list[str] | None) -> dict[str, float]:
    try:
        return {name: float(share) for name, _, share in (argument.rpartition("=") for argument in arguments or ())}
    except ValueError:
        raise InputError("--accuracy takes NAME=FRACTION, such as level1=0.9") from None
