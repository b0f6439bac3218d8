"""Compare `tensorport perplexity` and `tensorport quantize` with llama.cpp's programs.

For each kind of file, both programs quantise the model, and both score the text on llama.cpp's
file. llama.cpp also scores tensorport's file, whose tensors must have the same types as its own.

For a Q6_K output layer, llama.cpp's CPU kernels give 256 activations one scale, and a model with a
few huge activations, such as GPT-2, loses much by that. So where the programs are apart, they are
compared again, in a row of its own, on that file with its output layer as Q8_0. That change must
not move tensorport's figure either.
"""

import argparse
import json
import sys
import tempfile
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


def compare(args: argparse.Namespace, peer: LlamaCpp, kind: str, folder: Path) -> bool:
    """Prints a row of the table, and says whether it is within the limits."""
    ours, theirs, finer = (folder / f"{name}.gguf" for name in ("ours", "theirs", "finer"))
    peer.quantize(args.converted, theirs, kind)
    run([args.tensorport, "quantize", "--type", kind, args.model, ours])
    reference, _ = peer.perplexity(theirs, args.text, CONTEXT, args.chunks)
    of_our_file, _ = peer.perplexity(ours, args.text, CONTEXT, args.chunks)
    found = our_perplexity(args, theirs)
    programs, files = found / reference - 1, of_our_file / reference - 1
    has_same_types = tensor_types(args.tensorport, ours) == tensor_types(args.tensorport, theirs)
    types = "the same" if has_same_types else "**other**"
    print(f"| {kind} | {reference:.3f} | {programs:+.2%} | {files:+.2%} | {types} |", flush=True)
    gaps = [programs]
    if abs(programs) > PROGRAMS_APART:
        # Each tensor that has its type already is copied.
        tables = ["--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"]
        peer.quantize(theirs, finer, kind, *tables)
        reference, _ = peer.perplexity(finer, args.text, CONTEXT, args.chunks)
        on_finer = our_perplexity(args, finer)
        gaps = [on_finer / reference - 1, found / on_finer - 1]
        change = f"tensorport is {gaps[1]:+.2%} with the file's own"
        print(
            f"| {kind}, Q8_0 output | {reference:.3f} | {gaps[0]:+.2%} | | {change} |", flush=True
        )
    return max(map(abs, gaps)) <= PROGRAMS_APART and abs(files) <= FILES_APART and has_same_types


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
