"""Write tokenizers.json: tiny tokenizers, saved in many ways, and what AutoTokenizer makes of each.

pip install transformers sentencepiece protobuf && python make_tokenizers.py
"""

import base64
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import transformers
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

Json = dict[str, Any]
CONFIG, SETTINGS, JSON = "config.json", "tokenizer_config.json", "tokenizer.json"
MAP, ADDED = "special_tokens_map.json", "added_tokens.json"
CORPUS = [
    "The crab walks on the sand, and it isn't fine. Is it ok?",
    "A café sells 12 crabs; the owner's son walks in.  It is fine!",
    "user assistant <s> </s> 中文 ok ok ok",
]
TEXTS = ["The Café isn't  ok , 中文 ﬁne\n123 🙂", " a</s>b <mask> [MASK]<new> <|endoftext|>crab "]


def train_pieces(model_type: str, size: int, **options: Any) -> bytes:
    """A SentencePiece model whose character map has two rules."""
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as rules:
        rules.write("FB01\t66 69\nA\t20\n")
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            model_type=model_type,
            vocab_size=size,
            hard_vocab_limit=False,
            normalization_rule_tsv=rules.name,
            minloglevel=2,
            **options,
        )
    proto = ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")
    return bytes(proto.SerializeToString())


def make_bases() -> dict[str, Json]:
    """Four vocabularies, each in tokenizer.json and in its own files."""
    words = sorted({word for line in CORPUS for word in line.split() if word.isalpha()})
    letters = [*"abcefiknost123'.,?é中文"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, "Café", "cafe", "isn"]
    pieces = list(dict.fromkeys([*pieces, *words, *(f"##{it}" for it in letters)]))
    wordpiece = Tokenizer(models.WordPiece({it: index for index, it in enumerate(pieces)}))
    wordpiece.normalizer = normalizers.BertNormalizer(lowercase=False)
    wordpiece.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    wordpiece.decoder = decoders.WordPiece(cleanup=False)
    wordpiece.add_special_tokens(pieces[:5])
    frame = [("[CLS]", 2), ("[SEP]", 3)]
    wordpiece.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, frame)

    merges = ["Ġ Ġ", "o k", "Ġ ok", "c r", "cr a", "cra b", "1 2", "Ã ©", "ð Ł", "h e", "Ġ a"]
    pairs = [(left, right) for left, right in map(str.split, merges)]
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocab = {it: index for index, it in enumerate([*alphabet, *map("".join, pairs)])}
    byte_level = Tokenizer(models.BPE(vocab, pairs))
    steps = [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    byte_level.pre_tokenizer = pre_tokenizers.Sequence(steps)
    byte_level.decoder = decoders.ByteLevel()
    byte_level.add_special_tokens(["<|endoftext|>"])

    bpe = train_pieces("bpe", 340, byte_fallback=True, user_defined_symbols=["<new>"])
    vocab = {it.piece: index for index, it in enumerate(ModelProto.FromString(bpe).pieces)}
    pairs = transformers.tokenization_utils_base.generate_merges(vocab)
    llama = Tokenizer(models.BPE(vocab, pairs, unk_token="<unk>", byte_fallback=True))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    llama.normalizer = normalizers.Sequence(steps)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    llama.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    llama.add_special_tokens(["<unk>", "<s>", "</s>"])
    llama.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])

    scored = train_pieces("unigram", 60)
    proto = ModelProto.FromString(scored)
    scores = [(it, 0.0) for it in ["<s>", "<pad>", "</s>", "<unk>"]]
    scores += [(it.piece, it.score) for it in proto.pieces[3:]] + [("zz", -3.0), ("z", -4.0)]
    unigram = Tokenizer(models.Unigram(scores, 3))
    unigram.normalizer = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    unigram.pre_tokenizer, unigram.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    unigram.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>"])

    def saved(tokenizer: Tokenizer) -> Json:
        return {JSON: json.loads(tokenizer.to_str())}

    return {
        "wordpiece": saved(wordpiece) | {"vocab.txt": "\n".join(pieces)},
        "bytes": saved(byte_level)
        | {"vocab.json": saved(byte_level)[JSON]["model"]["vocab"]}
        | {"merges.txt": "\n".join(["#version: 0.2", *merges])},
        "llama": saved(llama) | {"tokenizer.model": base64.b64encode(bpe).decode()},
        "unigram": saved(unigram) | {"sentencepiece.bpe.model": base64.b64encode(scored).decode()},
    }


