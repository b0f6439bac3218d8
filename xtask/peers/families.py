"""Check each family of decoders against transformers and llama.cpp, on tiny seeded models.

    cargo xtask families --llama-source DIR --llama-programs DIR [--device NAME] [CASE...]

A prompt and then single steps pass every sliding window and every rope's trained context. Our
logits from the folder are compared with transformers', and those from the converter's GGUF files
with llama.cpp's. llama.cpp also runs the file that `tensorport quantize` makes of the folder.
`--fixture crates/tensorport-models/tests/data/families.json` writes the tests' expected values.
"""

import argparse
import contextlib
import io
import json
import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from family_cases import CASES, VOCABULARY, Case, Json
from programs import output_of, run

PROMPT = 20
TOKENS = [(index * index * 7 + index * 3 + 1) % VOCABULARY for index in range(44)]
STEPS = [",".join(map(str, TOKENS[:PROMPT])), *map(str, TOKENS[PROMPT:])]
#: The lengths, and the number of logits at each, that the fixture keeps.
KEPT_LENGTHS, KEPT_LOGITS = [20, 32, 33, 44], 12
#: Logits are about 1. llama.cpp looks GELU up in f16, and rounds activations for quantised weights.
TOLERANCES = {"folder": 1e-4, "bf16": 0.1, "F32": 3e-3, "Q8_0": 0.1, "Q4_0": 0.1, "our Q8_0": 0.15}

Logits = Any


def seeded(name: str, shape: list[int], gain: float = 1.0) -> Any:
    """The same numbers as `seeded` in the tests."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 31 + byte) % 2**32
    bits = (np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed)) * np.uint32(2654435761)
    bits = (bits ^ bits >> 15) * np.uint32(2246822519)
    uniform = ((bits ^ bits >> 13) % 2001).astype(np.float32) / 1000 - 1
    if len(shape) > 1:
        return (uniform * np.float32(1.7 / shape[-1] ** 0.5)).reshape(shape)
    return uniform * np.float32(0.3) + np.float32(gain * name.endswith("weight"))


def decide_routes(name: str, weights: Any, experts: int) -> Any:
    """Rules out a tie between experts, as `decide_routes` in the tests explains."""

    def is_any(*parts: str) -> bool:
        return experts > 0 and any(part in name for part in parts)

    if is_any("embed_tokens", "token_embd"):
        is_chosen = np.indices((len(weights), experts)).sum(0) % experts < 2
        weights[:, :experts] = (abs(weights[:, :experts]) + 0.05) * np.where(is_chosen, 1, -1)
    elif is_any(".gate.", "gate_inp"):
        weights[...] = (4 * weights + 2) * np.eye(*weights.shape)
    elif is_any("o_proj", "attn_output", "down", ".w2."):
        weights[..., :experts, :] = 0
    return weights


def logits_of(*command: str | Path) -> Logits:
    return np.array([json.loads(line) for line in output_of([*command, *STEPS]).splitlines()])


def save_tokenizer(folder: Path) -> None:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate([*alphabet, "ab", "abc"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b"), ("ab", "c")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')


def model_class(config: Any) -> Any:
    has_vision = hasattr(config, "vision_config")
    return (
        transformers.AutoModelForImageTextToText
        if has_vision
        else transformers.AutoModelForCausalLM
    )


def save_checkpoint(case: Case, folder: Path) -> Json:
    """Gives the weights' shapes, under the names that transformers saves."""
    (folder / "config.json").write_text(json.dumps(case.config))
    config = transformers.AutoConfig.from_pretrained(folder)
    model = model_class(config).from_config(config)
    model.save_pretrained(folder / "saved", save_original_format=not case.stacked)
    saved = safetensors.torch.load_file(folder / "saved/model.safetensors")
    shapes = {name: list(tensor.shape) for name, tensor in saved.items()}
    # Gemma's norms add 1 to what is stored.
    gain = 0.0 if case.config["model_type"].startswith("gemma") else 1.0
    weights = {
        name: torch.from_numpy(decide_routes(name, seeded(name, shape, gain), case.experts))
        for name, shape in shapes.items()
    }
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    save_tokenizer(folder)
    return shapes


def transformers_logits(folder: Path) -> Logits:
    """Each length runs from the start, as generation does when LongRoPE's factors change."""
    kind = model_class(transformers.AutoConfig.from_pretrained(folder))
    # Only this attention caps its scores.
    model = kind.from_pretrained(folder, attn_implementation="eager")
    texts = [torch.tensor([TOKENS[:length]]) for length in range(PROMPT, len(TOKENS) + 1)]
    return np.array([model(text, use_cache=False).logits[0, -1].numpy() for text in texts])


