"""PyTorch's models, and how each is exported to ONNX with dynamic dims."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

Sizes = dict[str, int]
Shape = tuple[int | str, ...]

VOCABULARY = 1000


class Network(torch.nn.Module):
    """A model as a function from tensors to tensors, with the shape of each input."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Shape],
        outputs: list[str],
        call: Callable[..., tuple[torch.Tensor, ...]] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs, self.call = model, inputs, outputs, call
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.call:
            return self.call(*inputs)
        results = self.model(**dict(zip(self.inputs, inputs, strict=True)))
        return tuple(results[name] for name in self.outputs)

    def example(self, sizes: Sizes) -> dict[str, torch.Tensor]:
        torch.manual_seed(0)
        sizes = sizes | {"total": sizes.get("past", 0) + sizes.get("seq", 0)}
        return {
            name: example(name, [dim if isinstance(dim, int) else sizes[dim] for dim in shape])
            for name, shape in self.inputs.items()
        }


def example(name: str, shape: list[int]) -> torch.Tensor:
    if name == "input_ids":
        return torch.randint(VOCABULARY, shape)
    if name == "attention_mask":
        # Padding on the left leaves a decoder's first queries with no key to see.
        mask = torch.ones(shape, dtype=torch.int64)
        mask[1:, :2] = 0
        return mask
    if name == "pixel_values":
        patches = torch.nn.functional.interpolate(torch.randn(*shape[:2], 9, 9), shape[2:])
        return patches + 0.1 * torch.randn(shape)
    return 0.5 * torch.randn(shape)


@dataclass(frozen=True)
class Source:
    """A class of transformers, and the hub's weights for it or the settings of seeded ones."""

    architecture: str
    repository: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def load(self, attention: str, seeded: bool) -> Any:
        kind = getattr(transformers, self.architecture)
        if self.repository and not seeded:
            return kind.from_pretrained(self.repository, attn_implementation=attention)
        model = kind(kind.config_class(attn_implementation=attention, **self.settings))
        return perturbed(model)


def perturbed(model: torch.nn.Module) -> torch.nn.Module:
    """A new model's norms and biases are ones and zeros, which exporters drop or share."""
    for tensor in model.state_dict().values():
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.add_(0.1 * torch.rand_like(tensor))
    return model


def classifier(model: Any) -> Network:
    side = getattr(model.config, "image_size", 224)
    return Network(model, {"pixel_values": ("batch", 3, side, side)}, ["logits"])


def convolutional(model: Any) -> Network:
    inputs: dict[str, Shape] = {"pixel_values": ("batch", 3, "height", "width")}
    return Network(model, inputs, ["logits"], lambda pixels: (model(pixels),))


def detector(model: Any) -> Network:
    inputs: dict[str, Shape] = {"pixel_values": ("batch", 3, "height", "width")}
    return Network(model, inputs, ["logits", "pred_boxes"])


def encoder(model: Any) -> Network:
    inputs: dict[str, Shape] = {"input_ids": ("batch", "seq"), "attention_mask": ("batch", "seq")}
    return Network(model, inputs, ["last_hidden_state"])


def decoder(model: Any) -> Network:
    """It takes and gives its cache, under the names that Optimum uses."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = ("batch", heads, "past", config.hidden_size // config.num_attention_heads)
    parts = [f"{at}.{part}" for at in range(config.num_hidden_layers) for part in ("key", "value")]
    inputs: dict[str, Shape] = {"input_ids": ("batch", "seq"), "attention_mask": ("batch", "total")}
    inputs |= {f"past_key_values.{part}": shape for part in parts}

    def call(ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for at, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key[:, :, :0], value[:, :, :0], at)
            cache.layers[at].keys, cache.layers[at].values = key, value
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    return Network(model, inputs, ["logits", *(f"present.{part}" for part in parts)], call)


def audio_encoder(model: Any) -> Network:
    shape = ("batch", model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return Network(model.model.encoder, {"input_features": shape}, ["last_hidden_state"])


def audio_decoder(model: Any) -> Network:
    def call(ids: torch.Tensor, heard: torch.Tensor) -> tuple[torch.Tensor]:
        states = model.model.decoder(ids, encoder_hidden_states=heard, use_cache=False)
        return (model.proj_out(states.last_hidden_state),)

    heard = ("batch", model.config.max_source_positions, model.config.d_model)
    inputs: dict[str, Shape] = {"input_ids": ("batch", "seq"), "encoder_hidden_states": heard}
    return Network(model, inputs, ["logits"], call)


def torch_layer() -> Network:
    """PyTorch's own layer, whose attention works on `[batch × heads, tokens, head size]`."""
    layer = perturbed(torch.nn.MultiheadAttention(64, 4, batch_first=True))

    def call(x: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor]:
        return (layer(x, x + 1, x * 2, key_padding_mask=mask == 0)[0],)

    inputs: dict[str, Shape] = {"x": ("batch", "seq", 64), "attention_mask": ("batch", "seq")}
    return Network(layer, inputs, ["y"], call)


def mobilenet() -> Network:
    model = torchvision.models.mobilenet_v3_large()
    # Without statistics that suit its weights, the signal dies out before the last layer.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    perturbed(model)(example("pixel_values", [4, 3, 96, 96]))
    return convolutional(model)


