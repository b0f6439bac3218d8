"""Compare ONNX ops with ONNX Runtime's, on attributes and opsets that the node cases leave out.

    python onnx_ops.py FOLDER [--count 12] [--seed 0] [--only conv,resize]
    tensorport check --onnx FOLDER

It writes random one-node models, with ONNX Runtime's outputs, in ONNX's own layout. Every dim is a
symbol and each model has inputs of several sizes, so a trace that is reused wrongly fails too.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx_draw import Array, Case, Constant, Draw
from onnx_op_cases import CASES

DATA_SETS = 3


def feeds(case: Case) -> dict[str, Array]:
    return {f"x{at}": it for at, it in enumerate(case.inputs) if isinstance(it, np.ndarray)}


def model(case: Case) -> onnx.ModelProto:
    names = ["" if value is None else f"x{at}" for at, value in enumerate(case.inputs)]
    outputs = [f"y{at}" for at in range(case.outputs)]
    attributes = {name: value for name, value in case.attributes.items() if value is not None}
    domain, _, op = case.op.rpartition(".")
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(value.dtype),
            [f"{name}_{axis}" for axis in range(value.ndim)],
        )
        for name, value in feeds(case).items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        op,
        inputs,
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [
            numpy_helper.from_array(value.array, name)
            for name, value in zip(names, case.inputs, strict=True)
            if isinstance(value, Constant)
        ],
    )
    opsets = [helper.make_opsetid(*pair) for pair in {"": 17, domain: case.opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write(variants: list[Case], folder: Path) -> None:
    """Variants differ only in their inputs. Nothing is written if ONNX Runtime refuses one."""
    serialized = model(variants[0]).SerializeToString()
    session = onnxruntime.InferenceSession(serialized)
    results = [session.run(None, feeds(case)) for case in variants]
    for number, (case, outputs) in enumerate(zip(variants, results, strict=True)):
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True, exist_ok=True)
        for side, values in (("input", feeds(case).values()), ("output", outputs)):
            for index, value in enumerate(values):
                onnx.save_tensor(numpy_helper.from_array(value), data / f"{side}_{index}.pb")
    (folder / "model.onnx").write_bytes(serialized)
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": variants[0].atol}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=12, help="models of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=lambda names: names.split(","), default=list(CASES))
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    refused = Counter[str]()
    for name in arguments.only:
        for seed in range(arguments.seed, arguments.seed + arguments.count):
            variants = [CASES[name](Draw(seed, variant)) for variant in range(DATA_SETS)]
            try:
                write(variants, arguments.folder / f"{name}_{seed}")
            except Exception:  # noqa: BLE001 (ONNX Runtime's errors share no other base.)
                refused[name] += 1
    total = len(arguments.only) * arguments.count
    print(f"wrote {total - refused.total()} models; ONNX Runtime refused {dict(refused)}")


if __name__ == "__main__":
    main()
