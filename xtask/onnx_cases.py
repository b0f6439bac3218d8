"""Write the node cases of the installed `onnx` wheel, in ONNX's own layout.

    python onnx_cases.py FOLDER

Each case is a folder with `model.onnx`, its tolerances in `data.json`, and a `test_data_set_N` of
`input_N.pb` and `output_N.pb` files. `tensorport check --onnx FOLDER` runs them.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def encode(value: Any, port: onnx.ValueInfoProto) -> bytes:
    if isinstance(value, onnx.TensorProto):
        return value.SerializeToString()
    convert = {
        "tensor_type": numpy_helper.from_array,
        "sequence_type": numpy_helper.from_list,
        "optional_type": numpy_helper.from_optional,
        "map_type": numpy_helper.from_dict,
    }[port.type.WhichOneof("value")]
    return convert(value, port.name).SerializeToString()


def write(case: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(case.model.SerializeToString())
    (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for side, values, ports in (
            ("input", inputs, graph.input),
            ("output", outputs, graph.output),
        ):
            for index, value in enumerate(values):
                (data / f"{side}_{index}.pb").write_bytes(encode(value, ports[index]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    # Some cases overflow or divide by zero on purpose.
    warnings.simplefilter("ignore")
    cases = collect_testcases(None)
    for case in cases:
        write(case, folder / case.name)
    print(f"wrote {len(cases)} cases of onnx {onnx.__version__}")


if __name__ == "__main__":
    main()
