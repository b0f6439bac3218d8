"""Time ONNX models on the `openvino` plugin, beside OpenVINO's own import of the same files.

It needs the `openvino` wheel, whose library both sides then use, and the folder of cases that
`onnx_models.py` makes.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import openvino
from onnx_peer import BATCH_SECONDS, BATCHES, seconds
from programs import Command, output_of
from timing import Timing

LIMIT, MOST_ERROR = 1.1, 1e-4
ROWS = [("minilm", [1, 16]), ("minilm", [1, 128]), ("resnet50", [1, 3, 224, 224])]
LIBRARY = str(Path(openvino.__file__).with_name("libs"))
# What the plugin asks for too.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}


def error_beside_cpu(tensorport: Path, case: Path) -> float:
    """The largest difference from `cpu` on the case's inputs, as a share of the largest value."""
    inputs = [f"--input={path}" for path in case.glob("test_data_set_0/input_*.pb")]
    results = []
    for device in ("cpu", "openvino:0"):
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--device={device}", f"--output={folder}", *inputs]
            output_of([tensorport, "run", case / "model.onnx", *flags], TENSORPORT_OPENVINO=LIBRARY)
            results.append([np.load(path) for path in sorted(Path(folder).iterdir())])
    return max(float(abs(a - b).max() / abs(a).max()) for a, b in zip(*results, strict=True))


def measure(tensorport: Path, file: Path, shape: list[int], rounds: int) -> tuple[float, float]:
    """Our median and OpenVINO's, which is given fixed shapes and reuses its tensors."""
    core = openvino.Core()
    model = core.read_model(file)
    names = [port.any_name for port in model.inputs]
    model.reshape(dict.fromkeys(names, shape))
    request = core.compile_model(model, "CPU", SETTINGS).create_infer_request()
    for tensor in request.input_tensors:
        tensor.data[:] = np.random.default_rng(0).random(shape) if len(shape) == 4 else 1

    def call() -> None:
        request.infer(share_outputs=True)

    call()
    calls = max(1, round(BATCH_SECONDS / seconds(call)))
    shapes = [f"--shape={name}={'x'.join(map(str, shape))}" for name in names]
    command: Command = [
        tensorport,
        "bench",
        "--json",
        "--device=openvino:0",
        "--model",
        file,
        *shapes,
    ]
    ours, theirs = Timing(), Timing()
    # The two take turns, so that a busy spell slows both.
    for _ in range(rounds):
        [row] = json.loads(output_of(command, TENSORPORT_OPENVINO=LIBRARY))["rows"]
        ours.add(Timing(row["batches_us"]))
        theirs.add(Timing([seconds(call, calls) * 1e6 / calls for _ in range(BATCHES)]))
    return ours.median, theirs.median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tensorport", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--folder", type=Path, required=True, help="of the models")
    parser.add_argument("--rounds", type=int, default=5, help="(default: 5)")
    args = parser.parse_args()
    for name in dict(ROWS):
        error = error_beside_cpu(args.tensorport, args.folder / name)
        print(f"{name} differs from cpu by {error:.1e} of its largest value.\n")
        if not error <= MOST_ERROR:
            sys.exit(f"That is more than {MOST_ERROR}.")
    print(f"| Model | Input | Ours, ms | OpenVINO, ms | Ratio, ≤ {LIMIT} |\n|---|---|--:|--:|--:|")
    for name, shape in ROWS:
        file = args.folder / name / "model.onnx"
        ours, theirs = measure(args.tensorport, file, shape, args.rounds)
        ratio = f"{ours / theirs:.2f}"
        verdict = ratio if ours <= LIMIT * theirs else f"**{ratio}, missed**"
        size = " × ".join(map(str, shape))
        print(f"| {name} | {size} | {ours / 1e3:.2f} | {theirs / 1e3:.2f} | {verdict} |")


if __name__ == "__main__":
    main()
