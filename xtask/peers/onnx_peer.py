"""Time one case in ONNX Runtime or in PyTorch, and print what `tensorport bench --json` would.

It is a program of its own so that its memory and its loading can be measured.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from llama_tools import CORES
from programs import resident_bytes

BATCHES, BATCH_SECONDS = 7, 0.04


def seconds(call: Callable[[], Any], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return time.perf_counter() - start


def read_inputs(case: Path) -> dict[str, Any]:
    tensors = map(onnx.load_tensor, case.glob("test_data_set_0/input_*.pb"))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def in_onnx_runtime(case: Path) -> dict[str, Any]:
    import resource

    feeds = read_inputs(case)
    python_bytes = resident_bytes(resource.getrusage(resource.RUSAGE_SELF))
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(case / "model.onnx", options)
    load = time.perf_counter() - start

    def call() -> Any:
        return session.run(None, feeds)

    first, calls = seconds(call), max(1, round(BATCH_SECONDS / seconds(call)))
    return {
        "batches_us": [seconds(call, calls) * 1e6 / calls for _ in range(BATCHES)],
        "load_us": load * 1e6,
        "first_us": first * 1e6,
        "python_bytes": python_bytes,
    }


def in_cuda_graphs(case: Path, batches: list[int]) -> list[dict[str, Any]]:
    """Weights do not change the time, so they are seeded."""
    import torch
    from measure import configure_torch, time_call
    from onnx_exports import EXPORTS
    from rows import graphed

    configure_torch()
    export = EXPORTS[case.name]
    network = export.network(seeded=True).cuda()
    if getattr(network.model, "_supports_sdpa", False):
        # The empty name leaves out a backbone, which may have no attention.
        network.model.set_attn_implementation({"": "sdpa"})

    @torch.no_grad()
    def row(batch: int) -> dict[str, Any]:
        example = network.example(export.sizes[0] | {"batch": batch})
        inputs = [tensor.cuda() for tensor in example.values()]
        timing = time_call(graphed(lambda: network(*inputs)[0]), network(*inputs)[0])
        shapes = {name: list(tensor.shape) for name, tensor in example.items()}
        return {"batches_us": timing.batches_us, "shapes": shapes}

    return list(map(row, batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("case", type=Path)
    parser.add_argument("--cuda-batch", type=int, action="append", help="may be repeated")
    args = parser.parse_args()
    if args.cuda_batch:
        print(json.dumps({"rows": in_cuda_graphs(args.case, args.cuda_batch)}))
    else:
        print(json.dumps({"rows": [in_onnx_runtime(args.case)]}))


if __name__ == "__main__":
    main()
