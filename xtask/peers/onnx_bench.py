"""Time real ONNX models beside ONNX Runtime on a CPU, and beside PyTorch's CUDA graphs on a GPU.

`cargo xtask bench onnx` builds tensorport and calls this. It needs what `onnx_models.py` does, but
imports none of it: a program's peak memory starts from that of its parent.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import report
from llama_tools import BUILDS, CORES
from programs import Command, is_gpu, open_device, output_of, resident_bytes, run
from report import Result
from targets import MEMORY, OnnxLine
from timing import Timing

ORT, CUDA_GRAPH, BERT, KNOWN = "ONNX Runtime", "CUDA graph", "`Bert`", "a known length + 1.8 ms"
CALL, START = "a call", "loading and the first result"
CPU_LIMITS = {CALL: 1.1, START: 1.5, MEMORY: 1.2}
MEAN_LIMIT, BATCHES = 0.85, (1, 32)

EXPORTED = ["resnet50", "mobilenet-v3", "vit", "detr", "whisper-encoder", "whisper-decoder", "gpt2"]
ON_CPU = ["minilm", "minilm-int8", *EXPORTED, "piper", "kokoro"]
ON_GPU = ["bert", *EXPORTED]
# The models with MiniLM's shape, and the symbol of each one's length.
LENGTHS = {"minilm": "sequence_length", "bert": "seq"}


def script(name: str) -> list[str | Path]:
    return [sys.executable, "-B", Path(__file__).with_name(name)]


def watch(command: Command) -> dict[str, Timing]:
    """What a program that prints one row of `tensorport bench --json` says, and its peak memory."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    [row] = json.loads(output)["rows"]
    return {
        CALL: Timing(row["batches_us"]),
        START: Timing([row["load_us"] + row["first_us"]]),
        MEMORY: Timing([(resident_bytes(usage) - row.get("python_bytes", 0)) / 1e6]),
    }


class Run:
    """One device's table."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.device = args, open_device(args.tensorport, args.device)
        self.on_gpu = is_gpu(self.device)

    def command(self, *words: str | Path) -> Command:
        return [self.args.tensorport, *words, "--json", "--device", self.device["name"]]

    def bench(self, *words: str | Path) -> dict[str, Any]:
        [row] = json.loads(output_of(self.command("bench", *words)))["rows"]
        return row

    def beside_onnx_runtime(self, case: Path) -> list[Result]:
        """The programs take turns, so that a busy spell slows both."""
        inputs = [f"--input={path}" for path in case.glob("test_data_set_0/input_*.pb")]
        ours: dict[str, Timing] = defaultdict(Timing)
        theirs: dict[str, Timing] = defaultdict(Timing)
        turns = [
            (ours, self.command("bench", "--model", case / "model.onnx", *inputs)),
            (theirs, [*script("onnx_peer.py"), case]),
        ]
        for timings, command in turns * self.args.rounds:
            for row, timing in watch(command).items():
                timings[row].add(timing)
        return [
            Result(OnnxLine(row, limit, ORT, model=case.name), ours[row], {ORT: theirs[row]})
            for row, limit in CPU_LIMITS.items()
        ]

    def beside_pytorch(self, case: Path) -> list[Result]:
        batches = [f"--cuda-batch={batch}" for batch in BATCHES]
        rows = json.loads(output_of([*script("onnx_peer.py"), case, *batches]))["rows"]
        results = []
        for batch, row in zip(BATCHES, rows, strict=True):
            shapes = [
                f"--shape={it}={'x'.join(map(str, dims))}" for it, dims in row["shapes"].items()
            ]
            ours = self.bench("--model", case / "model.onnx", *shapes)
            line = OnnxLine(f"batch {batch}", 1, CUDA_GRAPH, model=case.name)
            results.append(
                Result(line, Timing(ours["batches_us"]), {CUDA_GRAPH: Timing(row["batches_us"])})
            )
        return results

    def beside_itself(self, case: Path) -> list[Result]:
        model, symbol = case / "model.onnx", LENGTHS[case.name]
        ours, bert, new, known = Timing(), Timing(), Timing(), Timing()
        for _ in range(1 if self.on_gpu else self.args.rounds):
            ours.batches_us += self.bench("--model", model, f"--shape={symbol}=128")["batches_us"]
            bert.batches_us += self.bench("minilm-1x128", "--dtype=f32")["batches_us"]
            lengths = self.bench("--model", model, f"--new-lengths={symbol}")
            new.batches_us += lengths["batches_us"]
            # The target is 1.1 × a known length, plus 2 ms.
            known.batches_us.append(lengths["known_us"] + 2000 / 1.1)
        return [
            Result(OnnxLine("128 tokens", 1.1, BERT, model=case.name), ours, {BERT: bert}),
            Result(OnnxLine("a new length", 1.1, KNOWN, model=case.name), new, {KNOWN: known}),
        ]

    def measure(self, name: str) -> list[Result]:
        case = self.args.folder / name
        if not case.exists():
            seeded = ["--seeded"] if self.args.seeded else []
            run([*script("onnx_models.py"), self.args.folder, name, *seeded])
        # This also brings the file into memory and fills the cache of kernels.
        run(self.command("check", "--onnx", case))
        results = self.beside_pytorch(case) if self.on_gpu else self.beside_onnx_runtime(case)
        return results + (self.beside_itself(case) if name in LENGTHS else [])

    def text(self) -> tuple[str, list[str]]:
        """The table, and what went wrong."""
        results, faults = [], []
        for name in self.args.names or (ON_GPU if self.on_gpu else ON_CPU):
            try:
                rows = self.measure(name)
            except RuntimeError as error:
                faults.append(f"{name} was not timed: {error}")
            else:
                results += rows
                print(report.table(rows), file=sys.stderr, flush=True)
        heading = self.device["description"] + ("." if self.on_gpu else f", {CORES} cores.")
        if ratios := [
            it.ours.median / it.peers[ORT].median for it in results if it.line.row == CALL
        ]:
            mean = statistics.geometric_mean(ratios)
            verdict = f"{mean:.2f}" if mean <= MEAN_LIMIT else f"**{mean:.2f}, missed**"
            heading += f" The geometric mean of the calls, ≤ {MEAN_LIMIT} × {ORT}: {verdict}."
        return "\n\n".join([heading, report.table(results), *faults]), faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"(default: {' '.join(ON_CPU)})")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="on a CPU (default: 5)")
    parser.add_argument("--seeded", action="store_true", help="seed the weights; download nothing")
    parser.add_argument("--publish", action="store_true", help="write the manual's table")
    parser.add_argument(
        "--folder", type=Path, default=BUILDS.with_name("onnx"), help="of the models"
    )
    parser.add_argument("--tensorport", type=Path, required=True, metavar="PROGRAM")
    args = parser.parse_args()

    bench = Run(args)
    section, (text, faults) = f"{bench.device['name'].split(':')[0]} onnx", bench.text()
    print(f"<!-- {section} -->\n{text}\n<!-- {section} -->")
    if args.publish:
        report.publish(section, text)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
