"""Where the fused kernel's tests run it: on a GPU if there is one, and else on the CPU, under Triton's interpreter."""

import dataclasses

import numpy as np
import pytest
import torch
from conftest import EXAMPLES

from jointwise.api.torch.fused import launch, route

triton = pytest.importorskip("triton", "3.7")
IS_INTERPRETED = triton.knobs.runtime.interpret
if not (IS_INTERPRETED or torch.cuda.is_available()):
    pytest.skip("the kernel needs a GPU, or TRITON_INTERPRET=1", allow_module_level=True)
DEVICE = torch.device("cpu" if IS_INTERPRETED else "cuda")
IS_BRIEF = IS_INTERPRETED and not EXAMPLES  # the interpreter is slow, so only a long search has many trials


@pytest.fixture(autouse=True)
def with_the_kernel(monkeypatch):
    """The interpreter takes as long for many lanes as for one, so it stands for a device with one program."""
    if IS_INTERPRETED:
        monkeypatch.setattr(route, "has_kernel", lambda device: True)
        monkeypatch.setattr(launch, "capacity_of", lambda device: launch.Capacity(1, 1 << 30))
        _hasten_the_interpreter(monkeypatch)
    with np.errstate(all="ignore"):  # the interpreter computes with NumPy, in masked places too
        yield


def _hasten_the_interpreter(monkeypatch):
    """Over half its time goes to looking for overflows, and to patching the language again for each inner call."""
    from triton.runtime import interpreter

    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
    patch_language, patched = interpreter._patch_lang, set()

    def once_a_launch(function):
        if function.__name__ == "run_plan":
            patched.clear()
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch_language(function)

    monkeypatch.setattr(interpreter, "_patch_lang", once_a_launch)
