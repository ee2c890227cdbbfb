"""Find the files that the SCORES arguments name, and what each is for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...base.errors import InputError, unknown
from ...base.names import respelt
from ...base.tabular import opening
from ...base.tabular.parquet import parts_of
from ...base.text_input import STANDARD_INPUT, Encodings, format_of, stem_of
from ...decoding.inputs.sources import refuse_unknown_model
from ...schema.model import Model
from . import fasttext, jsonl, numpy_files


@dataclass
class Found:
    asked: str  # the arguments, for messages
    named: dict[str, Path] = field(default_factory=dict)  # by decision, factor or array, "gold" and "given"
    unnamed: list[Path] = field(default_factory=list)  # JSON Lines, .npz files, and wide or long tables

    @property
    def lines(self) -> list[Path]:
        return [path for path in self.unnamed if path == STANDARD_INPUT or format_of(path) in jsonl.SUFFIXES]

    @property
    def files(self) -> list[Path]:
        return [*self.named.values(), *self.unnamed]


def find(model: Model, arguments: Sequence[str]) -> Found:
    """A file that is named singly takes the place of a folder's."""
    names = [*model.sources, *model.factors, "gold", "given"]
    in_folders: dict[str, list[Path]] = {}
    singly: dict[str, list[Path]] = {}
    unnamed = []
    for argument in arguments:
        path = Path(argument)
        name, equals, file = argument.partition("=")
        if path == STANDARD_INPUT or (path.exists() and format_of(path) in (*jsonl.SUFFIXES, ".npz")):
            unnamed.append(path)
        elif not path.exists():
            if not equals:
                raise InputError(f"{argument}: no such file or folder")
            singly.setdefault(_name(model, name, names, argument), []).append(Path(file).expanduser())
        elif path.is_dir() and (entries := _entries(model, path, names)):
            for entry, name in entries.items():
                in_folders.setdefault(name, []).append(entry)
        elif path.is_dir() and not parts_of(path):
            continue
        elif (role := _role(model, path, names)) or format_of(path) == ".npy":
            singly.setdefault(role or _name(model, stem_of(path), names, argument), []).append(path)
        else:
            unnamed.append(path)
    found = in_folders | singly
    for name, paths in found.items():
        if len(paths) > 1:
            raise InputError(f"both {paths[0]} and {paths[1]} hold {name}; choose one with {name}=FILE")
    return Found(" ".join(arguments), {name: paths[0] for name, paths in found.items()}, unnamed)


def _name(model: Model, name: str, names: list[str], argument: str) -> str:
    (name,) = respelt([name], known := [*names, *numpy_files.array_names(model)])
    if name not in known:
        refuse_unknown_model(model, name)
        raise InputError(f"{argument}: {unknown('decision', name, names)} (name a file's decision as NAME=FILE)")
    return name


def _role(model: Model, path: Path, names: list[str]) -> str | None:
    known = [*names, *numpy_files.array_names(model)] if format_of(path) == ".npy" else names
    (name,) = respelt([stem_of(path)], known)
    if name not in known and _is_readable(path):
        refuse_unknown_model(model, name)
    return name if name in known else None


def _entries(model: Model, folder: Path, names: list[str]) -> dict[Path, str]:
    return {
        entry: name
        for entry in sorted(folder.iterdir())
        if (name := _role(model, entry, names)) and (bool(parts_of(entry)) if entry.is_dir() else _is_readable(entry))
    }


def _is_readable(file: Path) -> bool:
    # A .txt file beside the tables may be anything, such as a note.
    return format_of(file) in (*opening.SUFFIXES, ".npy") or fasttext.is_fasttext(file, Encodings("latin-1"))
