"""Cases of single quantised ops."""

from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
from writer import Fed, Writer, codes, noise, random, scales

U8, I8 = np.uint8, np.int8


def quantized(dtype: Any, *shape: int) -> list[Any]:
    return [Fed(codes(dtype, *shape)), scales(), codes(dtype, bits=7)]


def weight(dtype: Any, columns: int, *shape: int) -> list[Any]:
    """Seven bits, with which ONNX Runtime's kernels for AVX2 do not saturate."""
    return [codes(dtype, *shape, bits=7), scales(columns), np.zeros(columns, dtype)]


def matmuls(out: Writer) -> None:
    result = [np.float32(0.2), U8(120)]
    for dtype in [U8, I8]:
        name, (x, x_scale, x_zero) = np.dtype(dtype).name, quantized(U8, 2, 3, 40)
        (w, w_scales, w_zeros), bias = weight(dtype, 19, 40, 19), noise(19)
        out.node(name, "MatMulInteger", [[x, w, x_zero, codes(dtype, 19)]], domain="")
        batched = [x, codes(dtype, 2, 40, 5, bits=7), x_zero, codes(dtype)]
        out.node(f"{name}-batched", "MatMulInteger", [batched], domain="")
        linear = [x, x_scale, x_zero, w, w_scales, w_zeros]
        out.node(name, "QLinearMatMul", [linear + result], atol=1, domain="")
        out.node(name, "MatMulIntegerToFloat", [[x, w, x_scale, w_scales, x_zero, w_zeros, bias]])
        dynamic = [Fed(noise(2, 3, 40)), w, w_scales, codes(dtype, 19, bits=4), bias]
        out.node(name, "DynamicQuantizeMatMul", [dynamic])
        gemm = [*quantized(U8, 40, 3), *weight(dtype, 19, 19, 40), codes(np.int32, 19, bits=12)]
        out.node(name, "QGemm", [gemm + result], atol=1, transA=1, transB=1, alpha=0.5)
        out.node(f"{name}-floats", "QGemm", [gemm], transA=1, transB=1)
    w, w_scales, w_zeros = weight(I8, 48, 40, 48)
    attention = [x, w, noise(48), x_scale / 8, w_scales, None, x_zero, w_zeros]
    out.node("plain", "QAttention", [attention], num_heads=2)
    gates = [weight(I8, 2, 2, size, 16) for size in [5, 4]]
    lstm = [Fed(noise(3, 2, 5)), gates[0][0], gates[1][0], noise(2, 32), *[None] * 4]
    lstm += [*gates[0][1:], *gates[1][1:]]
    out.node(
        "plain", "DynamicQuantizeLSTM", [lstm], atol=0.03, hidden_size=4, direction="bidirectional"
    )


