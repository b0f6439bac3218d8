"""Cases of the float ops in com.microsoft."""

from functools import partial
from typing import Any

import numpy as np
from writer import Fed, Writer, noise, over, random

HEADS, SIZE = 4, 16
WIDTH = HEADS * SIZE
CACHED = ("y", "keys", "values")


def ints(*values: int) -> Any:
    return np.array(values, np.int32)


def fused(out: Writer) -> None:
    x = Fed(noise(2, 3, 8))
    out.node("plain", "Gelu", [[x]])
    out.node("plain", "BiasGelu", [[x, noise(8)]])
    out.node("plain", "FastGelu", [[x]])
    out.node("bias", "FastGelu", [[x, noise(8)]])
    out.node("plain", "QuickGelu", [[x]])
    out.node("silu", "QuickGelu", [[x]], alpha=1.0)
    cube = [[Fed(noise(3, 3, 3, 3)), Fed(noise(3, 3, 3, 3))]]
    for flag in ["transA", "transB", "transBatchA", "transBatchB"]:
        flags: dict[str, Any] = {flag: 1, "alpha": 0.5}
        out.node(flag, "FusedMatMul", cube, **flags)
    conv = [Fed(noise(2, 4, 5, 5)), noise(6, 2, 3, 3), noise(6), Fed(noise(2, 6, 5, 5))]
    activations = {"Relu": [], "LeakyRelu": [0.1], "Clip": [0.0, 6.0], "HardSigmoid": [0.2, 0.5]}
    for name, parameters in activations.items():
        more: dict[str, Any] = {"activation_params": parameters} if parameters else {}
        out.node(name, "FusedConv", [conv], activation=name, group=2, pads=[1] * 4, **more)
    gemm = [[Fed(noise(3, 4)), noise(5, 4), noise(5)]]
    out.node("leaky", "FusedGemm", gemm, transB=1, activation="LeakyRelu", activation_alpha=0.3)


def norms(out: Writer) -> None:
    x, skip, vectors = Fed(noise(2, 3, 8)), Fed(noise(2, 3, 8)), [noise(8) for _ in range(3)]
    with_sum = ("y", "", "", "sum")
    out.node("all", "SkipLayerNormalization", [[x, skip, *vectors]], with_sum)
    out.node("broadcast", "SkipLayerNormalization", [[x, noise(3, 8), noise(8)]], epsilon=0.1)
    out.node("all", "SkipSimplifiedLayerNormalization", [[x, skip, *vectors[:2]]], with_sum)
    out.node("plain", "SimplifiedLayerNormalization", [[x, noise(8)]], domain="")
    out.node("axis", "SimplifiedLayerNormalization", [[x, noise(3, 8)]], domain="", axis=1)
    ids = Fed(random.integers(0, 2, (2, 3), np.int32))
    tables, mask = [noise(5, 8) for _ in range(3)], Fed(ints(1, 1, 0, 1, 1, 1).reshape(2, 3))
    outputs = ("y", "lengths", "sum")
    out.node(
        "all", "EmbedLayerNormalization", [[ids, ids, *tables, *vectors[:2], mask, ids]], outputs
    )
    plain = [ids, None, *tables[:2], None, *vectors[:2]]
    out.node("plain", "EmbedLayerNormalization", [plain], outputs[:2])


