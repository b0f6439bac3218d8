"""Write embedders.json: tiny models that sentence-transformers saves, with the vectors it gives.

pip install sentence-transformers && python make_embedders.py

A model is stored as its JSON files and its weights' shapes. The weights come from a formula.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
import transformers
from make import pattern
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules as m

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the cat Cat dog ##s sleeps runs query passage : . οδοσ"
TEXTS = ["the Cat sleeps [SEP] ΟΔΟΣ", " dogs. ", "", "cats " + "the dog runs . " * 6 + "Cat"]
WIDTH = 8
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"query": "query: ", "passage": "the passage: "}

MODEL = "config_sentence_transformers.json"
SETTINGS = "sentence_bert_config.json"
TOKENIZER = "tokenizer_config.json"
POOLING = "1_Pooling/config.json"

# For each file, the keys to set. None deletes the file, and a list replaces it.
Edits = dict[str, Any]
Case = tuple[str, list[Any], Edits]


def save_bert(folder: Path) -> None:
    """A BERT whose tokenizer keeps case, and has a lower limit than the positions give."""
    vocabulary = {word: index for index, word in enumerate(WORDS.split())}
    tokenizer: Any = transformers.BertTokenizer
    tokenizer(vocabulary, do_lower_case=False, model_max_length=14).save_pretrained(folder)
    sizes: dict[str, Any] = {
        "vocab_size": len(vocabulary),
        "hidden_size": WIDTH,
        "intermediate_size": 12,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "max_position_embeddings": 20,
    }
    transformers.AutoModel.from_config(transformers.BertConfig(**sizes)).save_pretrained(folder)


def setting_cases(bert: Any) -> Iterator[Case]:
    """Edited copies of one model."""
    old_modules = [
        {"name": name, "path": path, "type": f"sentence_transformers.models.{name}"}
        for name, path in [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "absent")]
    ]
    prompted = {"prompts": PROMPTS, "default_prompt_name": "passage"}
    generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
    edits: dict[str, Edits] = {
        "mean": {},
        "old module names": {"modules.json": old_modules},
        "no modules": {"modules.json": None, MODEL: prompted, SETTINGS: {"max_seq_length": 5}},
        "no settings": {SETTINGS: None, MODEL: None},
        "old settings name": {SETTINGS: None, "sentence_xlnet_config.json": {"max_seq_length": 5}},
        "max_seq_length": {SETTINGS: {"max_seq_length": 18}},
        "limit of the positions": {TOKENIZER: {"model_max_length": 10**30}},
        "tokenizer_args": {
            SETTINGS: {"max_seq_length": 9, "tokenizer_args": {"model_max_length": 6}}
        },
        "processing_kwargs": {
            SETTINGS: {"query_length": 4, "processing_kwargs": {"text": {"max_length": 7}}}
        },
        "task lengths": {SETTINGS: {"query_length": 4, "document_length": 17}},
        "truncation_side": {TOKENIZER: {"truncation_side": "left"}},
        "do_lower_case": {SETTINGS: {"do_lower_case": True}},
        "no special tokens": {TOKENIZER: generic, "tokenizer.json": {"post_processor": None}},
        "prompts": {MODEL: prompted},
        "truncate_dim": {"modules.json": old_modules, MODEL: {"truncate_dim": 3}},
        "gelu_new": {"config.json": {"hidden_act": "gelu_new", "layer_norm_eps": 0.01}},
        "is_decoder": {"config.json": {"is_decoder": True}},
        "is_causal": {"config.json": {"is_decoder": True, "is_causal": False}},
    }
    edits |= {name: {MODEL: {"similarity_fn_name": name}} for name in ["dot", "euclidean"]}
    edits["manhattan"] = {MODEL: {"similarity_fn_name": "manhattan"}}
    for name, edit in edits.items():
        yield name, [bert, m.Pooling(WIDTH)], edit


def module_cases(bert: Any) -> Iterator[Case]:
    """A model for each module and pooling mode."""
    mean = m.Pooling(WIDTH)
    modes: Any = MODES[::-1]
    every = m.Pooling(WIDTH, modes)
    yield "every mode", [bert, every], {}
    suffixes = "lasttoken weightedmean_tokens mean_sqrt_len_tokens mean_tokens max_tokens cls_token"
    flags = {f"pooling_mode_{suffix}": True for suffix in suffixes.split()}
    old = {"word_embedding_dimension": WIDTH, "embedding_dimension": ..., "pooling_mode": ...}
    yield "old flags", [bert, mean], {POOLING: old | flags}
    without_prompt = {POOLING: {"include_prompt": False}, MODEL: {"prompts": {"query": "query: "}}}
    yield "include_prompt", [bert, every], without_prompt

    nn = torch.nn
    yield "dense", [bert, mean, m.Dense(WIDTH, 5), m.Normalize()], {}
    residuals = [
        m.Dense(WIDTH, 5, bias=False, activation_function=nn.GELU(), use_residual=True),
        m.Dense(5, 5, activation_function=None, use_residual=True),
    ]
    yield "residuals", [bert, mean, *residuals], {}
    kinds = [nn.ReLU, nn.Sigmoid, nn.SiLU, nn.Mish, nn.LeakyReLU, nn.Hardswish, nn.ReLU6]
    layers = [m.Dense(WIDTH, WIDTH, activation_function=it(), use_residual=True) for it in kinds]
    yield "activations", [bert, mean, *layers, m.Normalize()], {}
    yield "layer norm", [bert, mean, m.Dropout(), m.LayerNorm(WIDTH)], {}
    tokens = "token_embeddings"
    on_tokens = [m.Dense(WIDTH, 5, module_input_name=tokens), m.Normalize(tokens), m.Pooling(5)]
    yield "dense on tokens", [bert, *on_tokens], {}

    weighted = [bert, m.WeightedLayerPooling(WIDTH, 2, 1), mean]
    yield "weighted layers", weighted, {"config.json": {"output_hidden_states": True}}
    yield "config_args", weighted, {SETTINGS: {"config_args": {"output_hidden_states": True}}}
    yield "layers not shown", weighted, {}
    yield "cnn", [bert, m.CNN(WIDTH, 3, [1, 5]), m.Pooling(6, "max")], {}
    words = m.WordWeights(WORDS.split(), {"cat": 3.0, ".": 0.25}, 0.5)
    yield "word weights", [bert, words, every], {}


def input_cases(bert: Any, folder: Path) -> Iterator[Case]:
    """Static embeddings, and Routers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    static, mean = m.StaticEmbedding(tokenizer, embedding_dim=WIDTH), m.Pooling(WIDTH)
    yield "static", [static, m.Normalize()], {MODEL: {"prompts": PROMPTS}}
    cut = {"direction": "Right", "max_length": 6, "strategy": "LongestFirst", "stride": 0}
    yield "static with a limit", [static], {"tokenizer.json": {"truncation": cut}}
    yield "model2vec", [static], {}
    yield "transformer in a folder", [bert, mean], {}

    yield "router", [m.Router.for_query_document([static], [bert, mean]), m.Normalize()], {}
    heads: dict[str, Any] = {name: [m.Dense(WIDTH, 4)] for name in ["short", "long"]}
    mappings: Any = {("query", None): "long", (None, "text"): "short"}
    yield "route mappings", [bert, mean, m.Router(heads, route_mappings=mappings)], {}
    heads = {name: [m.Dense(WIDTH, 4)] for name in ["query", "doc"]}
    yield "asym", [bert, mean, m.Router(heads)], {}
    yield "no default route", [bert, mean, m.Router(heads, allow_empty_key=False)], {}


