"""Compile the fused kernel for an H100, with the very arguments that the layer starts it with. It needs no GPU.

It runs as a program of its own, as Triton cannot both interpret and compile in one process. It prints a line of JSON
for each launch.
"""

import json
from functools import partial

import torch
import triton
from triton.backends.compiler import GPUTarget

import jointwise as jw
from jointwise.api.torch.fused import kernel, launch, route
from jointwise.torch import JointLayer


class AbsentGpu:
    """It tells Triton what a driver would, as far as compiling goes."""

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(run, *arguments, **keywords):
    compiled = run(*arguments, **keywords | {"warmup": True})
    shape = {"mode": keywords["MODE"], "lanes": keywords["LANES"], "hash": compiled.hash}
    print(json.dumps(shape | {"machine code": len(compiled.asm["cubin"]), "ptx": compiled.asm["ptx"]}))


def pretend():
    triton.runtime.driver.set_active(AbsentGpu())
    kernel.run_plan.run = partial(compile_only, kernel.run_plan.run)
    route.has_kernel = lambda device: True
    launch.capacity_of = lambda device: launch.Capacity(programs=16, workspace=1 << 30)


def main():
    pretend()
    tags = jw.Decision(labels=["O", "B-x", "I-x"], over=["token"], input="logits")
    move = jw.Factor(for_="t in token", between="tag[t], tag[t + 1]")
    schema = jw.Schema(decisions={"tag": tags}, factors={"move": move}, rules=["bio(tag)"])
    layer = JointLayer(schema, trainable=["move"], fused=True)

    for examples, tokens in (1, 3), (16, 4):
        few = {"tag": torch.zeros(examples, tokens, 3, dtype=torch.bfloat16, requires_grad=True)}
        layer.hinge_loss(few, {"tag": torch.zeros(examples, tokens, dtype=torch.int64)})
    many = {"tag": torch.zeros(1024, 3, 3, requires_grad=True)}
    layer.marginals(many)["tag"].sum().backward()
    with torch.no_grad():
        layer.entropy({"tag": many["tag"].double()})


if __name__ == "__main__":
    main()
