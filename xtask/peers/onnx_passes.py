"""Print the name of each case that ONNX Runtime passes on the CPU, and count them on stderr.

python onnx_passes.py FOLDER    # as ../onnx_cases.py writes it
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.runner import Runner

READERS = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    "map_type": (onnx.MapProto, numpy_helper.to_dict),
}


def read(data: Path, side: str, ports: Any) -> dict[str, Any]:
    values = {}
    for index, port in enumerate(ports):
        message, convert = READERS[port.type.WhichOneof("value")]
        encoded = (data / f"{side}_{index}.pb").read_bytes()
        values[port.name] = convert(message.FromString(encoded))
    return values


def check(case: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = case / "model.onnx"
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    graph = onnx.load(model).graph
    tolerances = json.loads((case / "data.json").read_text())
    for data in case.glob("test_data_set_*"):
        found = session.run(None, read(data, "input", graph.input))
        expected = list(read(data, "output", graph.output).values())
        Runner.assert_similar_outputs(expected, found, **tolerances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    cases = sorted(parser.parse_args().folder.iterdir())
    onnxruntime.set_default_logger_severity(4)
    passed = 0
    for case in cases:
        try:
            check(case)
        except Exception as error:  # noqa: BLE001
            print(f"{case.name}: {' '.join(str(error).split())[:200]}", file=sys.stderr)
        else:
            passed += 1
            print(case.name)
    print(f"ONNX Runtime {onnxruntime.__version__}: {passed} of {len(cases)}", file=sys.stderr)


if __name__ == "__main__":
    main()
