"""Time the rows of `tensorport bench` beside each installed peer, on the same data, in one run.

`cargo xtask bench` builds the programs and calls this. It needs torch, and for some rows
transformers, timm or onnxruntime. A peer that cannot run is named and left out.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import report
import torch
from measure import (
    DTYPES,
    Hardware,
    Job,
    allowed_error,
    configure_torch,
    save,
    time_call,
    time_program,
)
from report import Result
from rows import Setup, work_of
from targets import LINES, Line
from timing import Timing

Contenders = dict[str, Callable[[], Timing]]

# The rows that Burn and candle have no driver for.
ONLY_PYTORCH = ("copy", "resnet18-b64", "decode", "prefill-1b")


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Run:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.hardware = Hardware.open(args.tensorport, args.device)
        self.disagreements: list[str] = []
        self.start_up = ""

    def dtype(self, row: str) -> str:
        is_language_model = row in ("decode", "prefill-1b")
        return "bf16" if is_language_model and not self.hardware.is_gpu else self.hardware.dtype

    def ours(self, form: str, job: Job, **environment: str) -> Timing:
        command = [self.args.tensorport, "bench", "--json", *(["--eager"] if form else [])]
        if form == "Burn":
            command = [self.args.burn_on_tensorport]
        placement = ["--device", self.hardware.name, "--dtype", self.dtype(job.row)]
        return time_program([*command, *placement], [job], **environment)[0]

    def peer_program(self, program: Path, job: Job) -> Timing:
        placement = ["--device", self.hardware.plugin, "--dtype", self.dtype(job.row)]
        return time_program([program, *placement], [job])[0]

    def row(self, row: str, lines: list[Line]) -> list[Result]:
        hardware = self.hardware
        work = work_of(row, Setup(hardware.torch_device, DTYPES[self.dtype(row)], hardware.is_gpu))
        job = Job(row, self.folder / "data.safetensors", work.peers["PyTorch"]()().clone())
        save(job.data, work.inputs, work.weights)

        def in_python(name: str) -> Timing:
            return time_call(work.peers[name](), job.reference)

        peers: Contenders = {}
        # PyTorch has no backend that shares an API with wgpu.
        if hardware.runs_pytorch and hardware.plugin != "wgpu":
            peers |= {name: partial(in_python, name) for name in work.peers}
        for name, program in (("Burn", self.args.burn), ("candle", self.args.candle)):
            if program and row not in ONLY_PYTORCH:
                peers[name] = partial(self.peer_program, program, job)
        peers = {name: peer for name, peer in peers.items() if name not in self.args.skip}
        ours: Contenders = {line.title: partial(self.ours, line.form, job) for line in lines}
        if row == "encoder-b1" and hardware.is_gpu:
            self.time_start_up(job)

        timings = self.take_turns(row, ours, peers)
        theirs = {name: timings[name] for name in peers if name in timings}
        return [Result(line, timings[line.title], theirs) for line in lines]

    def take_turns(self, row: str, ours: Contenders, peers: Contenders) -> dict[str, Timing]:
        """Each contender runs once in each round, so that a busy spell slows them all."""
        timings: dict[str, Timing] = defaultdict(Timing)
        contenders = ours | peers
        for _ in range(self.args.rounds or (1 if self.hardware.is_gpu else 3)):
            for name, contender in list(contenders.items()):
                try:
                    timing = contender()
                except Exception as error:
                    if name in ours:
                        raise
                    note(f"{row}: {name} is left out: {error}")
                    del contenders[name]
                else:
                    timings[name].add(timing)
        for name, timing in timings.items():
            note(f"{row}: {name} {report.time_text(timing)} µs, off by {timing.error:.0e}")
            if timing.error > allowed_error(self.dtype(row)):
                self.disagreements.append(f"{name} on `{row}`, by {timing.error:.0e}")
        return timings

    def time_start_up(self, job: Job) -> None:
        cache = tempfile.mkdtemp(dir=self.folder)
        caches = {"TENSORPORT_KERNEL_CACHE": cache, "__GL_SHADER_DISK_CACHE_PATH": cache}
        cold, warm = (self.ours("", job, **caches).first_us / 1e6 for _ in range(2))
        self.start_up = (
            f"The first result of `encoder-b1` takes {cold:.2f} s with an empty kernel cache, "
            f"and {warm:.2f} s with a full one."
        )

    def text(self, results: list[Result]) -> str:
        ran = {name for result in results for name in result.peers}
        versions: dict[str, Callable[[], str]] = {
            "PyTorch": lambda: version("torch").split("+")[0],
            "ONNX Runtime": lambda: __import__("onnxruntime").__version__,
            "Burn": lambda: "0.21",
            "candle": lambda: "0.11",
        }
        peers = ", ".join(f"{name} {number()}" for name, number in versions.items() if name in ran)
        cores = "" if self.hardware.is_gpu else f", {torch.get_num_threads()} cores"
        heading = f"{self.hardware.description}{cores}, in {self.hardware.dtype}. Peers: {peers or 'none'}."
        wrong = "; ".join(self.disagreements)
        paragraphs = [heading, report.table(results), self.start_up]
        paragraphs.append(wrong and f"Results that differ from PyTorch's: {wrong}.")
        return "\n\n".join(filter(None, paragraphs))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="(default: the device's table)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, help="(default: 3 on a CPU, 1 on a GPU)")
    parser.add_argument("--skip", action="append", default=[], metavar="PEER")
    parser.add_argument("--publish", action="store_true", help="write the manual's table and chart")
    parser.add_argument("--tensorport", type=Path, required=True, metavar="PROGRAM")
    for program in ("--burn-on-tensorport", "--burn", "--candle"):
        parser.add_argument(program, type=Path, metavar="PROGRAM")
    args = parser.parse_args()

    configure_torch()
    with tempfile.TemporaryDirectory() as folder:
        run = Run(args, Path(folder))
        plugin = run.hardware.plugin
        table = LINES.get(plugin, LINES["wgpu" if run.hardware.is_gpu else "cpu"])
        table = [line for line in table if line.form != "Burn" or args.burn_on_tensorport]
        results = []
        for row in args.rows or dict.fromkeys(line.row for line in table):
            results += run.row(row, [line for line in table if line.row == row] or [Line(row)])
            torch.cuda.empty_cache()
    text = run.text(results)
    print(text)
    if args.publish:
        picture = report.chart(results, f"tensorport on {run.hardware.description}")
        (report.MANUAL / f"performance-{plugin}.svg").write_text(picture)
        report.publish(plugin, f"{text}\n\n![The same as a chart](performance-{plugin}.svg)")
    sys.exit(1 if run.disagreements else 0)


if __name__ == "__main__":
    main()