def case(base: str, model_type: str, name: str = "", more: Json | None = None, **keys: Any) -> Json:
    """A base's files with settings. In `more`, None removes a file, and an object adds to it."""
    settings = {"tokenizer_class": name, **keys} if name else keys
    files = {CONFIG: {"model_type": model_type}} | ({SETTINGS: settings} if settings else {})
    return {"base": base, "files": files | (more or {})}


def make_cases() -> list[Json]:
    no_json, generic, llama = {JSON: None}, "PreTrainedTokenizerFast", "LlamaTokenizer"
    new = {"content": "<new>", "lstrip": True, "rstrip": True, "normalized": False}
    listed = {"900": new, "901": {"content": "Ok", "single_word": True}}
    cut = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    return [
        case("wordpiece", "bert"),
        case("wordpiece", "bert", generic),
        case("wordpiece", "bert", generic, clean_up_tokenization_spaces=True),
        case("wordpiece", "bert", "BertTokenizerFast", do_lower_case=False),
        case("wordpiece", "bert", "DistilBertTokenizer", strip_accents=False),
        case("wordpiece", "bert", "ElectraTokenizer", tokenize_chinese_chars=False),
        case("wordpiece", "bert", "MPNetTokenizer"),
        case("wordpiece", "bert", more=no_json, truncation_side="left"),
        case("wordpiece", "bert", more={JSON: {"truncation": cut}}),
        case("wordpiece", "bert", more=no_json | {ADDED: {"<new>": 900}}),
        case("wordpiece", "bert", more={MAP: {"cls_token": "[MASK]", "sep_token": new}}),
        case("wordpiece", "bert", more={MAP: {"cls_token": "a"}}, added_tokens_decoder=listed),
        case("wordpiece", "bert", split_special_tokens=True),
        case("bytes", "llama"),
        case("bytes", "llama", llama, add_bos_token=True, additional_special_tokens=["<new>"]),
        case("bytes", "llama", "GPT2Tokenizer", clean_up_tokenization_spaces=True),
        case("bytes", "llama", "GPT2Tokenizer", no_json, add_prefix_space=True, add_bos_token=True),
        case("bytes", "llama", "GPTNeoXTokenizerFast", extra_special_tokens={"a_token": "<new>"}),
        case("bytes", "llama", more={CONFIG: {"tokenizer_class": "GPT2Tokenizer"}}),
        case("bytes", "qwen2", generic, image_token="<new>"),
        case("bytes", "bert", "RobertaTokenizer", no_json),
        case("llama", "llama"),
        case("llama", "llama", added_tokens_decoder={"2": {"content": "</s>", "special": True}}),
        case("llama", "llama", added_tokens_decoder={"2": new | {"content": "</s>"}}),
        case("llama", "llama", llama, legacy=False),
        case("llama", "llama", llama, legacy=True, add_eos_token=True),
        case("llama", "llama", llama, add_prefix_space=False),
        case("llama", "llama", llama, no_json, add_bos_token=True, add_eos_token=True),
        case("llama", "llama", "CodeLlamaTokenizer"),
        case("llama", "llama", "GemmaTokenizer"),
        case("llama", "llama", more=no_json),
        case("llama", "mistral", llama, no_json, legacy=False, add_bos_token=True),
        case("unigram", "bert", generic),
        case("unigram", "bert", "XLMRobertaTokenizer"),
        case("unigram", "xlm-roberta", more=no_json, add_prefix_space=False),
        case("unigram", "t5", extra_ids=2),
    ]


def load(bases: dict[str, Json], case: Json) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        base = bases[case["base"]]
        for name, content in (base | case["files"]).items():
            path = Path(folder, name)
            if isinstance(content, dict):
                path.write_text(json.dumps(base.get(name, {}) | content))
            elif content is not None:
                is_binary = name.endswith(".model")
                path.write_bytes(base64.b64decode(content) if is_binary else content.encode())
        return transformers.AutoTokenizer.from_pretrained(folder)


def expect(tokenizer: Any, texts: list[str]) -> Json:
    ids = [tokenizer.encode(text) for text in texts]
    return {
        "ids": ids,
        "decoded": [tokenizer.decode(it, skip_special_tokens=True) for it in ids],
        "truncated": tokenizer.encode(texts[0], truncation=True, max_length=6),
        "size": max(tokenizer.get_vocab().values()) + 1,
    }


def main() -> None:
    def line(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    bases = make_bases()
    cases = ",\n".join(line(it | expect(load(bases, it), TEXTS)) for it in make_cases())
    Path(__file__).with_name("tokenizers.json").write_text(
        f'{{"made_with":"transformers {transformers.__version__}","texts":{line(TEXTS)},\n'
        f'"bases":{line(bases)},\n"cases":[\n{cases}\n]}}\n'
    )


if __name__ == "__main__":
    main()
