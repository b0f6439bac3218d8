"""A one-node ONNX model as data, and the random choices that make one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


@dataclass
class Constant:
    array: Array


@dataclass
class Case:
    op: str
    opset: int
    inputs: list[Array | Constant | None]
    attributes: dict[str, Any]
    outputs: int = 1
    atol: float = 1e-4


class Draw:
    """Only `size`, `x` and `indices` differ between the variants of a seed."""

    def __init__(self, seed: int, variant: int) -> None:
        self.fixed = np.random.default_rng(seed)
        self.varied = np.random.default_rng([seed, variant + 1])

    def pick(self, *choices: Any) -> Any:
        return choices[self.fixed.integers(len(choices))]

    def flag(self) -> int:
        return int(self.fixed.integers(2))

    def ints(self, low: int, high: int, count: int) -> list[int]:
        return [int(it) for it in self.fixed.integers(low, high + 1, count)]

    def weight(self, *shape: int) -> Constant:
        return Constant(self.fixed.uniform(-1, 1, shape).astype(np.float32))

    def size(self, low: int = 1, high: int = 5) -> int:
        return int(self.varied.integers(low, high + 1))

    def sizes(self, count: int, low: int = 1, high: int = 5) -> list[int]:
        return [self.size(low, high) for _ in range(count)]

    def x(self, *shape: int) -> Array:
        return np.asarray(self.varied.normal(size=shape), np.float32)

    def indices(self, low: Any, high: Any, *shape: int) -> Array:
        return np.asarray(self.varied.integers(low, high, shape))


def longs(values: int | Sequence[int]) -> Constant:
    return Constant(np.array(values, np.int64))


def floats(values: Any) -> Constant:
    return Constant(np.array(values, np.float32))
