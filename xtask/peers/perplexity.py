"""Compare `tensorport perplexity` and `tensorport quantize` with llama.cpp's programs.

For each kind of file, both programs quantise the model, and both score the text on llama.cpp's
file. llama.cpp also scores tensorport's file, whose tensors must have the same types as its own.

For a Q6_K output layer, llama.cpp's CPU kernels give 256 activations one scale, and a model with a
few huge activations, such as GPT-2, loses much by that. So where the programs are apart, both
comparisons are made again, in a row of their own, with the files' output layers as Q8_0. In
tensorport, that change must keep llama.cpp's file within the limit for two files.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import llama_tools
from llama_tools import LlamaCpp
from programs import add_programs, output_of, run

KINDS = ["Q8_0", "Q4_0", "Q4_K_M"]
CONTEXT = 512
# Between two programs on one file, and between two files in one program.
PROGRAMS_APART, FILES_APART = 0.005, 0.01


def tensor_types(tensorport: Path, model: Path) -> dict[str, str]:
    contents = json.loads(output_of([tensorport, "inspect", "--json", "--device", "cpu", model]))
    return {tensor["name"]: tensor["type"] for tensor in contents["tensors"]}


def our_perplexity(args: argparse.Namespace, model: Path) -> float:
    options = f"--json --device {args.device} --context {CONTEXT} --chunks {args.chunks}".split()
    output = output_of([args.tensorport, "perplexity", *options, "--model", model, args.text])
    return float(json.loads(output)["perplexity"])


@dataclass
class Row:
    """llama.cpp's figure for its file, tensorport's for that, and llama.cpp's for tensorport's."""

    reference: float
    found: float
    of_our_file: float

    @staticmethod
    def measure(args: argparse.Namespace, peer: LlamaCpp, theirs: Path, ours: Path) -> "Row":
        reference, _ = peer.perplexity(theirs, args.text, CONTEXT, args.chunks)
        of_our_file, _ = peer.perplexity(ours, args.text, CONTEXT, args.chunks)
        options = f"--json --device {args.device} --context {CONTEXT} --chunks {args.chunks}"
        command = [args.tensorport, "perplexity", *options.split(), "--model", theirs, args.text]
        return Row(reference, json.loads(output_of(command))["perplexity"], of_our_file)

    @property
    def programs(self) -> float:
        return self.found / self.reference - 1

    @property
    def files(self) -> float:
        return self.of_our_file / self.reference - 1

    def __str__(self) -> str:
        return f"{self.reference:.3f} | {self.programs:+.2%} | {self.files:+.2%}"


def with_q8_0_output(peer: LlamaCpp, model: Path, kind: str) -> Path:
    """Every other tensor has its type already, and so is copied."""
    changed = model.with_stem(f"{model.stem}-changed")
    tables = ["--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"]
    peer.quantize(model, changed, kind, *tables)
    return changed


def compare(args: argparse.Namespace, peer: LlamaCpp, kind: str, folder: Path) -> bool:
    """Prints a kind's rows of the table, and says whether it is within the limits."""
    ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
    peer.quantize(args.converted, theirs, kind)
    run([args.tensorport, "quantize", "--type", kind, args.model, ours])
    has_same_types = tensor_types(args.tensorport, ours) == tensor_types(args.tensorport, theirs)
    row, change = Row.measure(args, peer, theirs, ours), 0.0
    print(f"| {kind} | {row} | {'the same' if has_same_types else '**other**'} |", flush=True)
    if abs(row.programs) > PROGRAMS_APART:
        changed = [with_q8_0_output(peer, model, kind) for model in (theirs, ours)]
        before, row = row, Row.measure(args, peer, *changed)
        change = row.found / before.found - 1
        print(f"| {kind}, Q8_0 output | {row} | tensorport moves by {change:+.2%} |", flush=True)
    files = max(abs(row.files), abs(change))
    return abs(row.programs) <= PROGRAMS_APART and files <= FILES_APART and has_same_types


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a folder, or an id on the hub")
    parser.add_argument("converted", type=Path, help="the same, from llama.cpp's converter")
    parser.add_argument("text", type=Path)
    parser.add_argument("--type", action="append", choices=KINDS, help="(default: all)")
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    add_programs(parser)
    args = parser.parse_args()

    peer = LlamaCpp(args.llama_cpp or llama_tools.build(on_gpu=False))
    print("| Type | llama.cpp on its file | tensorport on that file | llama.cpp on ours | Types |")
    print("|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        passed = [compare(args, peer, kind, Path(folder)) for kind in args.type or KINDS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
