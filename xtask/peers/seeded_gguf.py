"""Write GGUF files that have the shapes of Llama 3.2 1B and Llama 3.1 8B, and random weights.

They serve for timing, and for comparing two programs on one file. It needs numpy and gguf.
"""

import argparse
import itertools
import math
import random
import string
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    hidden: int
    # Whether the embedding serves as the output layer too.
    is_tied: bool
    rope_factor: float


SIZES = {"1b": Size(16, 2048, 8192, True, 32.0), "8b": Size(32, 4096, 14336, False, 8.0)}
# The type of most matrices in each kind of file.
KINDS = {"Q4_K_M": Type.Q4_K, "Q4_0": Type.Q4_0, "Q8_0": Type.Q8_0, "BF16": Type.BF16}
HEADS, KEY_HEADS, ROPE_BASE = 32, 8, 500_000.0
WORDS, VOCABULARY = 128_000, 128_256
DEVIATION = 0.02
# A prime above the most rows of any matrix, so that no row equals another.
POOL_BLOCKS = 131_071
# Where a block's f16 scale lies.
SCALE_OFFSETS = {Type.Q4_0: 0, Type.Q8_0: 0, Type.Q4_K: 0, Type.Q6_K: 208}
SPACE = "Ġ"
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


@cache
def pool(kind: Any) -> Any:
    """Random blocks, one in each row, whose weights have a mean of 0 and the usual deviation."""
    generator = np.random.default_rng(int(kind))
    if kind == Type.BF16:
        weights = generator.normal(0, DEVIATION, (POOL_BLOCKS, 1)).astype(np.float32)
        return gguf.quantize(weights, kind)
    blocks = generator.integers(0, 256, (POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    halves, at = blocks.view(np.float16), SCALE_OFFSETS[kind] // 2

    def set_scales(scales: Any) -> None:
        halves[:, at] = scales
        if kind == Type.Q4_K:
            # The minima cancel the codes' mean.
            halves[:, at + 1] = 7.5 * scales

    scales = generator.uniform(0.5, 1.5, POOL_BLOCKS)
    if kind != Type.Q4_K:
        scales *= generator.choice([-1, 1], POOL_BLOCKS)
    set_scales(scales)
    set_scales(scales * DEVIATION / gguf.dequantize(blocks[:1024], kind).std())
    return blocks


@cache
def vocabulary() -> tuple[list[str], list[str]]:
    """The tokens and merges of a byte-level BPE, about as many as Llama 3 has."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = dict.fromkeys(map(chr, [*printable, *range(256, 512 - len(printable))]))
    for length in (1, 2, 3):
        for letters in map("".join, itertools.product(string.ascii_lowercase, repeat=length)):
            tokens |= dict.fromkeys([letters, SPACE + letters])
    stems, generator = list(tokens)[256:], random.Random(0)
    while len(tokens) < WORDS:
        stems.append(generator.choice(stems) + generator.choice(string.ascii_lowercase))
        tokens[stems[-1]] = None
    splits = ((token[:at], token[at:]) for token in tokens for at in range(1, len(token)))
    merges = [f"{left} {right}" for left, right in splits if left in tokens and right in tokens]
    reserved = (f"<|reserved_{at}|>" for at in range(VOCABULARY - WORDS - 2))
    return [*tokens, "<|begin_of_text|>", "<|end_of_text|>", *reserved], merges


def add_metadata(writer: Any, size: Size, kind: str) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(size.layers)
    writer.add_context_length(131_072)
    writer.add_embedding_length(size.width)
    writer.add_feed_forward_length(size.hidden)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_rope_dimension_count(size.width // HEADS)
    writer.add_vocab_size(VOCABULARY)
    tokens, merges = vocabulary()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * WORDS + [gguf.TokenType.CONTROL] * (VOCABULARY - WORDS)
    )
    writer.add_token_merges(merges)
    writer.add_bos_token_id(WORDS)
    writer.add_eos_token_id(WORDS + 1)
    writer.add_chat_template(TEMPLATE)


def vectors(size: Size) -> Iterator[tuple[str, Any]]:
    """The norms' gains, and the divisors of Llama 3's rotary frequencies."""
    head_dim = size.width // HEADS
    turns = 8192 / (2 * math.pi * ROPE_BASE ** (np.arange(0, head_dim, 2) / head_dim))
    unscaled = np.clip((turns - 1) / 3, 0, 1)
    yield "rope_freqs", 1 / (unscaled + (1 - unscaled) / size.rope_factor)
    generator = np.random.default_rng(0)
    norms = (f"blk.{at}.{part}_norm" for at in range(size.layers) for part in ("attn", "ffn"))
    for name in ("output_norm", *norms):
        yield name, generator.uniform(0.8, 1.2, size.width)


def matrices(size: Size, kind: str) -> Iterator[tuple[str, int, int, Any]]:
    """Each matrix's name, rows, columns, and the type that llama-quantize gives it."""
    usual, width, keys = KINDS[kind], size.width, size.width // HEADS * KEY_HEADS
    output = Type.Q6_K if kind.startswith("Q4") else usual
    yield "token_embd", VOCABULARY, width, output if size.is_tied else usual
    eighth = size.layers // 8
    for at in range(size.layers):
        is_sensitive = not eighth <= at < 7 * eighth or (at - eighth) % 3 == 2
        finer = Type.Q6_K if kind == "Q4_K_M" and is_sensitive else usual
        yield f"blk.{at}.attn_q", width, width, usual
        yield f"blk.{at}.attn_k", keys, width, usual
        yield f"blk.{at}.attn_v", keys, width, finer
        yield f"blk.{at}.attn_output", width, width, usual
        yield f"blk.{at}.ffn_gate", size.hidden, width, usual
        yield f"blk.{at}.ffn_up", size.hidden, width, usual
        yield f"blk.{at}.ffn_down", width, size.hidden, finer
    if not size.is_tied:
        yield "output", VOCABULARY, width, output


def write(path: Path) -> None:
    """Writes the file that the path's name describes, such as `1b-Q4_K_M.gguf`."""
    size_name, kind = path.stem.split("-")
    size, partial = SIZES[size_name], path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_name(f"seeded {size_name}")
    add_metadata(writer, size, kind)
    floats = {name: values.astype(np.float32) for name, values in vectors(size)}
    for name, values in floats.items():
        writer.add_tensor_info(f"{name}.weight", values.shape, values.dtype, values.nbytes)
    contents = []
    for name, rows, columns, element in matrices(size, kind):
        block_len, block_bytes = gguf.GGML_QUANT_SIZES[element]
        blocks = rows * columns // block_len
        writer.add_tensor_info(
            f"{name}.weight", (rows, columns), np.dtype(np.float32), blocks * block_bytes, element
        )
        contents.append((pool(element), blocks))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()

    generator = random.Random(0)
    with partial.open("ab") as file:
        # Every tensor's size is a multiple of the alignment, so only the first needs padding.
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
        file.writelines(floats.values())
        for source, blocks in contents:
            start = generator.randrange(POOL_BLOCKS)
            while blocks:
                piece = source[start : start + blocks]
                file.write(piece)
                start, blocks = 0, blocks - len(piece)
    partial.rename(path)


def ensure(folder: Path, names: list[str]) -> list[Path]:
    """The files of these names in the folder. Those that are missing are written, side by side."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.gguf" for name in names]
    if missing := {path for path in paths if not path.exists()}:
        with ProcessPoolExecutor(len(missing)) as workers:
            list(workers.map(write, missing))
    return paths


def main() -> None:
    names = [f"{size}-{kind}" for size in SIZES for kind in KINDS]
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=names, metavar="NAME", help=", ".join(names))
    args = parser.parse_args()
    ensure(args.folder, args.names)


if __name__ == "__main__":
    main()
