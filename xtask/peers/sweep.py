"""Time single ops on many kinds of shapes beside PyTorch, and check how their cost grows.

`cargo xtask sweep` builds the programs and calls this. It fails if a case takes over 1.5 times
PyTorch's time, if a result differs, or if ten times the size costs more than its share.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import torch
from measure import (
    DTYPES,
    Hardware,
    Job,
    allowed_error,
    configure_torch,
    save,
    time_call,
    time_program,
)
from sweep_cases import CASES, GROWTH, Case
from timing import Timing
from torch import Tensor
from torch.nn import functional

SLOWEST = 1.5
# Leaving a cache costs this much, whatever the code does.
GROWTH_ALLOWANCE = 2.0
BATCH_MS = 4

OPS: dict[str, Callable[[list[Tensor], list[int]], Tensor]] = {
    "add": lambda x, _: x[0] + x[1],
    "exp": lambda x, _: x[0].exp(),
    "gelu": lambda x, _: functional.gelu(x[0]),
    "cast": lambda x, _: x[0].bfloat16() if x[0].dtype == torch.float32 else x[0].float(),
    "permute": lambda x, order: x[0].permute(order).contiguous(),
    "cat": lambda x, axis: torch.cat(x, axis[0]),
    "index_select": lambda x, axis: x[0].index_select(axis[0], x[1]),
    "sum": lambda x, axes: x[0].sum(axes),
    "max": lambda x, axes: x[0].amax(axes),
    "var": lambda x, axes: x[0].var(axes),
    "argmax": lambda x, axis: x[0].argmax(axis[0]),
    "cumsum": lambda x, axis: x[0].cumsum(axis[0]),
    "sort": lambda x, axis: x[0].sort(dim=axis[0], stable=True)[0],
    "topk": lambda x, count: x[0].topk(count[0])[0],
    "softmax": lambda x, axis: x[0].softmax(axis[0]),
    "layer_norm": lambda x, _: functional.layer_norm(x[0], x[1].shape, x[1], x[1]),
    "matmul": lambda x, _: x[0] @ x[1],
    "linear": lambda x, _: functional.linear(x[0], x[1]),
    "attention": lambda x, causal: functional.scaled_dot_product_attention(
        *x, is_causal=causal == [1], enable_gqa=x[0].shape[1] != x[1].shape[1]
    ),
    "conv": lambda x, n: functional.conv2d(x[0], x[1], None, n[0], n[1], 1, n[2]),
    "max_pool": lambda x, n: functional.max_pool2d(x[0], n[0], n[1]),
}


@dataclass
class Trial:
    case: Case
    job: Job
    call: Callable[[], Tensor]
    ours: Timing = field(default_factory=Timing)
    theirs: Timing = field(default_factory=Timing)

    @classmethod
    def of(cls, case: Case, path: Path, hardware: Hardware) -> "Trial":
        device, dtype = hardware.torch_device, DTYPES[hardware.dtype]
        x = [torch.randn(shape, device=device, dtype=dtype) for shape in case.shapes]
        op, numbers = OPS[case.op], [int(word) for word in case.row.split(":")[1:]]
        if case.op == "index_select":
            x[1] = torch.randint(x[0].shape[numbers[0]], x[1].shape, device=device)
        save(path, x, {})
        wide = [it.float() if it.is_floating_point() and case.op != "cast" else it for it in x]
        return cls(case, Job(case.row, path, op(wide, numbers)), lambda: op(x, numbers))


def measure(cases: list[Case], args: argparse.Namespace, hardware: Hardware) -> list[Trial]:
    placement = ["--device", hardware.name, "--dtype", hardware.dtype]
    command = [args.program, *placement, "--batch-ms", str(BATCH_MS)]
    with tempfile.TemporaryDirectory() as folder:
        trials = [
            Trial.of(case, Path(folder, f"{at}.safetensors"), hardware)
            for at, case in enumerate(cases)
        ]
        for _ in range(args.rounds or (1 if hardware.is_gpu else 3)):
            timings = time_program(command, [trial.job for trial in trials])
            for trial, timing in zip(trials, timings, strict=True):
                trial.ours.add(timing)
                trial.theirs.add(time_call(trial.call, trial.job.reference, BATCH_MS))
    return trials


def say(passed: bool, text: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'} {text}", flush=True)
    return passed


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"of growth, {', '.join(OPS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, help="(default: 3 on a CPU, 1 on a GPU)")
    parser.add_argument("--tensorport", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--program", type=Path, required=True, help="the example `sweep`")
    args = parser.parse_args()

    configure_torch()
    torch.manual_seed(0)
    hardware, passed = Hardware.open(args.tensorport, args.device), []
    if not hardware.runs_pytorch:
        raise SystemExit(f"this PyTorch cannot run on {hardware.description}")
    chosen = [case for case in CASES if case.op in (args.ops or OPS)]
    for _, cases in groupby(chosen, lambda case: case.op):
        for trial in measure(list(cases), args, hardware):
            ours, ratio = trial.ours, trial.ours.median / trial.theirs.median
            is_right = ours.error <= allowed_error(hardware.dtype)
            text = f"{trial.case!s:<68}{ours.median:>10,.1f} µs {ratio:>6.2f} × PyTorch"
            wrong = "" if is_right else f", off by {ours.error:.0e}"
            passed.append(say(is_right and ratio <= SLOWEST, text + wrong))
    if "growth" in args.ops or not args.ops:
        trials = measure([case for *pair, _ in GROWTH for case in pair], args, hardware)
        for small, large, (*_, work) in zip(trials[::2], trials[1::2], GROWTH, strict=True):
            time = large.ours.median / small.ours.median
            memory = large.ours.peak_bytes / small.ours.peak_bytes
            text = f"{large.case!s:<68}{work} × the work: {time:.1f} × the time, {memory:.1f} × the memory"
            # Sizes are rounded up by at most an eighth.
            passed.append(say(time <= work * GROWTH_ALLOWANCE and memory <= 10 * 9 / 8, text))
    print(f"{sum(passed)} of {len(passed)} passed")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
