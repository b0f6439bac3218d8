"""Download or export real ONNX models, as cases in ONNX's own layout with ONNX Runtime's outputs.

`tensorport check --onnx FOLDER` then compares the two runtimes. It needs onnx, onnxruntime,
onnxscript, torch, torchvision and transformers.
"""

import argparse
import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx_exports import EXPORTS, TINY_EXPORTS
from tokenizers import Tokenizer

Feeds = dict[str, Any]

MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SHORT = "The quick brown fox jumps over the lazy dog, and runs away."
LONG = "A model that was exported once should give the same answer on every device. " * 7
SPOKEN = ["ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɔɡ.", "həlˈoʊ wˈɜːld!"]


def sentences() -> Iterable[Feeds]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    for texts in ([LONG], [SHORT, "Hello!", LONG[:75]]):
        batch = tokenizer.encode_batch(texts)
        yield {
            "input_ids": np.int64([text.ids for text in batch]),
            "attention_mask": np.int64([text.attention_mask for text in batch]),
            "token_type_ids": np.int64([text.type_ids for text in batch]),
        }


def piper_phonemes() -> Iterable[Feeds]:
    settings = Path(hf_hub_download(PIPER, f"{VOICE}.json")).read_text(encoding="utf-8")
    numbers = json.loads(settings)["phoneme_id_map"]
    for text in SPOKEN:
        ids = [numbers[sound][0] for sound in "_".join(f"^{text}$")]
        # With both scales of its noise at 0, the voice is the same at every run.
        scales = np.float32([0, 1, 0])
        yield {"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": scales}


def kokoro_phonemes() -> Iterable[Feeds]:
    settings = Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text(encoding="utf-8")
    numbers = json.loads(settings)["model"]["vocab"]
    style = np.float32(np.random.default_rng(0).normal(0, 0.1, (1, 256)))
    for text in SPOKEN:
        ids = [numbers[sound] for sound in f"${text}$"]
        yield {"input_ids": np.int64([ids]), "style": style, "speed": np.float32([1])}


def cut_at_spectrum(path: Path, all_feeds: Iterable[Feeds]) -> Iterable[Feeds]:
    """Makes the result of the model's STFT an output, and has the rest read ONNX Runtime's.

    Kokoro reads the phases of bins that hold only rounding errors. With an exact STFT in place of
    its own, ONNX Runtime's waveform changes by 80%.
    """
    model = onnx.load(path)
    [spectrum] = [node.output[0] for node in model.graph.node if node.op_type == "STFT"]
    describe = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    model.graph.output.append(describe(spectrum, shape=None))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for node in model.graph.node:
        node.input[:] = ["spectrum" if name == spectrum else name for name in node.input]
    model.graph.input.append(describe("spectrum", shape=[1, "frames", 11, 2]))
    onnx.save(model, path)
    return [feeds | {"spectrum": session.run([spectrum], feeds)[0]} for feeds in all_feeds]


@dataclass(frozen=True)
class Download:
    repository: str
    file: str
    feeds: Callable[[], Iterable[Feeds]]
    # The allowed error, as a share of the outputs' largest magnitude.
    tolerance: float = 1e-4
    # It may change the file, and gives the inputs for that.
    adapt: Callable[[Path, Iterable[Feeds]], Iterable[Feeds]] | None = None


DOWNLOADS = {
    "minilm": Download(MINILM, "onnx/model.onnx", sentences),
    # An activation near the middle of two of its 256 steps may be rounded either way.
    "minilm-int8": Download(MINILM, "onnx/model_quantized.onnx", sentences, 5e-2),
    "piper": Download(PIPER, VOICE, piper_phonemes, 1e-3),
    # Its source of harmonics takes the sine of a sum over all samples.
    "kokoro": Download(KOKORO, "onnx/model.onnx", kokoro_phonemes, 2e-3, cut_at_spectrum),
}


def write_data(case: Path, all_feeds: Iterable[Feeds], tolerance: float) -> None:
    session = onnxruntime.InferenceSession(case / "model.onnx")
    largest = 0.0
    for number, feeds in enumerate(all_feeds):
        folder = case / f"test_data_set_{number}"
        folder.mkdir()
        inputs = {it.name: feeds[it.name] for it in session.get_inputs()}
        names = [it.name for it in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        for kind, tensors in (("input", inputs), ("output", outputs)):
            for at, (name, array) in enumerate(tensors.items()):
                tensor = onnx.numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, folder / f"{kind}_{at}.pb")
        largest = max(largest, *(float(np.abs(it).max(initial=0)) for it in outputs.values()))
    (case / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": tolerance * largest}))


def ensure(folder: Path, name: str, seeded: bool = False) -> Path:
    """The folder of a model's case, which is made unless it is there."""
    case, draft = folder / name, folder.with_name(f"{folder.name}.{name}.partial")
    if case.exists():
        return case
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    model = draft / "model.onnx"
    if download := DOWNLOADS.get(name):
        shutil.copy(hf_hub_download(download.repository, download.file), model)
        feeds = download.adapt(model, download.feeds()) if download.adapt else download.feeds()
        write_data(draft, feeds, download.tolerance)
    else:
        write_data(draft, (EXPORTS | TINY_EXPORTS)[name].write(model, seeded), Download.tolerance)
    folder.mkdir(exist_ok=True)
    return draft.rename(case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as vit or tiny-*")
    parser.add_argument("--seeded", action="store_true", help="seed the weights; download nothing")
    args = parser.parse_args()

    for name in [*([] if args.seeded else DOWNLOADS), *EXPORTS, *TINY_EXPORTS]:
        if any(fnmatch(name, pattern) for pattern in args.names or ["*"]):
            print(ensure(args.folder.absolute(), name, args.seeded), flush=True)


if __name__ == "__main__":
    main()
