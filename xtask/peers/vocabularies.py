"""Check that tensorport encodes and decodes as llama.cpp does, with the vocabularies of GGUF files.

    cargo build --release -p tensorport-models --example tokens
    python vocabularies.py --tokens target/release/examples/tokens FILE...

It needs the packages `llama-cpp-python` and `gguf`. With `--pre NAME`, each file is tried under that
pre-tokenizer instead of its own, and with `--gemma`, a SentencePiece file is given Gemma's traits.
"""

import argparse
import ctypes
import json
import logging
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp

FRAGMENTS = [
    *" \t\n\r\x0b\x0c\x00\x04\x1c\x7f\x85\u00a0\u2003\u2028\u3000\u200b\u200d\ufeff\ufffd▁Ġ",
    *"aAzZ059.,!?'\"/\\<>|$+=^~`_-éÉßİǅяЯΩ中あア한ก١²Ⅷ½€©—…。🙂🦙𝒜\u0301\u093f\ufe0f\ue000",
    *[
        "  ",
        "    ",
        " " * 37,
        "\r\n",
        "\n\n",
        "\n" * 33,
        "\t\t",
        "'s",
        "'RE",
        "'Ll",
        "1234567",
        "3.14",
    ],
    *["the", " quick", "Hello", " WORLD", "camelCase", "приВет", " Việt", "naïve", "नमस्ते", "مرحبا"],
    *["<s>", "<0x41>", "<table>", "</td>", "http://a.b/c", "fn main() {", "=" * 70, "a" * 100],
]
TAG = "</s>"


def rewrite(source: Path, target: Path, pre: str | None, gemma: bool) -> None:
    """Writes the vocabulary of `source` with the changes that the flags ask for."""
    fields = gguf.GGUFReader(source).fields
    keys = {
        name: field.contents() for name, field in fields.items() if not name.startswith("GGUF.")
    }
    if pre:
        keys["tokenizer.ggml.pre"] = pre
    if gemma:
        runs = [it * count for it in " \n\t" for count in range(1, 32) if it * count != " "]
        added = [(it, gguf.TokenType.USER_DEFINED) for it in [*runs, "<table>", "</td>"]]
        controls = ["<start_of_turn>", "<end_of_turn>", *(f"<unused{it}>" for it in range(6000))]
        added += [(it, gguf.TokenType.CONTROL) for it in controls]
        keys["tokenizer.ggml.tokens"] += [token for token, _ in added]
        keys["tokenizer.ggml.token_type"] += [int(kind) for _, kind in added]
        keys["tokenizer.ggml.scores"] += [-1000.0] * len(added)
        keys["tokenizer.ggml.add_space_prefix"] = False
    writer = gguf.GGUFWriter(target, keys.pop("general.architecture"))
    for name, value in keys.items():
        kind = fields[name].types[0] if name in fields else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(name, value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def ask(program: Path, path: Path, questions: list[Any]) -> list[Any]:
    lines = "".join(f"{json.dumps(it)}\n" for it in questions).encode()
    output = subprocess.run([program, path], input=lines, stdout=subprocess.PIPE, check=True)
    return [json.loads(it) for it in output.stdout.splitlines()]


def compare(program: Path, path: Path, count: int) -> int:
    """Prints the first few differences, and gives their number."""
    parameters = llama_cpp.llama_model_default_params()
    parameters.vocab_only = True
    peer = llama_cpp._internals.LlamaModel(path_model=str(path), params=parameters, verbose=False)
    kinds = [peer.token_get_attr(it) for it in range(peer.n_vocab())]
    is_added = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
    added = [peer.token_get_text(id) for id, kind in enumerate(kinds) if kind & is_added]
    draw = random.Random(0)

    def decode(ids: list[int]) -> str:
        """The text that a generation of these tokens shows."""
        room, text = ctypes.create_string_buffer(4096), b""
        for id in ids:
            size = llama_cpp.llama_token_to_piece(peer.vocab, id, room, len(room), 0, False)
            text += room.raw[:size]
        return text.decode(errors="replace")

    def fragment() -> str:
        if draw.random() < 0.2:
            return decode([draw.randrange(len(kinds))])
        return draw.choice([*added[:80], TAG] if draw.random() < 0.05 else FRAGMENTS)

    texts = ["".join(fragment() for _ in range(draw.randrange(30))) for _ in range(count)]
    expected: list[Any] = [peer.tokenize(it.encode(), add_bos=True, special=True) for it in texts]
    # Some vocabularies lose a text's first space, and llama.cpp hides the tag even where it is HTML.
    start = peer.tokenize(b"a", add_bos=False, special=False)[-1:]
    lists = [start + [id for id in ids if peer.token_get_text(id) != TAG] for ids in expected]
    expected += ["a" + decode(ids[1:]) for ids in lists]

    questions = [*texts, *lists]
    answers = zip(questions, ask(program, path, questions), expected, strict=True)
    wrong = [it for it in answers if it[1] != it[2]]
    for question, ours, theirs in sorted(wrong, key=lambda it: len(it[0]))[:3]:
        print(f"  {question!r}\n    tensorport: {ours!r}\n    llama.cpp:  {theirs!r}")
    return len(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=Path, required=True)
    parser.add_argument("--count", type=int, default=3000, help="how many texts to try")
    parser.add_argument("--pre")
    parser.add_argument("--gemma", action="store_true")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    total = 0
    for source in args.files:
        with tempfile.TemporaryDirectory() as folder:
            path = source
            if args.pre or args.gemma:
                path = Path(folder, source.name)
                rewrite(source, path, args.pre, args.gemma)
            wrong = compare(args.tokens, path, args.count)
        print(f"{source.name}: {wrong} of {2 * args.count} encodings and decodings differ")
        total += wrong
    sys.exit(total > 0)


if __name__ == "__main__":
    main()
