"""Builds small models, and saves them with ONNX Runtime's outputs in ONNX's layout for cases."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Array = Any
Feeds = dict[str, Array]
random = np.random.default_rng(0)


def noise(*shape: int) -> Array:
    return random.standard_normal(shape).astype(np.float32)


def scales(*shape: int) -> Array:
    return np.array(random.uniform(0.01, 0.03, shape), np.float32)


def codes(dtype: Any, *shape: int, bits: int = 8) -> Array:
    least = -(1 << bits - 1) if np.dtype(dtype).name.startswith("int") else 0
    return np.array(random.integers(least, least + (1 << bits), shape)).astype(dtype)


@dataclass
class Fed:
    """An input that is given at each run. Any other array is an initialiser."""

    value: Array


@dataclass
class Writer:
    folder: Path

    def model(self, name: str, model: Any, runs: Sequence[Feeds], atol: float = 2e-5) -> None:
        """ONNX Runtime runs it as written, and avoids the AVX2 instruction that saturates."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        case = self.folder / name
        for number, feeds in enumerate(runs):
            data = case / f"test_data_set_{number}"
            data.mkdir(parents=True, exist_ok=True)
            inputs = [feeds[port.name] for port in session.get_inputs()]
            for side, values in [("input", inputs), ("output", session.run(None, feeds))]:
                for index, value in enumerate(values):
                    onnx.save_tensor(numpy_helper.from_array(value), data / f"{side}_{index}.pb")
        onnx.save(model, case / "model.onnx")
        (case / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": atol}))

    def node(
        self,
        name: str,
        op: str,
        runs: Sequence[Sequence[Any]],
        outputs: Sequence[str] = ("y",),
        atol: float = 2e-5,
        domain: str = "com.microsoft",
        **attributes: Any,
    ) -> None:
        """A model of one node. The first run's arrays are its initialisers."""
        names = ["" if value is None else f"x{at}" for at, value in enumerate(runs[0])]
        node = helper.make_node(op, names, outputs, domain=domain, **attributes)
        feeds = [
            {key: it.value for key, it in zip(names, run, strict=True) if isinstance(it, Fed)}
            for run in runs
        ]
        pairs = zip(names, runs[0], strict=True)
        constants = {key: value for key, value in pairs if key and key not in feeds[0]}
        self.model(f"{op}-{name}", model_of([node], feeds, constants, outputs), feeds, atol)


def model_of(
    nodes: Sequence[Any], runs: Sequence[Feeds], constants: Feeds, outputs: Sequence[str]
) -> Any:
    """An axis is symbolic if its size differs between the runs."""

    def port(name: str) -> Any:
        sizes = zip(*(run[name].shape for run in runs), strict=True)
        dims = [it[0] if len(set(it)) == 1 else "n" + "_".join(map(str, it)) for it in sizes]
        element = helper.np_dtype_to_tensor_dtype(runs[0][name].dtype)
        return helper.make_tensor_value_info(name, element, dims)

    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    weights = [numpy_helper.from_array(np.asarray(it), name) for name, it in constants.items()]
    graph = helper.make_graph(nodes, "case", [*map(port, runs[0])], results, weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def over(inputs: Callable[..., list[Any]], *sizes: tuple[int, ...]) -> list[list[Any]]:
    """The inputs of a run at each of these sizes."""
    return [inputs(*size) for size in sizes]
