"""Writes blocks.txt: random blocks of each format, and the weights that Python's gguf makes of them.

A line has the format's name, the blocks, and the little-endian f32 weights, the last two in hex.
"""

from pathlib import Path

import gguf
import numpy as np

FORMATS = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
WEIGHTS = 512


def line(name: str) -> str:
    kind = gguf.GGMLQuantizationType[name]
    length, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(kind.value)
    while True:
        blocks = random.integers(256, size=(WEIGHTS // length, size), dtype=np.uint8)
        if name == "MXFP4":
            blocks[:4, 0] = [0, 1, 2, 255]
        with np.errstate(all="ignore"):
            weights = gguf.dequantize(blocks, kind).astype("<f4")
        # Processors differ in the bits of a NaN.
        if not np.isnan(weights).any():
            return f"{name} {blocks.tobytes().hex()} {weights.tobytes().hex()}\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".txt").write_text("".join(map(line, FORMATS.split())))
