"""Write timm.json: what timm makes of tiny ResNets, each loaded from a folder with its own config.

pip install torch timm && python make_timm.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from PIL import Image

Json = dict[str, Any]
TINY = {"layers": [1, 1, 1, 1], "channels": [8, 8, 16, 16]}
SIZES = [(97, 61), (45, 80), (20, 21), (6, 610), (300, 9)]


def pattern(count: int, seed: int, modulus: int) -> torch.Tensor:
    """Numbers below `modulus` that the tests can work out too."""
    index = torch.arange(count)
    return (index * index * 31 + index * 17 + seed * 101) % modulus


def picture(width: int, height: int, channels: int) -> Image.Image:
    pixels = pattern(height * width * 3, 0, 251).view(height, width, 3).byte()
    return Image.fromarray(pixels.numpy()).convert("L" if channels == 1 else "RGB")


def weight(name: str, shape: torch.Size) -> torch.Tensor:
    values = pattern(shape.numel(), sum(name.encode()), 1009).view(shape) / 1009 - 0.5
    if len(shape) > 1:
        return values * 3 / shape[1:].numel() ** 0.5
    return values + name.endswith(("weight", "running_var"))


def transform(settings: Json) -> Json:
    """A checksum of the levels that each image has after the transform, before it normalises."""
    data = timm.data.resolve_data_config(pretrained_cfg=settings)
    to_levels: Any = timm.data.create_transform(**data, normalize=False)
    images = [to_levels(picture(*size, data["input_size"][0])).flatten().long() for size in SIZES]
    checksums = [int((it * (pattern(len(it), 0, 1009) + 1)).sum()) for it in images]
    return {"settings": settings, "checksums": checksums}


def transforms() -> list[Json]:
    square = {"input_size": [3, 64, 64], "mean": [0.5, 0.2, 0.7]}
    filters = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
    cases: list[Json] = [{**square, "interpolation": name} for name in filters]
    for mode in ["center", "squash", "border"]:
        cases += [
            {**square, "crop_mode": mode, "crop_pct": 1.15},
            {**square, "crop_mode": mode, "crop_pct": 0.3, "interpolation": "nearest"},
            {**square, "crop_mode": mode, "input_size": [3, 80, 41], "crop_pct": 0.95},
            {"crop_mode": mode, "input_size": [1, 48, 90], "mean": [0.3]},
        ]
    return [transform(settings) for settings in cases]


@torch.inference_mode()
def network(architecture: str, arguments: Json, pretrained: Json) -> Json:
    """The shapes of the weights that have several axes, and the logits of the first image."""
    arguments = {**TINY, **arguments}
    outputs = 5 + pretrained.get("label_offset", 0)
    built = timm.create_model(architecture, **{**arguments, "num_classes": outputs})
    weights = {name: weight(name, it.shape) for name, it in built.state_dict().items()}
    settings = {"input_size": [3, 64, 80], "classifier": "fc", **pretrained}
    config = {
        "architecture": architecture,
        "num_classes": 5,
        "model_args": arguments,
        "pretrained_cfg": settings,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        safetensors.torch.save_file(weights, Path(folder, "model.safetensors"))
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    data = timm.data.resolve_input_data_config(model)
    to_input: Any = timm.data.create_transform(**data)
    logits = model(to_input(picture(*SIZES[0], data["input_size"][0]))[None])[0]
    shapes = {name.removesuffix(".weight"): it.shape for name, it in weights.items() if it.ndim > 1}
    return {"config": config, "shapes": shapes, "logits": [round(it, 5) for it in logits.tolist()]}


def networks() -> list[Json]:
    exported = {"in_chans": 3, "num_classes": 5, "global_pool": "avg", "drop_rate": 0.2}
    return [
        network("resnet18", exported, {"test_input_size": [3, 96, 96], "test_crop_pct": 1.0}),
        network("resnet18.a1_in1k", {"global_pool": "max"}, {"mean": [0.5], "std": [0.25]}),
        network("resnet34", {"global_pool": "catavgmax", "in_chans": 1}, {"label_offset": 1}),
        network("resnext50_32x4d", {"cardinality": 2, "base_width": 16}, {}),
        network("wide_resnet50_2", {"global_pool": "fastavgmax", "layers": [2, 1, 1, 1]}, {}),
    ]


if __name__ == "__main__":
    results = {
        "made_with": f"timm {timm.__version__}, Pillow {Image.__version__}",
        "sizes": SIZES,
        "transforms": transforms(),
        "networks": networks(),
    }
    Path(__file__).with_name("timm.json").write_text(json.dumps(results) + "\n")
