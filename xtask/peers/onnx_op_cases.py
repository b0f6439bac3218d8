"""The random nodes that onnx_ops.py compares. Each function draws one."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from onnx.numpy_helper import from_array
from onnx_draw import Case, Draw, floats, longs

CASES: dict[str, Callable[[Draw], Case]] = {}


def case(function: Callable[[Draw], Case]) -> Callable[[Draw], Case]:
    CASES[function.__name__] = function
    return function


def window(d: Draw, kernel: list[int], dilates: bool = True) -> dict[str, Any]:
    axes, auto_pad = len(kernel), d.pick(None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
    pads = [d.pick(*range(size)) for size in kernel * 2]
    # With automatic padding, ONNX Runtime refuses dilations or leaves them out of the sum.
    dilations = d.ints(1, 2, axes) if dilates and not auto_pad else None
    sliding = {"kernel_shape": kernel, "strides": d.ints(1, 3, axes), "dilations": dilations}
    return {**sliding, "auto_pad": auto_pad, "pads": None if auto_pad else pads}


@case
def conv(d: Draw) -> Case:
    kernel, group = d.ints(1, 3, d.pick(1, 2, 3)), d.pick(1, 2)
    x, bias = d.x(d.size(), 4, *d.sizes(len(kernel), 5, 9)), d.pick(None, d.weight(6))
    inputs = [x, d.weight(6, 4 // group, *kernel), bias]
    return Case("Conv", d.pick(7, 11, 22), inputs, {**window(d, kernel), "group": group})


@case
def conv_transpose(d: Draw) -> Case:
    kernel, group = d.ints(2, 4, d.pick(1, 2, 3)), d.pick(1, 2)
    settings, space = {**window(d, kernel), "group": group}, d.sizes(len(kernel), 6, 8)
    settings["output_padding"] = [d.pick(*range(it)) for it in settings["strides"]]
    if d.pick(0, 0, 1):
        space = [6] * len(kernel)
        settings["output_shape"] = [5 * it + d.pick(0, 1, 2) for it in settings["strides"]]
    inputs = [d.x(d.size(), 4, *space), d.weight(4, 6 // group, *kernel), d.weight(6)]
    return Case("ConvTranspose", d.pick(11, 22), [*inputs], settings)


@case
def pool(d: Draw) -> Case:
    op, kernel = d.pick("MaxPool", "AveragePool", "LpPool"), d.ints(1, 4, d.pick(1, 2, 3))
    settings = window(d, kernel)
    settings["strides"] = [min(pair) for pair in zip(settings["strides"], kernel, strict=True)]
    settings["ceil_mode"] = 0 if settings["auto_pad"] else d.flag()
    name = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op]
    settings[name] = d.flag() + 2 * (op == "LpPool")
    x = d.x(d.size(), 2, *d.sizes(len(kernel), 7, 10))
    return Case(op, 19, [x], settings, 1 + d.flag() * (op == "MaxPool"))


@case
def col2im(d: Draw) -> Case:
    image, block, pads = d.ints(5, 7, 2), d.ints(1, 3, 2), d.ints(0, 2, 4)
    strides, dilations = d.ints(1, 3, 2), d.ints(1, 2, 2)
    room = [image[at] + sum(pads[at::2]) - (block[at] - 1) * dilations[at] - 1 for at in (0, 1)]
    x = d.x(d.size(), 2 * prod(block), prod(room[at] // strides[at] + 1 for at in (0, 1)))
    settings = {"pads": pads, "strides": strides, "dilations": dilations}
    return Case("Col2Im", 18, [x, longs(image), longs(block)], settings)


@case
def deform_conv(d: Draw) -> Case:
    batch, space, parts, group = d.size(), d.sizes(2, 4, 6), d.pick(1, 2), d.pick(1, 2)
    counts = [(space[0] - 1) // 2 + 1, space[1] - 2]
    weights = [d.weight(2, 4 // group, 2, 3), d.weight(2)]
    offsets, mask = d.x(batch, parts * 12, *counts), d.x(batch, parts * 6, *counts)
    inputs = [d.x(batch, 4, *space), weights[0], offsets, weights[1], d.pick(mask, None)]
    settings = {"strides": [2, 1], "pads": [1, 0, 0, 0], "group": group, "offset_group": parts}
    return Case("DeformConv", 19, inputs, settings)


@case
def resize(d: Draw) -> Case:
    mode = d.pick("nearest", "nearest", "linear", "cubic")
    placings = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    placing = d.pick(*placings, "asymmetric", "tf_crop_and_resize")
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": placing,
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": d.pick(-0.5, -0.75),
        "exclude_outside": d.flag() * (mode == "cubic"),
        "antialias": d.flag() * (mode != "nearest" and "half_pixel" in placing),
        "extrapolation_value": 7.0,
        "axes": [2, 3],
    }
    roi = floats([0.13, -0.21, 0.83, 0.91]) if "crop" in placing else None
    scales = floats([d.pick(0.4, 0.5, 1.5, 2, 3.3) for _ in range(2)])
    # ONNX Runtime does not crop an axis that keeps its size.
    target = d.pick([scales], [None, longs([d.pick(2, 4, 10, 13) for _ in range(2)])])
    return Case("Resize", 19, [d.x(d.size(), 2, *d.sizes(2, 5, 9)), roi, *target], settings)


@case
def old_resize(d: Draw) -> Case:
    opset, mode = d.pick(7, 9, 10, 11), d.pick("nearest", "linear")
    scales = [1.0, 1.0, d.pick(1.5, 2.0), d.pick(2.5, 0.6 if opset > 9 else 3.0)]
    x = d.x(d.size(), 2, *d.sizes(2, 3, 7))
    if opset == 7:
        return Case("Upsample", opset, [x], {"mode": mode, "scales": scales})
    if opset == 11:
        settings = {"mode": mode, "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
        return Case("Resize", opset, [x, floats([]), floats(scales)], settings)
    return Case("Upsample" if opset == 9 else "Resize", opset, [x, floats(scales)], {"mode": mode})


@case
def grid_sample(d: Draw) -> Case:
    mode, batch = d.pick("nearest", "linear", "cubic"), d.size()
    axes = 2 if mode == "cubic" else d.pick(2, 3)
    padding = d.pick("zeros", "border", "reflection")
    inputs = [d.x(batch, 2, *d.sizes(axes, 2)), d.x(batch, *d.sizes(axes), axes)]
    settings = {"mode": mode, "padding_mode": padding, "align_corners": d.flag()}
    return Case("GridSample", 20, [*inputs], settings)


@case
def roi(d: Draw) -> Case:
    x, count, opset = d.x(2, 3, *d.sizes(2, 6, 9)), d.size(), d.pick(10, 16)
    starts, images = d.x(count, 2) * 3 + 3, d.indices(0, 2, count)
    boxes = np.hstack([starts, starts + abs(d.x(count, 2)) * 6])
    if d.pick(0, 0, 1):
        rois = np.hstack([images[:, None], boxes]).astype(np.float32)
        return Case("MaxRoiPool", 7, [x, rois], {"pooled_shape": [2, 3], "spatial_scale": 0.75})
    settings = {"mode": d.pick("avg", "max"), "sampling_ratio": d.pick(0, 2), "output_width": 3}
    return Case("RoiAlign", opset, [x, boxes, images], {**settings, "spatial_scale": 0.75})


@case
def recurrent(d: Draw) -> Case:
    op, direction = d.pick("RNN", "GRU", "LSTM"), d.pick("forward", "reverse", "bidirectional")
    ways, steps, batch = 1 + (direction == "bidirectional"), d.size(), d.size()
    rows, count = {"RNN": (3, 1), "GRU": (9, 2), "LSTM": (12, 3)}[op]
    lengths = d.indices(1, steps + 1, batch).astype(np.int32)
    optional = [d.weight(ways, 2 * rows), lengths, d.x(ways, batch, 3)]
    optional += [d.x(ways, batch, 3), d.weight(ways, 9)] * (op == "LSTM")
    inputs = [d.x(steps, batch, 2), d.weight(ways, rows, 2), d.weight(ways, rows, 3)]
    settings = {"hidden_size": 3, "direction": direction, "clip": d.pick(None, 0.8)}
    if op != "RNN":
        settings["input_forget" if op == "LSTM" else "linear_before_reset"] = d.flag()
    if d.flag():
        names = ["HardSigmoid", "ScaledTanh", "Softsign"][:count] * ways
        alphas, betas = [0.3, 0.9][:count] * ways, [0.4, 1.1][:count] * ways
        settings |= {"activations": names, "activation_alpha": alphas, "activation_beta": betas}
    inputs += [d.pick(it, None) for it in optional]
    return Case(op, d.pick(7, 14), [*inputs], settings, 2 + (op == "LSTM"))


@case
def reduce(d: Draw) -> Case:
    name = d.pick("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    x, axes = d.x(*d.sizes(3)), d.pick([0], [-1], [2, 0], None)
    if name not in ("L2", "LogSumExp") and d.flag():
        x = (2 * x).astype(np.int32)
    if d.flag():
        return Case(f"Reduce{name}", 11, [x], {"axes": axes, "keepdims": d.flag()})
    settings = {"keepdims": d.flag(), "noop_with_empty_axes": d.flag()}
    return Case(f"Reduce{name}", 18, [x, longs(axes or [])], settings)


@case
def along_axis(d: Draw) -> Case:
    x, axis = d.x(*d.sizes(3, 2)), d.pick(0, 1, -1)
    ties, rows = x.round(), d.pick("Softmax", "LogSoftmax", "Hardmax")
    chosen: Case = d.pick(
        Case(rows, d.pick(11, 13), [x], {"axis": axis}),
        Case(rows, 7, [x], {}),
        Case("ArgMax", 13, [ties], {"axis": axis, "select_last_index": d.flag(), "keepdims": 0}),
        Case("CumSum", 14, [x, longs(axis)], {"exclusive": d.flag(), "reverse": d.flag()}),
        Case("TopK", 7, [ties], {"k": 2, "axis": axis}, 2),
        Case("TopK", 11, [ties, longs([2])], {"axis": axis, "largest": 0}, 2),
        Case("Unique", 11, [ties.clip(0, 1)], {"axis": d.pick(axis, None), "sorted": d.flag()}, 4),
        Case("Compress", 11, [x, d.x(2) > 0], {"axis": d.pick(axis, None)}),
        Case("LpNormalization", 7, [ties], {"axis": axis, "p": d.pick(1, 2)}),
        Case("OneHot", 11, [d.indices(-4, 4, 2, 3), longs(3), floats([2, 5])], {"axis": axis}),
    )
    return chosen


@case
def index(d: Draw) -> Case:
    shape, count, axis = d.sizes(3, 2), d.size(), d.pick(0, 1, -1)
    x, depth, reduction = d.x(*shape), d.pick(1, 2), d.pick("add", "mul", "max", "min")
    tuples = d.indices(-np.array(shape[:depth]), shape[:depth], count, depth)
    places = d.indices(-shape[axis], shape[axis], *shape)
    lengths = d.indices(1, shape[0] + 1, shape[1])
    chosen: Case = d.pick(
        Case("Gather", 13, [x, d.pick(places, longs(-2), longs([1]))], {"axis": axis}),
        Case("GatherElements", 13, [x, places[:2, :1]], {"axis": axis}),
        Case("GatherND", 13, [x, tuples], {}),
        Case("GatherND", 13, [x, d.indices(-2, 2, shape[0], count, depth)], {"batch_dims": 1}),
        Case("ScatterND", 18, [x, tuples, d.x(count, *shape[depth:])], {"reduction": reduction}),
        Case("ScatterElements", 18, [x, places, x + 1], {"axis": axis, "reduction": reduction}),
        Case("ReverseSequence", 10, [x, lengths], {}),
        Case("Trilu", 14, [x, longs(d.pick(-1, 2))], {"upper": d.flag()}),
    )
    return chosen


@case
def pad(d: Draw) -> Case:
    x, mode = d.x(*d.sizes(3, 5, 7)), d.pick("constant", "reflect", "edge", "wrap")
    pads = d.ints(0 if mode == "wrap" else -1, 2, 6)
    if mode != "wrap" and d.flag():
        return Case("Pad", 7, [x], {"pads": pads, "mode": mode, "value": 1.5})
    return Case("Pad", 19, [x, longs(pads[:4]), d.x(), longs([-1, 0])], {"mode": mode})


@case
def norm(d: Draw) -> Case:
    x, vectors = d.x(d.size(), 4, *d.sizes(2, 2)), [d.weight(4) for _ in range(3)]
    each = [d.weight(4, 2) for _ in range(3)]
    chosen: Case = d.pick(
        Case("BatchNormalization", 9, [x, *vectors, floats([1, 2, 3, 4])], {"epsilon": 0.1}),
        Case(
            "BatchNormalization", 7, [x[..., 0, :2], *each, floats([[2] * 2] * 4)], {"spatial": 0}
        ),
        Case("InstanceNormalization", 7, [x, *vectors[:2]], {}),
        Case("GroupNormalization", 21, [x, *vectors[:2]], {"num_groups": 2}),
        Case("LayerNormalization", 17, [x, x[0] + 1, x[0]], {"axis": 1}, 3),
        Case("LayerNormalization", 17, [x, x[:, :1, :1]], {}),
        Case("LRN", 7, [x], {"size": d.pick(3, 5), "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
        Case("MeanVarianceNormalization", 13, [x], {"axes": [1, 2]}),
    )
    return chosen


@case
def attention(d: Draw) -> Case:
    # ONNX Runtime lets a lone causal query see all the new keys.
    batch, queries, past, groups = d.size(), d.size(2), d.size(), d.pick(1, 2, 4)
    keys, cached = d.pick(queries, d.size()), d.flag()
    inputs = [d.x(batch, 4, queries, 6), d.x(batch, groups, keys, 6), d.x(batch, groups, keys, 3)]
    mask = d.x(batch, 1, queries, keys + cached * past)
    mask[..., 0] = 1
    cache = [d.x(batch, groups, past, 6), d.x(batch, groups, past, 3)] * cached
    settings = {"is_causal": d.flag(), "softcap": d.pick(None, None, 1.5)}
    masks = d.pick(None, mask, mask > 0)
    return Case("Attention", 23, [*inputs, masks, *cache], settings, 1 + 2 * cached)


@case
def signal(d: Draw) -> Case:
    """ONNX Runtime is off by up to 0.02 at the lengths that are no power of two."""
    length, parts = d.pick(5, 16, 131, 400, 1000, 2 * 263), d.pick(1, 2)
    one_sided, x = d.flag() * (parts == 1), d.x(d.size(1, 2), length + d.size(), parts)
    if d.flag():
        inputs = [x, longs(2), d.weight(length), longs(length)]
        return Case("STFT", 17, [*inputs], {"onesided": one_sided}, atol=5e-2)
    settings = {"onesided": one_sided, "inverse": d.flag() * (not one_sided)}
    return Case("DFT", 17, [x, longs(length + d.pick(0, 6))], settings, atol=5e-2)


@case
def linear_algebra(d: Draw) -> Case:
    m, k, n = d.sizes(3)
    settings = {"transA": 1, "alpha": d.pick(1.0, 0.5), "beta": d.pick(1.0, 2.0)}
    equation = d.pick("bij,bjk->bki", "...j,...jk->...k", "bij,bjk", "bij,bjk->")
    chosen: Case = d.pick(
        Case("Gemm", 7, [d.x(k, m), d.x(k, n), d.x(*d.pick([n], [m, 1], []))], settings),
        Case(
            "Einsum",
            12,
            [d.x(m, 1 if "." in equation else 2, k), d.x(m, k, n)],
            {"equation": equation},
        ),
        Case("Det", 11, [d.x(m, k + 1, k + 1)], {}),
        Case("Pow", 15, [d.x(m, k), d.pick(longs(3), floats([[[2]]]), d.indices(0, 4, k))], {}),
        Case("Clip", 7, [d.x(m, k)], {"min": d.pick(None, -0.5), "max": 0.25}),
    )
    return chosen


@case
def non_max_suppression(d: Draw) -> Case:
    batch, count = d.size(1, 2), d.size(10, 30)
    inputs = [abs(d.x(batch, count, 4)), d.x(batch, 2, count), longs([d.pick(3, 50)])]
    thresholds = [floats([d.pick(0, 0.2)]), d.pick(None, floats([0]))]
    return Case("NonMaxSuppression", 11, [*inputs, *thresholds], {"center_point_box": d.flag()})


@case
def tree_ensemble(d: Draw) -> Case:
    """Three trees of three nodes. ONNX Runtime numbers the `post_transform`s in its own way."""
    settings = {
        "tree_roots": [0, 3, 6],
        "nodes_featureids": d.ints(0, 2, 9),
        "nodes_modes": from_array(np.array(d.ints(0, 5, 9), np.uint8)),
        "nodes_splits": from_array(d.weight(9).array.round()),
        "nodes_missing_value_tracks_true": d.ints(0, 1, 9),
        "nodes_truenodeids": [1, 0, 1, 4, 2, 3, 7, 4, 5],
        "nodes_falsenodeids": [2, 6, 7, 5, 8, 9, 8, 10, 11],
        "nodes_trueleafs": [0, 1, 1] * 3,
        "nodes_falseleafs": [0, 1, 1] * 3,
        "leaf_targetids": d.ints(0, 1, 12),
        "leaf_weights": from_array(d.weight(12).array),
        "n_targets": 2,
        "aggregate_function": d.pick(0, 1, 2, 3),
    }
    x = d.x(d.size(5, 9), 3).round()
    x[0, 0] = np.nan
    return Case("ai.onnx.ml.TreeEnsemble", 5, [x], settings)