@dataclass(frozen=True)
class Export:
    # It takes whether the weights must be seeded.
    build: Callable[[bool], Network]
    # Those of each data set.
    sizes: list[Sizes]
    # `script` is PyTorch's older exporter, which traces, and `dynamo` its newer one.
    exporter: str
    opset: int
    # Whether the exporter may fold constants, and batch norms with them.
    optimize: bool = True

    @torch.no_grad()
    def network(self, seeded: bool) -> Network:
        torch.manual_seed(0)
        return self.build(seeded)

    @torch.no_grad()
    def write(self, path: Path, seeded: bool) -> list[dict[str, Any]]:
        """Exports the model, and gives the inputs of each data set."""
        network = self.network(seeded)
        axes = {
            name: {at: dim for at, dim in enumerate(shape) if isinstance(dim, str)}
            for name, shape in network.inputs.items()
        }
        options: dict[str, Any] = {"dynamic_axes": axes, "do_constant_folding": self.optimize}
        if self.exporter == "dynamo":
            options = {"dynamic_shapes": (tuple(axes.values()),), "optimize": self.optimize}
        # The exporters take a size of 0 or 1 to be fixed.
        traced = {"batch": 2, "seq": 5, "past": 3, "height": 96, "width": 128}
        torch.onnx.export(
            network,
            tuple(network.example(traced).values()),
            path,
            input_names=list(network.inputs),
            output_names=network.outputs,
            opset_version=self.opset,
            dynamo=self.exporter == "dynamo",
            external_data=self.exporter == "dynamo",
            verbose=False,
            **options,
        )
        examples = map(network.example, self.sizes)
        return [{name: it.numpy() for name, it in feeds.items()} for feeds in examples]


def built(wrap: Callable[[Any], Network], source: Source, attention: str, seeded: bool) -> Network:
    return wrap(source.load(attention, seeded))


def whisper(width: int, heads: int, layers: int) -> dict[str, Any]:
    each = {"attention_heads": heads, "layers": layers, "ffn_dim": 4 * width}
    sides = {f"{side}_{key}": it for side in ("encoder", "decoder") for key, it in each.items()}
    return {"d_model": width, **sides}


RESNET = Source("ResNetForImageClassification", "microsoft/resnet-50", {"num_labels": 1000})
VIT = Source("ViTForImageClassification", "google/vit-base-patch16-224", {"num_labels": 1000})
BACKBONE = transformers.ResNetConfig(out_features=["stage4"])
DETR = Source("DetrForObjectDetection", "facebook/detr-resnet-50", {"backbone_config": BACKBONE})
WHISPER = Source("WhisperForConditionalGeneration", "openai/whisper-tiny", whisper(384, 6, 4))
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
BERT = Source("BertModel", "sentence-transformers/all-MiniLM-L6-v2", MINILM)
GPT2 = Source("GPT2LMHeadModel", "openai-community/gpt2")

BATCHES = [{"batch": 1}, {"batch": 2}]
IMAGES = [{"batch": 1, "height": 224, "width": 224}, {"batch": 2, "height": 160, "width": 200}]
SCENES = [{"batch": 1, "height": 480, "width": 640}, {"batch": 2, "height": 200, "width": 170}]
TEXTS = [{"batch": 1, "seq": 16}, {"batch": 2, "seq": 7}]
SENTENCES = [{"batch": 1, "seq": 128}, {"batch": 2, "seq": 7}]
STEPS = [{"batch": 1, "seq": 1, "past": 128}, {"batch": 2, "seq": 7, "past": 0}]

EXPORTS = {
    "bert": Export(partial(built, encoder, BERT, "sdpa"), SENTENCES, "script", 17),
    "resnet50": Export(partial(built, classifier, RESNET, "eager"), BATCHES, "script", 11),
    "mobilenet-v3": Export(lambda _: mobilenet(), IMAGES, "dynamo", 18),
    "gpt2": Export(partial(built, decoder, GPT2, "eager"), STEPS, "script", 17),
    "whisper-encoder": Export(
        partial(built, audio_encoder, WHISPER, "sdpa"), BATCHES, "script", 14
    ),
    "whisper-decoder": Export(partial(built, audio_decoder, WHISPER, "sdpa"), TEXTS, "dynamo", 23),
    "vit": Export(partial(built, classifier, VIT, "sdpa"), BATCHES, "dynamo", 18),
    "detr": Export(partial(built, detector, DETR, "eager"), SCENES, "script", 17),
}

TINY = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1}
TINY |= {"vocab_size": VOCABULARY, "intermediate_size": 96}
SPREAD = TINY | {"initializer_range": 0.2}
T5 = {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 1, "vocab_size": VOCABULARY}
FAMILIES = {
    "bert": (encoder, Source("BertModel", settings=SPREAD), TEXTS),
    "gpt2": (decoder, Source("GPT2LMHeadModel", settings=SPREAD), STEPS),
    "llama": (
        decoder,
        Source("LlamaForCausalLM", settings=SPREAD | {"num_key_value_heads": 2}),
        STEPS,
    ),
    "t5": (encoder, Source("T5EncoderModel", settings=T5), TEXTS),
}
SPELLINGS = [
    ("eager", "script", 14),
    ("sdpa", "script", 17),
    ("eager", "dynamo", 18),
    ("sdpa", "dynamo", 20),
    ("sdpa", "dynamo", 23),
]


def small_resnet(_seeded: bool) -> Network:
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1])
    return convolutional(perturbed(model))


TINY_EXPORTS = {
    f"tiny-{family}-{attention}-{exporter}{opset}": Export(
        partial(built, wrap, source, attention), sizes, exporter, opset
    )
    for attention, exporter, opset in SPELLINGS
    for family, (wrap, source, sizes) in FAMILIES.items()
    # ONNX Runtime refuses the `RotaryEmbedding` that the exporter writes, but for a batch of 1.
    if (family, opset) != ("llama", 23)
}
for exporter, opset in (("script", 13), ("dynamo", 18)):
    TINY_EXPORTS |= {
        f"tiny-mha-{exporter}{opset}": Export(lambda _: torch_layer(), TEXTS, exporter, opset),
        f"tiny-resnet-{exporter}{opset}": Export(small_resnet, IMAGES, exporter, opset, False),
    }
