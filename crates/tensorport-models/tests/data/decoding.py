"""Write decoding.json: what transformers makes of the tiny Llama under each setting of its files.

pip install torch transformers && python decoding.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).parent
TINY = json.loads((HERE / "tiny-llama.json").read_text())
PROMPT = [3, 14, 15, 9, 26]

Json = dict[str, Any]


def weight(name: str, shape: list[int]) -> torch.Tensor:
    """The same numbers as `TinyLlama` in the tests."""
    index = torch.arange(torch.Size(shape).numel())
    numbers = (index * index * 31 + index * 17 + sum(name.encode()) * 101) % 1009
    return (numbers / 1009 - 0.5 + ("norm" in name)).view(shape)


def load(config: Json, generation_config: Json | None = None) -> Any:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = {name: weight(name, shape) for name, shape in TINY["shapes"].items()}
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(TINY["config"] | config))
        if generation_config is not None:
            (folder / "generation_config.json").write_text(json.dumps(generation_config))
        return transformers.AutoModelForCausalLM.from_pretrained(folder)


def greedy(generation_config: Json | None, config: Json, prompt: list[int]) -> Json:
    out = load(config, generation_config).generate(torch.tensor([prompt]))
    case = {"generation_config": generation_config, "config": config, "prompt": prompt}
    return case | {"tokens": out[0].tolist()}


def sampled(settings: Json) -> Json:
    """The probability of each token, as the answer's first."""
    settings = settings | {"do_sample": True, "max_new_tokens": 1}
    model = load({}, settings)
    out = model.generate(torch.tensor([PROMPT]), return_dict_in_generate=True, output_scores=True)
    shares = out.scores[0][0].softmax(0).tolist()
    return {"generation_config": settings, "probabilities": [round(it, 5) for it in shares]}


def network(config: Json) -> Json:
    logits = load(config)(torch.tensor([TINY["tokens"]])).logits[0, -1, :8].tolist()
    return {"config": config, "logits": [round(value, 6) for value in logits]}


def greedy_cases() -> list[Json]:
    length: Json = {"max_new_tokens": 16}
    free = greedy(length, {}, PROMPT)["tokens"][len(PROMPT) :]
    first, second, third = list(dict.fromkeys(free))[:3]
    settings: list[Json] = [
        {},
        {"temperature": 0.6, "top_p": 0.9, "top_k": 3},
        {"eos_token_id": [39, third]},
        {"eos_token_id": second, "min_new_tokens": 9},
        {"eos_token_id": second, "min_length": 12},
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"bad_words_ids": [free[1:3], [first]]},
        {"bad_words_ids": [[second]], "eos_token_id": second},
        {"sequence_bias": [[[7], 1.5], [[7, 8], 9.0], [[first], -2.0]]},
        {"suppress_tokens": [first, second]},
        {"begin_suppress_tokens": [first]},
        {"forced_eos_token_id": 33},
    ]
    cases = [greedy(length | it, {}, PROMPT) for it in settings]
    return cases + [
        greedy({"max_length": 9}, {}, PROMPT),
        greedy(length | {"max_length": 9}, {}, PROMPT),
        greedy(length | {"forced_bos_token_id": 21}, {}, PROMPT[:1]),
        greedy(length, {"eos_token_id": second}, PROMPT),
        greedy(None, length | {"eos_token_id": third, "repetition_penalty": 1.2}, PROMPT),
    ]


@torch.inference_mode()
def main() -> None:
    warpers: list[Json] = [
        {},
        {"temperature": 0.6, "top_p": 0.9},
        {"top_k": 3, "repetition_penalty": 2.0},
        {"min_p": 0.3},
        {"typical_p": 0.4},
        {"epsilon_cutoff": 0.05},
        {"eta_cutoff": 0.2},
    ]
    activations = "gelu gelu_new quick_gelu relu relu2 relu6 leaky_relu mish hardswish sigmoid tanh"
    configs: list[Json] = [{"hidden_act": name} for name in activations.split()]
    configs += [
        {"tie_word_embeddings": True},
        {"original_max_position_embeddings": 200},
        {"rope_scaling": {}, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ]
    cases = {
        "made_with": f"torch {torch.__version__}, transformers {transformers.__version__}",
        "greedy": greedy_cases(),
        "sampled": [sampled(it) for it in warpers],
        "networks": [network(it) for it in configs],
    }
    (HERE / "decoding.json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
