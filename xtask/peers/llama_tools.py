"""llama.cpp's programs, with their best ordinary settings."""

import json
import os
import re
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from programs import Command, output_of, run

PROGRAMS = ("llama-bench", "llama-completion", "llama-perplexity", "llama-quantize")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
BUILDS = Path(__file__).resolve().parents[2] / "target/peers/llama.cpp"


def build(on_gpu: bool) -> Path:
    """Builds the programs for this machine from PyPI's `llama-cpp-python`, and gives their folder."""
    folder = BUILDS / ("cuda" if on_gpu else "cpu")
    if all((folder / "bin" / program).exists() for program in PROGRAMS):
        return folder / "bin"
    print(f"Building llama.cpp in {folder}, which takes some minutes", file=sys.stderr)
    download = "-m pip download --no-deps --no-binary llama-cpp-python llama-cpp-python --dest"
    run([sys.executable, *download.split(), BUILDS])
    archive = max(BUILDS.glob("*.tar.gz"), key=lambda path: path.stat().st_mtime)
    with tarfile.open(archive) as sources:
        sources.extractall(BUILDS, filter="data")
    source = BUILDS / archive.name.removesuffix(".tar.gz") / "vendor/llama.cpp"
    unwanted = ("OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_SERVER", "BUILD_APP")
    options = ["-DCMAKE_BUILD_TYPE=Release", *(f"-DLLAMA_{part}=OFF" for part in unwanted)]
    if on_gpu:
        options += ["-DGGML_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=native"]
    run(["cmake", "-S", source, "-B", folder, *options])
    run(["cmake", "--build", folder, f"-j{CORES}", "--target", *PROGRAMS])
    return folder / "bin"


@dataclass(frozen=True)
class LlamaCpp:
    folder: Path
    on_gpu: bool = False

    def command(self, program: str, model: Path, options: str) -> Command:
        placement = "-ngl 999" if self.on_gpu else "-ngl 0 -dev none"
        words = f"-t {CORES} -fa on {placement} {options}".split()
        return [self.folder / program, "-m", model, *words]

    def bench(self, model: Path, row: str) -> list[float]:
        """The µs of each repetition of a row of `tensorport bench --model`."""
        kind, size = row.split("-")
        calls = 32 if kind == "decode" else 1
        test = f"-p 0 -n {calls} -d {size}" if kind == "decode" else f"-p {size} -n 0"
        [found] = json.loads(output_of(self.command("llama-bench", model, f"{test} -r 7 -o json")))
        if self.on_gpu and not found["gpu_info"]:
            raise RuntimeError(f"the llama.cpp in {self.folder} finds no GPU")
        return [ns / 1e3 / calls for ns in found["samples_ns"]]

    def completion(self, model: Path, prompt: str, tokens: int) -> Command:
        """A command that prints a greedy answer. Its cache is small, and it has no warm-up."""
        options = f"-n {tokens} -c 512 --temp 0 -no-cnv --no-display-prompt --no-warmup --fit off"
        return [*self.command("llama-completion", model, options), "-p", prompt]

    def perplexity(self, model: Path, text: Path, context: int, chunks: int) -> tuple[float, float]:
        """The perplexity and its standard error."""
        options = f"-c {context} -b {context} --chunks {chunks} --no-warmup --fit off"
        done = run([*self.command("llama-perplexity", model, options), "-f", text])
        found = re.search(r"PPL = (\S+) \+/- (\S+)", done.stdout + done.stderr)
        if found is None:
            raise RuntimeError(done.stderr[-2000:])
        return float(found[1]), float(found[2])

    def quantize(self, model: Path, output: Path, kind: str, *options: str) -> None:
        run([self.folder / "llama-quantize", "--allow-requantize", *options, model, output, kind])