def edit(folder: Path, edits: Edits) -> None:
    """An ellipsis deletes its key."""
    for name, change in edits.items():
        path = folder / name
        if change is None:
            path.unlink()
            continue
        if isinstance(change, dict):
            merged = (json.loads(path.read_text()) if path.exists() else {}) | change
            change = {key: value for key, value in merged.items() if value is not ...}
        path.write_text(json.dumps(change))


def age(name: str, folder: Path) -> None:
    """Give a model a layout that the current release reads, but does not write."""
    modules = json.loads((folder / "modules.json").read_text())
    if name == "model2vec":
        count = len(WORDS.split())
        table = {"embeddings": torch.empty(5, WIDTH), "weights": torch.empty(count)}
        save_file(table | {"mapping": torch.empty(count)}, folder / "model.safetensors")
    elif name == "transformer in a folder":
        modules[0]["path"] = "0_Transformer"
        (folder / "0_Transformer").mkdir()
        for file in ["config.json", "model.safetensors", "tokenizer.json", TOKENIZER, SETTINGS]:
            shutil.move(folder / file, folder / "0_Transformer")
    elif name == "asym":
        modules[2]["type"] = "sentence_transformers.models.Asym"
        router = json.loads((folder / "2_Router/router_config.json").read_text())
        router["parameters"] = {"allow_empty_key": True}
        edit(folder / "2_Router", {"router_config.json": None, "config.json": router})
    edit(folder, {"modules.json": modules})


