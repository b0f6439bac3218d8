"""Check that tensorport agrees with transformers and timm on seeded models, with no download.

    python agree.py --tensorport target/release/tensorport --device cuda --device wgpu [MODEL...]

Each model is made here, saved in a temporary folder, and run through the CLI in strict mode. Our
logits are compared with the peer's in f32. In f16 and bf16 they may be off by twice as much as the
peer's own are in that dtype. Loading a language model may take 1.15 times its weights' memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from measure import DTYPES
from networks import LLAMA_3_2_1B, SMOLLM2_135M

PEER_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
F32_TOLERANCE = 1e-3
LOADING_ALLOWANCE = 1.15
NEW_TOKENS = 8
MIB = 1 << 20

# Small enough for any machine, with the settings that the published shapes leave out.
TINY_LLAMA: dict[str, Any] = LLAMA_3_2_1B | {
    "vocab_size": 512,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_hidden_layers": 8,
    "tie_word_embeddings": False,
    "attention_bias": True,
    "mlp_bias": True,
}


@dataclass
class Target:
    binary: Path
    device: str
    dtype: str

    def run(self, *args: object) -> Any:
        placement = ["--json", "--device", self.device, "--dtype", self.dtype]
        command = [str(word) for word in (self.binary, *args, *placement)]
        strict = os.environ | {"TENSORPORT_STRICT": "1"}
        result = subprocess.run(command, env=strict, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(result.stderr.strip() or f"exit status {result.returncode}")
        return json.loads(result.stdout)


Findings = Iterator[tuple[bool, str]]
Check = Callable[[Target], Findings]


def compare(
    ours: torch.Tensor, peer: Callable[[torch.dtype], torch.Tensor], dtype: str
) -> Findings:
    exact = peer(torch.float32).cpu()
    error, limit = (ours - exact).abs().max().item(), F32_TOLERANCE
    if dtype != "f32":
        limit = 2 * (peer(DTYPES[dtype]).cpu().float() - exact).abs().max().item()
    yield (
        error <= limit,
        f"logits up to {exact.abs().max():.1f} off by {error:.1e} (limit {limit:.1e})",
    )
    if dtype == "f32":
        yield torch.equal(ours.argmax(-1), exact.argmax(-1)), "same choices"


def llama(shape: dict[str, Any], prompt_length: int, folder: Path) -> Check:
    config = transformers.LlamaConfig(**shape | {"bos_token_id": None, "eos_token_id": None})
    with torch.device(PEER_DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # The usual start has unit norms, zero biases and nearly even attention, which hide mistakes.
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(1.0 if "norm" in name else 0.0, 0.1)
        else:
            sharpness = 1.5 if "q_proj" in name or "k_proj" in name else 1.0
            weight.normal_(0.0, sharpness * weight.shape[1] ** -0.5)
    parameters = model.num_parameters()
    model.save_pretrained(folder, max_shard_size=parameters)
    del model
    words = {f"w{index}": index for index in range(config.vocab_size)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    prompt = torch.randint(config.vocab_size, (prompt_length,)).tolist()

    def check(target: Target) -> Findings:
        text, saved = " ".join(f"w{index}" for index in prompt), folder / "logits"
        options = ["--max-tokens", NEW_TOKENS, "--stats", "--logits", saved]
        ours = target.run("generate", text, "--model", folder, *options)
        peaks = {}

        def peer(dtype: torch.dtype) -> torch.Tensor:
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
            tokens = torch.tensor([prompt + ours["tokens"][:-1]], device=PEER_DEVICE)
            if PEER_DEVICE == "cuda":
                torch.cuda.reset_peak_memory_stats()
            logits = torch.nn.Module.to(model, PEER_DEVICE)(
                tokens, logits_to_keep=NEW_TOKENS
            ).logits
            if PEER_DEVICE == "cuda":
                peaks[dtype] = torch.cuda.max_memory_allocated()
            return logits[0]

        yield from compare(safetensors.torch.load_file(saved)["logits"], peer, target.dtype)
        stats, dtype = ours["stats"], DTYPES[target.dtype]
        loading = stats["loading_peak_bytes"] / (parameters * dtype.itemsize)
        yield loading <= LOADING_ALLOWANCE, f"loads in {loading:.2f} × its weights"
        theirs = f" (transformers {peaks[dtype] // MIB})" if peaks else ""
        yield True, f"peak {stats['peak_bytes'] // MIB} MiB{theirs}"

    return check


def resnet(architecture: str, folder: Path) -> Check:
    import timm
    from PIL import Image

    model = timm.create_model(architecture, zero_init_last=False)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.normal_(0.0, 0.1)
            layer.momentum = 1.0
    noise = torch.randint(256, (30, 41, 3), dtype=torch.uint8)
    image = Image.fromarray(noise.numpy()).resize((411, 300), Image.Resampling.NEAREST)
    image.save(folder / "image.png")
    transform: Any = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    pixels = transform(image)[None]
    # One pass in training mode gives the batch norms statistics that suit the weights.
    model(torch.cat([pixels, pixels.flip(2), pixels.flip(3)]))
    safetensors.torch.save_file(model.eval().state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))

    def peer(dtype: torch.dtype) -> torch.Tensor:
        model.float().load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
        return model.to(PEER_DEVICE, dtype)(pixels.to(PEER_DEVICE, dtype))[0]

    def check(target: Target) -> Findings:
        ours = target.run("classify", folder / "image.png", "--model", folder, "--top", 1000)
        classes = sorted(ours["predictions"], key=lambda it: it["index"])
        yield from compare(torch.tensor([it["logit"] for it in classes]), peer, target.dtype)

    return check


MODELS: dict[str, Callable[[Path], Check]] = {
    "tiny-llama": partial(llama, TINY_LLAMA, 2100),
    "smollm2": partial(llama, SMOLLM2_135M, 100),
    "resnet18": partial(resnet, "resnet18"),
    "resnet50": partial(resnet, "resnet50"),
    "llama-1b": partial(llama, LLAMA_3_2_1B, 4096),
}


def report(name: str, check: Check, target: Target) -> bool:
    start = time.perf_counter()
    try:
        findings = list(check(target))
    except RuntimeError as error:
        findings = [(False, str(error))]
    passed = all(good for good, _ in findings)
    details = "; ".join(text if good else f"FAILED {text}" for good, text in findings)
    title = f"{'ok' if passed else 'FAILED'} {name} {target.device} {target.dtype}"
    print(f"{title}: {details} [{time.perf_counter() - start:.0f} s]", flush=True)
    return passed


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--tensorport", type=Path, required=True, help="the binary")
    parser.add_argument("--device", action="append", help="may be repeated (default: auto)")
    parser.add_argument("--dtype", action="append", choices=DTYPES, help="(default: f32 and bf16)")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")

    torch.backends.cudnn.allow_tf32 = False
    transformers.logging.disable_progress_bar()
    devices, dtypes = args.device or ["auto"], args.dtype or ["f32", "bf16"]
    targets = [
        Target(args.tensorport.resolve(), name, dtype) for name in devices for dtype in dtypes
    ]
    passed = []
    for name in args.models or MODELS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            check = MODELS[name](Path(folder))
            passed += [report(name, check, target) for target in targets]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
