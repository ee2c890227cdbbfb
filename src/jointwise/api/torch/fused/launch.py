"""Shape the kernel's tiles for a plan and a batch, find memory for its programs, and start it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....base.errors import TooLargeError
from .arguments import Blocks, DeviceExamples, DevicePlan, KernelRequest, Mode, Results, ScoreTensors, moved

_TILE = 512  # numbers that a program works on at once
_WARPS = 4
_MOST_LANES = 64
_MOST_MEMBERS = 16
_PROGRAMS_A_PROCESSOR = 8
_SHARE_OF_MEMORY = 1 / 16  # that a workspace takes at most, unless one example needs more
_MOST_ADDRESSED = 2**31 - 1  # numbers in one program's memory, which the kernel counts in 32 bits
# Past these sizes, the CPU's kernels also do a sum again in float64.
_PRECISE_SUM, _PRECISE_A_VARIABLE = 1024.0, 32.0


class Capacity(NamedTuple):
    """A device's capacity is how many programs keep it busy, and how many bytes their workspace should take."""

    programs: int
    workspace: int


class Tiling(NamedTuple):
    """A tiling gives the sizes of a tile's axes, which are powers of two, and how many programs share the batch."""

    segments: int
    members: int
    lanes: int
    programs: int


def capacity_of(device: torch.device) -> Capacity:
    properties = torch.cuda.get_device_properties(device)
    programs = _PROGRAMS_A_PROCESSOR * properties.multi_processor_count
    return Capacity(programs, int(_SHARE_OF_MEMORY * properties.total_memory))


def choose_tiling(plan: DevicePlan, blocks: Blocks, examples: int, most_at_once: int, programs: int) -> Tiling:
    """A batch is first spread over the programs. What is left of it goes to lanes, and the rest of a tile to slots."""
    lanes = _power_of_two(min(examples // programs, most_at_once, _MOST_LANES))
    written = max(plan.slot_count - blocks.place_count - blocks.constant_count, 1)
    members = min(_power_of_two(2 * plan.row_count // written), _MOST_MEMBERS, _TILE // lanes)
    programs = min(programs, most_at_once // lanes, -(-examples // lanes))
    return Tiling(_TILE // (lanes * members), members, lanes, programs)


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def launch(
    plan: DevicePlan,
    blocks: Blocks,
    sources: ScoreTensors,
    examples: DeviceExamples,
    request: KernelRequest,
    results: Results,
    dtype: torch.dtype,
) -> None:
    """Add one run to the results, working in `dtype`. Nothing waits for the device."""
    from .kernel import run_plan

    numbers = (2 * plan.slot_count + plan.row_count) * (2 if request.mode >= Mode.CHANGE else 1)
    tiling, workspace = _workspace(plan, blocks, examples.example_count, numbers, dtype, results.totals.device)
    # With max, no step but a root is shifted, so the sums grow with the problem.
    precise_limit = _PRECISE_SUM + _PRECISE_A_VARIABLE * blocks.variable_count * (request.mode is Mode.BEST)
    with torch.cuda.device_of(workspace):  # type: ignore[no-untyped-call]
        run_plan[(tiling.programs,)](
            *(_by_pointer(each, workspace.device) for each in (plan, blocks, sources, examples)),
            request.pins,
            request.gold,
            request.direction,
            results,
            results.slopes.shape[1],
            workspace,
            numbers * tiling.lanes,
            request.sign,
            precise_limit,
            MODE=request.mode.value,
            BACKWARDS=results.slopes.numel() > 0,
            SEGMENTS=tiling.segments,
            MEMBERS=tiling.members,
            LANES=tiling.lanes,
            num_warps=_WARPS,
            num_stages=1,  # no load may be started ahead of a barrier
        )


def _by_pointer(argument: Any, device: torch.device) -> Any:
    """A named tuple with its integers moved to the device.

    Triton compiles a kernel again for each pattern of 1s and multiples of 16 among the integers of a tuple, which
    batches of different lengths would keep changing.
    """
    fields: list[object] = []
    for field in argument:
        if isinstance(field, int):
            fields.append(_pointer_to(field, device))
        elif isinstance(field, tuple) and isinstance(field[0], int):
            fields.append(tuple(_pointer_to(each, device) for each in field))
        else:
            fields.append(field)
    return argument._make(fields)


@lru_cache(maxsize=4096)
def _pointer_to(number: int, device: torch.device) -> Tensor:
    return moved(np.array([number]), device)


def _workspace(
    plan: DevicePlan, blocks: Blocks, examples: int, numbers: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tiling, Tensor]:
    """Each example in progress needs this many numbers. Fewer go at once if the device is short of memory."""
    capacity = capacity_of(device)
    size = max(numbers, 1) * dtype.itemsize
    most_at_once = max(capacity.workspace // size, 1)
    while most_at_once and numbers <= _MOST_ADDRESSED:
        tiling = choose_tiling(plan, blocks, examples, most_at_once, capacity.programs)
        at_once = tiling.programs * tiling.lanes
        if numbers * tiling.lanes <= _MOST_ADDRESSED:
            try:
                return tiling, torch.empty(at_once * numbers, dtype=dtype, device=device)
            except torch.cuda.OutOfMemoryError:
                pass
        most_at_once = at_once // 2
    raise TooLargeError(
        f"the rules' plan needs {size:,} bytes for one example, which {device} cannot spare; free some of its memory, "
        "or pass the scores on the CPU"
    )
