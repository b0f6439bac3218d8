"""Time language models beside llama.cpp, on the same seeded GGUF files, in one run.

`cargo xtask bench language-models` builds tensorport and calls this. It needs numpy and gguf.
"""

import argparse
import json
import math
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import llama_tools
import report
import seeded_gguf
from llama_tools import CORES, LlamaCpp
from programs import Command, add_programs, is_gpu, open_device, output_of, resident_bytes
from report import Result
from targets import FIRST_TOKEN, LLAMA_CPP, MEMORY, MODEL_LINES, ModelLine
from timing import Timing

PROMPT = "the quick brown fox jumps over the lazy dog, and then it runs away"
ANSWER_TOKENS = 16
# The programs score the same few tokens, whose perplexity differs far more with other weights.
CONTEXT, CHUNKS, ALLOWED_DIFFERENCE = 256, 2, 0.02

Timings = dict[str, Timing]


def watch(command: Command) -> Timings:
    """How long a program takes to print anything, and the most memory that it holds."""
    start = time.perf_counter()
    null = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=null, stdout=subprocess.PIPE, stderr=null) as process:
        assert process.stdout
        process.stdout.read(1)
        first_us = (time.perf_counter() - start) * 1e6
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return {FIRST_TOKEN: Timing([first_us]), MEMORY: Timing([resident_bytes(usage) / 1e6])}


# Devices that share a card share the peer's figures of each round.
@cache
def peer_row(peer: LlamaCpp, model: Path, row: str, _round: int) -> Timing:
    return Timing(peer.bench(model, row))


class Run:
    """One device's table."""

    def __init__(self, args: argparse.Namespace, name: str) -> None:
        self.args, self.device = args, open_device(args.tensorport, name)
        on_gpu, self.plugin = is_gpu(self.device), self.device["name"].split(":")[0]
        self.peer = LlamaCpp(args.llama_cpp or llama_tools.build(on_gpu), on_gpu)
        self.rounds = args.rounds or (1 if on_gpu else 3)
        self.files: dict[Path, list[ModelLine]] = defaultdict(list)
        for line in MODEL_LINES.get(self.plugin, MODEL_LINES["wgpu" if on_gpu else "cpu"]):
            if not args.files or line.file in args.files:
                self.files[args.gguf / f"{line.file}.gguf"].append(line)
        self.faults: list[str] = []

    def command(self, words: str, model: Path) -> Command:
        placement = ["--device", self.device["name"], "--model", str(model)]
        return [self.args.tensorport, *words.split(), *placement]

    def difference(self, model: Path) -> float:
        """How far apart the two programs' perplexities are, as a logarithm."""
        with tempfile.TemporaryDirectory() as folder:
            text = Path(folder) / "text"
            text.write_text(
                "".join(random.Random(0).choices(string.ascii_lowercase + "   ", k=4000))
            )
            words = f"perplexity --json --context {CONTEXT} --chunks {CHUNKS}"
            ours = json.loads(output_of([*self.command(words, model), text]))["perplexity"]
            theirs, _ = self.peer.perplexity(model, text, CONTEXT, CHUNKS)
        return abs(math.log(ours / theirs))

    def check(self, model: Path) -> float:
        try:
            difference = self.difference(model)
        except (OSError, RuntimeError) as error:
            self.faults.append(f"{model.stem} was not compared: {error}")
            return math.nan
        if not difference <= ALLOWED_DIFFERENCE:
            self.faults.append(f"On {model.stem}, the perplexities differ by {difference:.1%}.")
        return difference

    def measure(self, model: Path, lines: list[ModelLine]) -> list[Result]:
        """The programs take turns, so that a busy spell slows both."""
        rows = [line.row for line in lines if line.row not in (FIRST_TOKEN, MEMORY)]
        flags = " ".join("--" + row.replace("-", " ") for row in rows)
        generate = self.command(f"generate --temperature 0 --max-tokens {ANSWER_TOKENS}", model)
        ours: Timings = defaultdict(Timing)
        theirs: Timings = defaultdict(Timing)
        for turn in range(self.rounds):
            for row in json.loads(output_of(self.command(f"bench --json {flags}", model)))["rows"]:
                ours[row["name"]].add(Timing(row["batches_us"]))
            for row in rows:
                theirs[row].add(peer_row(self.peer, model, row, turn))
        starts = [
            (ours, [*generate, PROMPT]),
            (theirs, self.peer.completion(model, PROMPT, ANSWER_TOKENS)),
        ]
        for timings, command in starts * (5 if len(rows) < len(lines) else 0):
            for row, timing in watch(command).items():
                timings[row].add(timing)
        return [Result(line, ours[line.row], {LLAMA_CPP: theirs[line.row]}) for line in lines]

    def text(self) -> str:
        seeded_gguf.ensure(self.args.gguf, [model.stem for model in self.files])
        # This also brings the files into memory and fills the cache of kernels.
        with ThreadPoolExecutor(3 if self.peer.on_gpu else 1) as threads:
            differences = list(threads.map(self.check, self.files))
        results = []
        for model, lines in self.files.items():
            try:
                results += self.measure(model, lines)
            except RuntimeError as error:
                self.faults.append(f"{model.stem} was not timed: {error}")
            else:
                print(report.table(results[-len(lines) :]), file=sys.stderr, flush=True)
        cores = "" if self.peer.on_gpu else f", {CORES} cores"
        heading = f"{self.device['description']}{cores}."
        if not self.faults:
            heading += f" The two programs' perplexities differ by at most {max(differences):.2%}."
        return "\n\n".join([heading, report.table(results), *self.faults])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("files", nargs="*", metavar="FILE", help="such as 1b-Q4_K_M (default: all)")
    parser.add_argument("--device", action="append", help="may be repeated (default: cpu)")
    parser.add_argument("--rounds", type=int, help="(default: 3 on a CPU, 1 on a GPU)")
    parser.add_argument("--publish", action="store_true", help="write the manual's table")
    add_programs(parser)
    parser.add_argument(
        "--gguf",
        type=Path,
        default=llama_tools.BUILDS.with_name("gguf"),
        metavar="FOLDER",
        help="where the seeded files are kept",
    )
    args = parser.parse_args()

    runs = [Run(args, name) for name in args.device or ["cpu"]]
    for run in runs:
        if not run.files:
            parser.error(f"{run.plugin} has no row for {' or '.join(args.files)}")
    for run in runs:
        section, text = f"{run.plugin} language models", run.text()
        print(f"<!-- {section} -->\n{text}\n<!-- {section} -->\n", flush=True)
        if args.publish:
            report.publish(section, text)
    sys.exit(any(run.faults for run in runs))


if __name__ == "__main__":
    main()