def convs(out: Writer) -> None:
    kinds: dict[str, tuple[list[int], list[int], dict[str, Any]]] = {
        "padded": ([2, 5, 9, 8], [7, 5, 3, 3], {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        "pointwise": ([1, 9, 6, 7], [20, 9, 1, 1], {}),
        "line": ([2, 3, 21], [4, 3, 5], {"dilations": [2], "pads": [4, 4]}),
        "same": ([1, 2, 5, 6, 4], [3, 2, 2, 3, 2], {"auto_pad": "SAME_LOWER"}),
        "depthwise": ([2, 6, 7, 7], [6, 1, 3, 3], {"group": 6, "pads": [1] * 4}),
        "grouped": ([2, 64, 5, 5], [6, 32, 3, 3], {"group": 2, "pads": [1] * 4}),
    }
    for name, (image, kernel, settings) in kinds.items():
        x, x_scale, x_zero = quantized(U8, *image)
        integer = [x, codes(U8, *kernel), Fed(x_zero), codes(U8)]
        out.node(name, "ConvInteger", [integer], domain="", **settings)
        linear = [x, x_scale, x_zero, *weight(I8, kernel[0], *kernel), np.float32(0.3), U8(99)]
        bias = codes(np.int32, kernel[0], bits=14)
        out.node(name, "QLinearConv", [[*linear, bias]], atol=1, domain="", **settings)


def expanded(out: Writer) -> None:
    for dtype in [U8, I8]:
        name, x, y = np.dtype(dtype).name, quantized(dtype, 2, 3, 4, 5), quantized(dtype, 4, 5)
        result, unit = [np.float32(0.05), codes(dtype, bits=6)], [np.float32(1 / 256), dtype(0)]
        ops: list[tuple[str, list[Any], dict[str, Any]]] = [
            ("QLinearAdd", x + y + result, {}),
            ("QLinearMul", x + y + result, {}),
            ("QLinearSigmoid", x + unit, {}),
            ("QLinearLeakyRelu", x + result, {"alpha": 0.2}),
            ("QLinearSoftmax", x + unit, {"axis": 2, "opset": 11 if dtype is U8 else 13}),
            ("QLinearGlobalAveragePool", x + result, {"channels_last": int(dtype is U8)}),
            ("QLinearAveragePool", x + result, {"kernel_shape": [2, 3], "pads": [1] * 4}),
            ("QLinearConcat", result + x + quantized(dtype, 2, 1, 4, 5), {"axis": 1}),
            ("QLinearWhere", [Fed(noise(4, 5) > 0), *x, *y, *result], {}),
        ]
        for op, inputs, settings in ops:
            out.node(name, op, [inputs], atol=1, **settings)


def nbits(out: Writer) -> None:
    n = 21
    for bits, (block, k), zeros, level in product(
        [2, 4, 8], [(16, 40), (32, 96), (128, 200)], ["none", "packed", "floats"], [0, 4]
    ):
        if zeros == "floats" and bits != 4:
            continue
        count = -(-k // block)
        points = {
            "none": None,
            "packed": codes(U8, n, -(-count * bits // 8)),
            "floats": noise(n, count) + 8,
        }[zeros]
        steps = scales(n, count) * 8 / (1 << bits)
        weights = [codes(U8, n, count, block * bits // 8), steps, points, None, noise(n)]
        runs = [[Fed(noise(1, rows, k)), *weights] for rows in [1, 6, 70]]
        name, atol = f"{bits}-{block}-{zeros}-level{level}", 0.08 if level else 2e-5
        settings: dict[str, Any] = {"bits": bits, "block_size": block, "accuracy_level": level}
        out.node(name, "MatMulNBits", runs, atol=atol, K=k, N=n, **settings)


def lookups(out: Writer) -> None:
    ids = Fed(random.integers(0, 2, (2, 3), np.int32))
    tables = [codes(U8, *shape) for shape in [(5, 8)] * 3 + [(8,)] * 2]
    embed = [ids, ids, *tables, None, *scales(5), *codes(U8, 5)]
    out.node("plain", "QEmbedLayerNormalization", [embed], ("y", "lengths"))
    indices = Fed(random.integers(-7, 7, (2, 3)))
    for bits, has_zeros in product([2, 4, 8], [False, True]):
        zeros = codes(U8, 7, -(-3 * bits // 8)) if has_zeros else None
        inputs = [codes(U8, 7, 48 * bits // 8), indices, scales(7, 3), zeros]
        out.node(f"{bits}-{has_zeros}", "GatherBlockQuantized", [inputs], bits=bits, block_size=16)
    for dtype, gathered, blocked in product([ml_dtypes.int4, ml_dtypes.uint4], [0, 1], [0, 1]):
        groups = [2, 40] if blocked == 0 else [20, 3]
        inputs = [
            codes(dtype, 20, 40, bits=4),
            indices,
            scales(*groups),
            codes(dtype, *groups, bits=4),
        ]
        name = f"{np.dtype(dtype).name}-{gathered}-{blocked}"
        axes: dict[str, Any] = {"gather_axis": gathered, "quantize_axis": blocked}
        out.node(name, "GatherBlockQuantized", [inputs], block_size=16, **axes)


FAMILIES = [matmuls, convs, expanded, nbits, lookups]
