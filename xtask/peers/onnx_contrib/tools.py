"""Cases that ONNX Runtime's own quantisers make of a small network."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnx.helper import make_node
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from writer import Feeds, Writer, model_of, noise, random

RUNS = [{"x": noise(n, 3, 8, 8), "ids": random.integers(-9, 9, n)} for n in [2, 3, 1]]


class Samples(CalibrationDataReader):
    def __init__(self) -> None:
        self.left: Iterator[Feeds] = iter(RUNS)

    def get_next(self) -> Feeds | None:
        return next(self.left, None)


def network() -> Any:
    nodes = [
        make_node("Conv", ["x", "w1", "b1"], ["a"], pads=[1] * 4, strides=[2, 2]),
        make_node("Relu", ["a"], ["b"]),
        make_node("Conv", ["b", "w2"], ["c"], pads=[1] * 4, group=6),
        make_node("Add", ["b", "c"], ["d"]),
        make_node("Flatten", ["d"], ["e"]),
        make_node("Gemm", ["e", "w3", "b3"], ["f"], transB=1),
        make_node("Gather", ["table", "ids"], ["g"]),
        make_node("Add", ["f", "g"], ["h"]),
        make_node("MatMul", ["h", "w4"], ["y"]),
    ]
    weights = {"w1": noise(6, 3, 3, 3) / 5, "w2": noise(6, 1, 3, 3) / 3, "w3": noise(80, 96) / 10}
    weights |= {"b1": noise(6), "b3": noise(80), "table": noise(9, 80), "w4": noise(80, 24) / 15}
    return onnx.shape_inference.infer_shapes(model_of(nodes, RUNS, weights, ["y"]))


def eight_bits(out: Writer) -> None:
    """One code that is rounded the other way moves a result by a step or two."""
    signed, unsigned, qdq = QuantType.QInt8, QuantType.QUInt8, QuantFormat.QDQ
    kinds: dict[str, dict[str, Any]] = {
        "qdq": {"quant_format": qdq},
        "qdq-channels": {"quant_format": qdq, "per_channel": True, "activation_type": unsigned},
        "qdq-unsigned": {"quant_format": qdq, "activation_type": unsigned, "weight_type": unsigned},
        "qdq-16": {"quant_format": qdq, "activation_type": QuantType.QUInt16, "per_channel": True},
        "qdq-4": {"quant_format": qdq, "weight_type": QuantType.QInt4},
        "qdq-pairs": {"quant_format": qdq, "extra_options": {"AddQDQPairToWeight": True}},
        "operators": {
            "quant_format": QuantFormat.QOperator,
            "activation_type": unsigned,
            "reduce_range": True,
        },
    }
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for name, settings in kinds.items():
            quantize_static(network(), path, Samples(), **settings)
            out.model(f"static-{name}", onnx.load(path), RUNS, 0.07)
        for dtype in [signed, unsigned]:
            quantize_dynamic(
                network(), path, per_channel=True, reduce_range=True, weight_type=dtype
            )
            out.model(f"dynamic-{dtype}", onnx.load(path), RUNS, 0.01)


def four_bits(out: Writer) -> None:
    for form in QuantFormat:
        for symmetric in [False, True]:
            ops = ("MatMul",) if form == QuantFormat.QDQ else ("MatMul", "Gather")
            quantizer = MatMulNBitsQuantizer(
                network(),
                block_size=32,
                is_symmetric=symmetric,
                quant_format=form,
                op_types_to_quantize=ops,
            )
            quantizer.process()
            out.model(f"nbits-{form}-{symmetric}", quantizer.model.model, RUNS)


FAMILIES = [eight_bits, four_bits]
