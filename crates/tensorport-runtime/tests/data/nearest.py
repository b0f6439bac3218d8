"""Write nearest.txt: for each mode, a checksum of the samples that PyTorch picks at many sizes."""

from pathlib import Path

import torch
from torch.nn import functional as nnf


def checksum(mode: str, samples: int) -> int:
    """Sizes stay below 128, where PyTorch's CPU kernel for images rounds as its CUDA one does."""
    x = torch.arange(samples).float().view(1, 1, 1, -1)
    picks = torch.cat(
        [nnf.interpolate(x, (1, size), mode=mode).flatten() for size in range(1, 128)]
    )
    return int((picks.long() * torch.arange(1, len(picks) + 1)).sum())


if __name__ == "__main__":
    modes = ["nearest", "nearest-exact"]
    lines = [
        f"{mode} {n} {checksum(mode, n)}\n" for mode in modes for n in [2, 4, 14, 26, 224, 1080]
    ]
    Path(__file__).with_suffix(".txt").write_text("".join(lines))