def rotary(out: Writer) -> None:
    ids, start = Fed(random.integers(0, 9, (2, 3))), Fed(np.array([4]))
    flat, split = Fed(noise(2, 3, WIDTH)), Fed(noise(2, HEADS, 3, SIZE))
    whole, part = [noise(9, SIZE // 2) for _ in "cs"], [noise(9, 3) for _ in "cs"]
    out.node("ids", "RotaryEmbedding", [[flat, ids, *whole]])
    out.node("start", "RotaryEmbedding", [[split, start, *whole]], interleaved=1)
    for name, x in [("part", flat), ("part-split", split)]:
        out.node(
            name, "RotaryEmbedding", [[x, ids, *part]], num_heads=HEADS, rotary_embedding_dim=6
        )


def masks(batch: int, tokens: int, keys: int) -> dict[str, Any]:
    padded = np.arange(keys) < keys - np.arange(batch)[:, None]
    ends = padded.sum(1, np.int32)
    return {
        "none": None,
        "ends": Fed(ends),
        "keys": Fed(padded.astype(np.int32)),
        "scores": Fed(
            random.integers(0, 2, (batch, tokens, keys), np.int32) | (np.arange(keys) == 0)
        ),
        "spans": Fed(np.concatenate([ends, np.ones_like(ends)])),
    }


def multi_head(out: Writer) -> None:
    def inputs(mask: str, batch: int, tokens: int, past: int) -> list[Any]:
        new = [Fed(noise(batch, tokens, WIDTH)) for _ in "qkv"]
        cache = [Fed(noise(batch, HEADS, past, SIZE)) for _ in "kv"]
        bias = Fed(noise(1, HEADS, tokens, past + tokens))
        return [*new, noise(3 * WIDTH), masks(batch, tokens, past + tokens)[mask], bias, *cache]

    def projected(mask: str, batch: int, tokens: int, past: int) -> list[Any]:
        weights = [noise(12, 3 * WIDTH) / 4, noise(3 * WIDTH)]
        cache, seen = noise(2, batch, HEADS, past, SIZE), masks(batch, tokens, past + tokens)[mask]
        return [Fed(noise(batch, tokens, 12)), *weights, seen, Fed(cache)]

    sizes = [(2, 3, 4), (2, 1, 7), (3, 4, 0)]
    for mask in masks(1, 1, 1):
        for causal in [0] if mask == "spans" else [0, 1]:
            name = f"{mask}-causal{causal}"
            settings: dict[str, Any] = {"num_heads": HEADS, "unidirectional": causal}
            runs = over(partial(projected, mask), *sizes)
            out.node(name, "Attention", runs, ("y", "present"), **settings)
            if mask != "spans":
                runs = over(partial(inputs, mask), *sizes)
                out.node(name, "MultiHeadAttention", runs, CACHED, scale=0.3, **settings)
    query, cache = Fed(noise(2, 3, WIDTH)), [Fed(noise(2, HEADS, 5, SIZE)) for _ in "kv"]
    out.node("cross", "MultiHeadAttention", [[query, *cache, noise(3 * WIDTH)]], num_heads=HEADS)
    narrow = [query, Fed(noise(2, 5, WIDTH)), Fed(noise(2, 5, 8))]
    out.node("narrow", "MultiHeadAttention", [narrow], num_heads=HEADS)
    uneven = [
        Fed(noise(2, 3, 12)),
        noise(12, 24),
        noise(24),
        None,
        None,
        Fed(noise(2, HEADS, 3, 3)),
    ]
    out.node("uneven", "Attention", [uneven], num_heads=HEADS, qkv_hidden_sizes=[4, 4, 16])


def group_query(out: Writer) -> None:
    def inputs(kind: str, batch: int, tokens: int, past: int, room: int) -> list[Any]:
        """In a step of one token, each sequence is shorter than the one before."""
        new: list[Any] = [Fed(noise(batch, tokens, heads * SIZE)) for heads in [HEADS, 2, 2]]
        if kind == "packed":
            new = [Fed(np.concatenate([it.value for it in new], 2)), None, None]
        pasts = past - np.arange(batch, dtype=np.int32) * (tokens == 1)
        filled = (np.arange(room) < pasts[:, None])[:, None, :, None]
        cache = [Fed(noise(batch, 2, room, SIZE) * filled) for _ in "kv"]
        total = Fed(np.array(past + tokens, np.int32))
        tables = [noise(20, SIZE // 2) for _ in "cs"]
        ids = Fed(random.integers(0, 9, (batch, tokens))) if kind == "ids" else None
        bias = Fed(noise(batch, 1, tokens, past + tokens)) if kind == "bias" else None
        sinks = noise(HEADS) if kind == "sinks" else None
        return [*new, *cache, Fed(pasts + tokens - 1), total, *tables, ids, bias, sinks]

    sizes = [(2, 5, 0, 0), (2, 1, 5, 5), (3, 1, 6, 6), (1, 3, 7, 7), (2, 1, 4, 12), (1, 4, 0, 9)]
    kinds: dict[str, dict[str, Any]] = {
        "plain": {"do_rotary": 0},
        "packed": {},
        "interleaved": {"rotary_interleaved": 1, "scale": 0.4},
        "window": {"local_window_size": 3},
        "softcap": {"softcap": 2.0},
        "smooth": {"smooth_softmax": 1},
        "ids": {},
        "bias": {},
        "sinks": {"local_window_size": 4},
        "both-ways": {"causal": 0},
    }
    for kind, more in kinds.items():
        settings = {"num_heads": HEADS, "kv_num_heads": 2, "do_rotary": 1, **more}
        runs = over(partial(inputs, kind), *sizes)
        out.node(kind, "GroupQueryAttention", runs, CACHED, **settings)


FAMILIES = [fused, norms, rotary, multi_head, group_query]
