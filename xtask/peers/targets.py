"""The rows of each plugin's table, and the time that each should not exceed."""

from dataclasses import dataclass

FASTEST = "the fastest peer"
COPY = "`copy`"
LLAMA_CPP = "llama.cpp"


@dataclass(frozen=True)
class Line:
    """A row of `tensorport bench` in some form, which should take at most `limit` × `of`."""

    row: str
    limit: float | None = None
    # A peer, one of the two names above, or a unit of time.
    of: str = FASTEST
    # `eager` for a model that is not compiled, or `Burn` for Burn's own module on tensorport.
    form: str = ""

    @property
    def title(self) -> str:
        return f"`{self.row}`" + {"": "", "eager": ", eager", "Burn": ", Burn's module"}[self.form]


LINES = {
    "cpu": [
        Line("copy"),
        Line("tiny-add", 1.5),
        Line("broadcast-add", 1.1, COPY),
        Line("transposed-add", 3, COPY),
        Line("chain", 2, COPY),
        Line("sum-rows", 1, "PyTorch"),
        Line("softmax", 0.85, "PyTorch"),
        Line("layer-norm", 0.85, "PyTorch"),
        Line("matmul", 1),
        Line("encoder-b1", 0.8, "PyTorch"),
        Line("encoder-b1", 0.5, "Burn", form="Burn"),
        Line("minilm-1x16", 0.9),
        Line("minilm-1x128", 0.9),
        Line("minilm-32x128", 0.9),
        Line("decode", 0.4),
    ],
    "cuda": [
        Line("copy"),
        Line("tiny-add", 0.6, "PyTorch"),
        Line("broadcast-add", 1.1, COPY),
        Line("transposed-add", 1),
        Line("chain", 1.2, COPY),
        Line("sum-rows", 0.65, COPY),
        Line("softmax", 1.35, COPY),
        Line("layer-norm", 1.35, COPY),
        Line("matmul", 1.03, "PyTorch"),
        Line("encoder-b1", 0.3, "PyTorch", form="eager"),
        Line("encoder-b1", 1, "CUDA graph"),
        Line("encoder-b1", 0.5, "Burn", form="Burn"),
        Line("encoder-b64", 0.9, "CUDA graph"),
        Line("resnet18-b64", 1, "CUDA graph"),
        Line("decode", 1e6 / 1200, "µs"),
        Line("prefill-1b", 1, "PyTorch"),
    ],
    "wgpu": [
        Line("copy"),
        Line("tiny-add", 1, "Burn"),
        Line("broadcast-add", 1, "Burn"),
        Line("transposed-add", 1, "Burn"),
        Line("chain", 1, "Burn"),
        Line("sum-rows", 1, "Burn"),
        Line("softmax", 0.6, "Burn"),
        Line("layer-norm", 0.6, "Burn"),
        Line("matmul", 0.9, "Burn"),
        Line("encoder-b1", 0.25, "Burn"),
        Line("encoder-b1", 0.5, "Burn", form="Burn"),
        Line("encoder-b64", 0.6, "Burn"),
    ],
}


@dataclass(frozen=True, kw_only=True)
class ModelLine(Line):
    """A row of `tensorport bench --model`, or a cost of `generate`, on a seeded GGUF file."""

    file: str
    of: str = LLAMA_CPP

    @property
    def title(self) -> str:
        return f"{self.file}, " + (
            self.row if self.row in (FIRST_TOKEN, MEMORY) else f"`{self.row}`"
        )


DECODE, PROMPT, LONG_DECODE = "decode-128", "prompt-512", "decode-16384"
FIRST_TOKEN, MEMORY = "start to first token", "peak resident MB"


def on_files(files: str, limits: dict[str, float]) -> list[ModelLine]:
    return [ModelLine(*pair, file=file) for file in files.split() for pair in limits.items()]


MODEL_LINES = {
    "cpu": on_files(
        "1b-Q4_K_M 1b-Q4_0 1b-Q8_0", {DECODE: 0.9, PROMPT: 0.7, FIRST_TOKEN: 1, MEMORY: 1.05}
    ),
    "cuda": [
        *on_files("1b-Q4_K_M 1b-Q8_0 1b-BF16", {DECODE: 0.7, PROMPT: 0.7}),
        *on_files("8b-Q4_K_M", {DECODE: 0.7, PROMPT: 0.7, LONG_DECODE: 0.9}),
        *on_files("8b-Q8_0", {DECODE: 0.7, PROMPT: 0.7}),
        *on_files("8b-BF16", {DECODE: 0.9, PROMPT: 0.7}),
    ],
    "wgpu": on_files("1b-Q4_K_M 8b-Q4_K_M", {DECODE: 1.25, PROMPT: 2.5}),
}


@dataclass(frozen=True, kw_only=True)
class OnnxLine(Line):
    """A cost of one of the models of `onnx_models.py`."""

    model: str

    @property
    def title(self) -> str:
        return f"{self.model}, {self.row}"