@dataclass
class LlamaCpp:
    programs: Path
    logits: Path

    @staticmethod
    def build(source: Path, programs: Path, scratch: Path) -> "LlamaCpp":
        sys.path[:0] = [str(source), str(source / "gguf-py")]
        includes = [f"-I{source}/include", f"-I{source}/ggml/include"]
        library = [f"-L{programs}", f"-Wl,-rpath,{programs}", "-lllama"]
        program = Path(__file__).with_name("llama_logits.c")
        run(["cc", program, "-o", scratch / "llama_logits", *includes, *library])
        return LlamaCpp(programs, scratch / "llama_logits")

    def convert(self, case: Case, folder: Path) -> Path:
        import conversion
        import gguf

        kind = conversion.get_model_class(case.config["architectures"][0])
        converter = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "F32.gguf", eager=True)
        # The converter knows only published tokenizers.
        text = getattr(converter, "impl", converter)
        text.set_vocab = lambda: (
            text.gguf_writer.add_tokenizer_model("none"),
            text.gguf_writer.add_vocab_size(VOCABULARY),
        )
        with contextlib.redirect_stderr(io.StringIO()):
            converter.write()
        return folder / "F32.gguf"

    def quantize(self, file: Path, kind: str) -> Path:
        quantized = file.with_stem(kind)
        run([self.programs / "llama-quantize", "--pure", file, quantized, kind, "1"])
        return quantized

    def fixture(self, case: Case, file: Path) -> Json:
        """Seeds the file's weights by their own names, so that a test needs no converter."""
        import gguf

        reader = gguf.GGUFReader(file, "r+")
        tensors: Json = {}
        for tensor in reader.tensors:
            if tensor.name.startswith("rope_"):
                tensors[tensor.name] = {"values": tensor.data.tolist()}
            else:
                weights = seeded(tensor.name, list(tensor.data.shape))
                tensor.data[...] = decide_routes(tensor.name, weights, case.experts)
                tensors[tensor.name] = list(tensor.data.shape)
        reader.data.flush()
        architecture = reader.fields["general.architecture"].contents()
        keys = [key for key in reader.fields if key.startswith(f"{architecture}.")]
        return {
            "metadata": {key: reader.fields[key].contents() for key in keys}
            | {"general.architecture": architecture},
            "tensors": tensors,
            "F32": kept(logits_of(self.logits, file)),
            "Q8_0": kept(logits_of(self.logits, self.quantize(file, "Q8_0"))),
        }


def kept(logits: Logits) -> list[list[float]]:
    rows = [logits[length - PROMPT, :KEPT_LOGITS] for length in KEPT_LENGTHS]
    return [[round(float(value), 5) for value in row] for row in rows]


def differences(
    case: Case, folder: Path, exact: Logits, peer: LlamaCpp, args: argparse.Namespace
) -> Iterator[tuple[str, float]]:
    ours = [args.program, args.device, "f32"]
    yield "folder", abs(logits_of(*ours, folder) - exact).max()
    yield "bf16", typical(abs(logits_of(args.program, args.device, "bf16", folder) - exact))
    shared = slice(max(0, case.agrees_beyond + 1 - PROMPT), None)
    if case.converts:
        whole = peer.convert(case, folder)
        for file in [whole, peer.quantize(whole, "Q8_0"), peer.quantize(whole, "Q4_0")]:
            error = abs(logits_of(*ours, file) - logits_of(peer.logits, file))[shared]
            yield file.stem, error.max() if file == whole else typical(error)
    if case.exports:
        file = folder / "ours.gguf"
        run([args.tensorport, "quantize", folder, file, "--type", "Q8_0"])
        yield "our Q8_0", typical(abs(logits_of(peer.logits, file) - exact)[shared])


def typical(error: Logits) -> float:
    """The median step's largest error."""
    return float(np.median(error.max(axis=1)))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--tensorport", type=Path, required=True, help="the binary")
    parser.add_argument("--program", type=Path, required=True, help="the `logits` example")
    parser.add_argument("--llama-source", type=Path, required=True)
    parser.add_argument("--llama-programs", type=Path, required=True, help="with libllama")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--fixture", type=Path)
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)

    passed = True
    cases: Json = {}
    with tempfile.TemporaryDirectory() as scratch:
        peer = LlamaCpp.build(args.llama_source, args.llama_programs.resolve(), Path(scratch))
        for name in args.cases or CASES:
            case, folder = CASES[name], Path(scratch) / name
            folder.mkdir()
            shapes = save_checkpoint(case, folder)
            exact = transformers_logits(folder)
            try:
                errors = dict(differences(case, folder, exact, peer, args))
                is_right = all(error <= TOLERANCES[kind] for kind, error in errors.items())
                details = ", ".join(f"{kind} {error:.1e}" for kind, error in errors.items())
            except RuntimeError as error:
                is_right, details = False, str(error)
            print(f"{'ok' if is_right else 'FAILED'} {name}: {details}", flush=True)
            passed &= is_right
            cases[name] = {"config": case.config, "shapes": shapes, "logits": kept(exact)}
            cases[name] |= {"exports": case.exports is not None, "beyond": case.agrees_beyond}
            if args.fixture and case.converts:
                cases[name]["gguf"] = peer.fixture(case, folder / "F32.gguf")
    if args.fixture:
        versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
        fixture = {"made_with": versions, "tokens": TOKENS, "lengths": KEPT_LENGTHS, "cases": cases}
        args.fixture.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