def weight(file: str, name: str, shape: list[int]) -> torch.Tensor:
    """The same numbers as `weight` in the tests."""
    numbers = pattern(torch.Size(shape).numel(), sum((file + name).encode()), 1009).view(shape)
    is_scale = name.lower().endswith(("norm.weight", "weights"))
    return numbers % 5 if name == "mapping" else numbers / 1009 - 0.5 + is_scale


def snapshot(folder: Path, contents: list[Any]) -> dict[str, int]:
    """Fill in the weights, and give each file's place in `contents`, which models share."""
    files = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        file = path.relative_to(folder).as_posix()
        if path.suffix == ".safetensors":
            content = {name: list(it.shape) for name, it in sorted(load_file(path).items())}
            save_file({name: weight(file, name, it) for name, it in content.items()}, path)
        else:
            content = json.loads(path.read_text())
        if json.dumps(content) not in map(json.dumps, contents):
            contents.append(content)
        files[file] = [*map(json.dumps, contents)].index(json.dumps(content))
    return files


def results(name: str, folder: Path) -> dict[str, Any]:
    """The vectors with no prompt named, under "", and with each prompt that changes them."""
    model: Any = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    calls: dict[str, Any] = {"": {}} | {it: {"prompt_name": it} for it in model.prompts}
    if name in ("asym", "no default route"):
        calls["doc"] = {"task": "doc"}
    methods = {"query": model.encode_query, "document": model.encode_document}
    vectors: dict[str, Any] = {}
    for prompt, arguments in calls.items():
        try:
            found = (
                methods[prompt](TEXTS) if prompt in methods else model.encode(TEXTS, **arguments)
            )
        except ValueError as error:
            if "route" not in str(error):
                raise
            vectors[prompt] = None
            continue
        rounded = [[round(value, 5) for value in row] for row in found.tolist()]
        if rounded != vectors.get(""):
            vectors[prompt] = rounded
    first = next(it for it in vectors.values() if it)
    return {"vectors": vectors, "similarity": round(model.similarity(first[0], first[1]).item(), 5)}


def main() -> None:
    contents: list[Any] = []
    models = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        save_bert(root / "bert")
        bert = m.Transformer(str(root / "bert"))
        cases = [*setting_cases(bert), *module_cases(bert), *input_cases(bert, root / "bert")]
        for name, modules, edits in cases:
            folder = root / name
            model = SentenceTransformer(modules=modules, device="cpu")
            model.save(str(folder), create_model_card=False)
            age(name, folder)
            edit(folder, edits)
            models[name] = {"files": snapshot(folder, contents)} | results(name, folder)
    made_with = f"sentence-transformers {sentence_transformers.__version__}"
    data = {"made_with": made_with, "texts": TEXTS, "contents": contents, "models": models}
    text = json.dumps(data, separators=(",", ":"))
    (Path(__file__).parent / "embedders.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
