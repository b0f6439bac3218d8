"""Time ONNX models on the `openvino` plugin, beside OpenVINO's own import of the same files.

It needs the `openvino` wheel, whose library both sides then use, and the folder of cases that
`onnx_models.py` makes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import openvino
from onnx_peer import BATCH_SECONDS, BATCHES, seconds
from programs import Command, output_of
from timing import Timing

LIMIT = 1.1
ROWS = [("minilm", [1, 16]), ("minilm", [1, 128]), ("resnet50", [1, 3, 224, 224])]
# What the plugin asks for too.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}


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
    command: Command = [tensorport, "bench", "--json", "--device=openvino:0", "--model", file, *shapes]
    library = str(Path(openvino.__file__).with_name("libs"))
    ours, theirs = Timing(), Timing()
    # The two take turns, so that a busy spell slows both.
    for _ in range(rounds):
        [row] = json.loads(output_of(command, TENSORPORT_OPENVINO=library))["rows"]
        ours.add(Timing(row["batches_us"]))
        theirs.add(Timing([seconds(call, calls) * 1e6 / calls for _ in range(BATCHES)]))
    return ours.median, theirs.median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tensorport", type=Path, required=True, metavar="PROGRAM")
    parser.add_argument("--folder", type=Path, required=True, help="of the models")
    parser.add_argument("--rounds", type=int, default=5, help="(default: 5)")
    args = parser.parse_args()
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
