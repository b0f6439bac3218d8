"""Write gpt2.json: what transformers generates with a tiny GPT-2.

pip install torch transformers && python gpt2.py
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

CONFIG: dict[str, Any] = {
    "model_type": "gpt2",
    "vocab_size": 40,
    "n_positions": 32,
    "n_embd": 16,
    "n_head": 2,
    "n_layer": 2,
}


@torch.inference_mode()
def main() -> None:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**CONFIG)).eval()
    for name, weight in model.named_parameters():
        index = torch.arange(weight.numel())
        numbers = (index * index * 31 + index * 17 + sum(name.encode()) * 101) % 1009
        weight.copy_((numbers / 1009 - 0.5).view(weight.shape))
    out = model.generate(
        torch.tensor([[3, 14, 15, 9, 26]]),
        max_new_tokens=6,
        return_dict_in_generate=True,
        output_logits=True,
    )
    results = {
        "made_with": f"torch {torch.__version__}, transformers {transformers.__version__}",
        "config": CONFIG,
        "shapes": {name: list(weight.shape) for name, weight in model.named_parameters()},
        "tokens": out.sequences[0].tolist(),
        "logits": [round(value, 6) for value in out.logits[-1][0].tolist()],
    }
    Path(__file__).with_name("gpt2.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
