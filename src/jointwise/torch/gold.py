"""Read gold as codes for each part, and say which hard rules it breaks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..arrays import Array, Bools, Ints
from ..decoding.naming import broken_at, variable_names
from ..decoding.prepared import pinned
from ..decoding.task import Task
from ..diagnosis.blame import Subsets
from ..errors import InputError, listing, unknown
from ..ground.problem import INFEASIBLE
from ..ilp.engine import Session
from ..inputs.arrays import by_name, read_known_labels
from ..inputs.batch import Batch
from ..inputs.known import UNLABELLED, code_known
from .arrangement import Arrangement


def read_gold(arrangement: Arrangement, gold: Mapping[str, Any]) -> list[Ints]:
    """For each part, codes as [example, variable], negative where there is no label."""
    model, batch = arrangement.model, arrangement.batch
    if not by_name(gold, "gold", "decision", model.decisions):
        raise InputError("`gold` needs the labels of at least one decision")
    coded = {name: _coded(arrangement, name, each) for name, each in gold.items() if isinstance(each, Tensor)}
    as_text = {name: each for name, each in gold.items() if name not in coded}
    texts = read_known_labels(model, as_text, "gold", batch) if as_text else {}
    parts = []
    for task in arrangement.tasks:
        codes = _from_text(batch, task, texts) if texts else np.full((task.size, len(task.problem.sizes)), UNLABELLED)
        for name, cells in coded.items():
            codes[:, task.problem.layouts[name].cells] = _of_group(arrangement, task, name, cells)
        if np.count_nonzero(beyond := codes >= task.problem.sizes):
            member, variable = np.argwhere(beyond)[0]
            where, labels = _cell(task, member, variable)
            raise InputError(f"{where}: the code {codes[member, variable]} is not from 0 to {len(labels) - 1}")
        parts.append(codes)
    return parts


def _from_text(batch: Batch, task: Task, texts: Mapping[str, Sequence[Any]]) -> Ints:
    strangers: dict[str, int] = {}
    codes = code_known(task.problem, task.group, texts, batch.locate, strangers, batch.grids)
    for member, variable in np.argwhere(codes < UNLABELLED)[:1]:
        where, labels = _cell(task, member, variable)
        raise InputError(f"{where}: {unknown('label', list(strangers)[-2 - codes[member, variable]], labels)}")
    return codes.astype(np.int64)


def _coded(arrangement: Arrangement, name: str, gold: Tensor) -> Array:
    """The codes on the host, as [example, cell]."""
    multi_label, shape = arrangement.model.decisions[name].multi_label, arrangement.batch.shapes[name]
    codes = (gold.float() if gold.is_floating_point() else gold).numpy(force=True)
    wanted = shape if multi_label else shape[:-1]
    if codes.shape != wanted:
        raise InputError(f"the gold of {name} must be shaped {list(wanted)}, not {list(codes.shape)}")
    if codes.dtype.kind not in "iu":
        if not multi_label:
            raise InputError(f"a tensor of gold for {name} must hold integer codes, not {gold.dtype}")
        if not ((codes == 0) | (codes == 1) | (codes < 0)).all():
            raise InputError(f"the gold of {name} must be 0 or 1, or negative where there is no label")
        codes = np.where(codes < 0, UNLABELLED, codes).astype(np.int64)
    return codes.reshape(len(codes), -1 if codes.size else 0)


def _of_group(arrangement: Arrangement, task: Task, name: str, cells: Array) -> Array:
    """One decision's codes for the cells that are there."""
    spec, group = arrangement.model.decisions[name], task.group
    if task.size < arrangement.size:
        cells = cells[group.rows]
    if spec.multi_label or len(task.problem.layouts[name].variables) < cells.shape[1]:
        labels = 1 if spec.multi_label else arrangement.batch.shapes[name][-1]
        cells = cells[:, group.blocks[name].values[0, :, 0].astype(np.int64) // labels]
    if name in group.labels and not spec.multi_label:
        cells = cells.astype(np.int64)
        for own, row in zip(group.labels[name], cells, strict=True):
            if own.columns is not None:
                inside = (row >= 0) & (row < len(own.columns))
                row[inside] = np.argsort(own.columns)[row[inside]]
    return cells


def _cell(task: Task, member: int, variable: int) -> tuple[str, Any]:
    """How a message names a cell of the gold, and its labels."""
    names, options = variable_names(task.problem.layouts, task.label_names(member))
    return f"the gold for row {task.group.rows[member]}: {names[variable]}", options[variable]


def wrong_labels(arrangement: Arrangement, gold: list[Ints]) -> Bools:
    """The table's columns that contradict the gold."""
    wrong = np.zeros((arrangement.size, arrangement.width), bool)
    for part, codes in zip(arrangement.parts, gold, strict=True):
        problem = part.prepared.problem
        part.write(wrong, pinned(problem, np.zeros((len(codes), problem.starts[-1]), np.float32), codes) < 0)
    return wrong


def require_valid(arrangement: Arrangement, gold: list[Ints], suspects: Bools) -> None:
    """Raise for the first of these examples whose gold no answer within the hard rules agrees with."""
    if not np.count_nonzero(suspects):
        return
    found = [
        (int(part.rows[member]), part.prepared, codes[member])
        for part, codes in zip(arrangement.parts, gold, strict=True)
        for member in np.flatnonzero(suspects[part.rows] & (codes >= 0).any(axis=1))
    ]

    def judge(session: Session) -> None:
        for row, prepared, codes in sorted(found, key=lambda each: each[0]):
            hard = prepared.problem.hard_part()
            labelled = [family.only((codes[family.variables] >= 0).all(axis=1)) for family in hard.families]
            for instance in broken_at(hard.with_families(labelled), np.maximum(codes, 0)):
                at = ", ".join(f"{name}={value}" for name, value in instance["at"].items())
                where = f" at {at}" if at else ""
                raise InputError(f"the gold for row {row} breaks the hard rule {instance['rule']!r}{where}")
            agreeing = pinned(hard, np.zeros((1, hard.starts[-1])), codes[None])
            if prepared.best(agreeing, session).status[0] == INFEASIBLE:
                rules = Subsets(arrangement.runtime.planner, prepared, session).conflict(agreeing)
                raise InputError(
                    f"the gold for row {row} breaks the hard rule{'s' * (len(rules) > 1)} {listing(rules)}, "
                    "however its unlabelled decisions are filled in"
                )

    arrangement.runtime.on_worker(judge)
