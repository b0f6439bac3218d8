"""Timing a call here or in another program, and comparing what they compute."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from programs import is_gpu, open_device, output_of
from timing import Timing

Call = Callable[[], Any]

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
BATCHES = 7
# Idle threads of OpenMP and ONNX Runtime spin for this long, and would slow whoever runs next.
SPIN_SECONDS = 0.25


def configure_torch() -> None:
    """f32 means f32 for everyone, and everyone uses every core."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    # As with `compile`, weights are constants, so that a batch norm can be folded away.
    os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")
    if hasattr(os, "sched_getaffinity"):
        torch.set_num_threads(len(os.sched_getaffinity(0)))


def allowed_error(dtype: str) -> float:
    return 1e-4 if dtype == "f32" else 5e-2


def distance(found: torch.Tensor, reference: torch.Tensor) -> float:
    if found.numel() != reference.numel():
        return float("inf")
    found, reference = found.to(reference.device).flatten().float(), reference.flatten().float()
    return ((found - reference).norm() / reference.norm()).nan_to_num(float("inf")).item()


def time_call(call: Call, reference: torch.Tensor, batch_ms: int = 40) -> Timing:
    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if reference.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    start = time.perf_counter()
    error = distance(torch.as_tensor(call()), reference)
    first, calls = time.perf_counter() - start, 1
    seconds(1)
    while seconds(calls) < batch_ms / 1e3:
        calls *= 2
    return Timing([seconds(calls) * 1e6 / calls for _ in range(BATCHES)], first * 1e6, error=error)


@dataclass
class Job:
    """A row, the file that holds its data, and the result that PyTorch gives."""

    row: str
    data: Path
    reference: torch.Tensor


def save(path: Path, inputs: Sequence[torch.Tensor], weights: Mapping[str, torch.Tensor]) -> None:
    named = {f"input.{at}": tensor for at, tensor in enumerate(inputs)} | dict(weights)
    safetensors.torch.save_file({name: it.contiguous() for name, it in named.items()}, path)


def time_program(
    command: Sequence[str | Path], jobs: Sequence[Job], **environment: str
) -> list[Timing]:
    """Runs a program that takes the arguments of `tensorport bench --json`."""
    if not jobs[0].reference.is_cuda:
        time.sleep(SPIN_SECONDS)
    words = [word for job in jobs for word in ("--data", str(job.data), job.row)]
    output = output_of([*command, *words], **environment)

    def timing(job: Job, row: dict[str, Any]) -> Timing:
        path = job.data.with_suffix(".result.safetensors")
        error = distance(safetensors.torch.load_file(path)["result"], job.reference)
        path.unlink()
        return Timing(row["batches_us"], row["first_us"], row.get("peak_bytes", 0), error)

    return [timing(*pair) for pair in zip(jobs, json.loads(output)["rows"], strict=True)]


@dataclass
class Hardware:
    """The device that tensorport opens for a name."""

    name: str
    description: str
    is_gpu: bool

    @classmethod
    def open(cls, tensorport: Path, name: str) -> "Hardware":
        device = open_device(tensorport, name)
        return cls(device["name"], device["description"], is_gpu(device))

    @property
    def plugin(self) -> str:
        return self.name.split(":")[0]

    @property
    def torch_device(self) -> str:
        """Where PyTorch makes the data and the reference."""
        return "cuda" if self.is_gpu and torch.cuda.is_available() else "cpu"

    @property
    def runs_pytorch(self) -> bool:
        """Whether PyTorch's times are those of this very hardware."""
        return not self.is_gpu or torch.cuda.is_available()

    @property
    def dtype(self) -> str:
        return "bf16" if self.plugin == "cuda" else "f32"
