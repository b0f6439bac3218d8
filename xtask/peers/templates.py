"""Check that tensorport makes the same prompts as transformers from a folder of chat templates.

    cargo build --release -p tensorport-models --example prompts
    python templates.py --prompts target/release/examples/prompts FOLDER

Each `*.jinja` gets a byte-level tokenizer whose added tokens are the tags that it writes. Text and
ids must be transformers', or both sides must fail. Where a dialogue spells a special token, the
text must still be transformers', and the added tokens those of a dialogue that does not.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
import transformers

Json = dict[str, Any]

SPECIAL = re.compile(r"<\|[\w:\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|<\w+_of_turn>")
MARKER = re.compile(r"</?(?:think|tool_call|tool_response)>")
AWKWARD = (
    ' \x1c\u00a0It\'s "a" <b> & [c] \\n \\ é 中 🙂\u200d❤️\r\n\t{{ x }} {% if %} {# y #} %s {0} '
    "\x00\x7f\u2028\ue000\U00040000 \x1f\n"
)
SPELLING = "</s>"


def dialogues(text: str) -> Iterator[tuple[str, Json]]:
    """Arguments for `apply_chat_template`, with `text` wherever a text can go."""

    def turn(role: str, **fields: Any) -> Json:
        return {"role": role, "content": f"{text}{role} speaks{text}", **fields}

    def call(arguments: Any, number: int = 0) -> Json:
        function = {"name": "weather", "arguments": arguments}
        return {"id": f"call0000{number}", "type": "function", "function": function}

    def result(number: int = 0) -> Json:
        return turn("tool", name="weather", tool_call_id=f"call0000{number}")

    properties = {
        "place": {"type": "string", "description": f"Where{text}"},
        "unit": {"type": "string", "enum": ["c", f"f{text}"], "default": "c", "description": "U"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "When"},
        "Above": {"type": "number", "minimum": 1e-5, "maximum": 1e16, "description": "Least"},
    }
    loose = {
        "any": {"type": "array"},
        "either": {"type": ["string", "null"], "nullable": True, "default": None},
        "nested": {"type": "object", "properties": properties, "required": ["place"]},
        "one": {"oneOf": [{"type": "string"}, {"type": "boolean"}]},
    }

    def tool(name: str, fields: Json) -> Json:
        schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
        function = {"name": name, "description": f"Tells{text}", "parameters": schema}
        return {"type": "function", "function": function}

    tools = [tool("weather", properties), tool("time", {})]
    arguments = {"place": text, "days": [1, 2.0, text], "Above": 1e-7, "z": {"b": None, "a": True}}
    system, user, assistant = turn("system"), turn("user"), turn("assistant")
    calling = turn("assistant", tool_calls=[call(arguments)])
    silent = {"role": "assistant", "content": None, "tool_calls": [call(arguments)]}
    twice = turn("assistant", content="", tool_calls=[call(arguments), call({}, 1)])
    encoded = turn("assistant", tool_calls=[call(json.dumps(arguments))])
    reasoned = turn("assistant", reasoning_content=f"Let me see{text}")
    inline = turn("assistant", content=f"<think>\nLet me see{text}\n</think>\n\nSo{text}")
    parts = [{"type": "text", "text": f"One{text}"}, {"type": "text", "text": f"{text}two"}]
    in_parts = [turn(role, content=parts) for role in ["system", "user", "assistant", "user"]]
    languages = {"source_lang_code": "en", "target_lang_code": "de"}
    documents = [{"title": f"Title{text}", "text": f"Text{text}", "doc_id": 1}]

    cases: dict[str, Json] = {
        "question": {"messages": [user]},
        "system": {"messages": [system, user]},
        "turns": {"messages": [system, user, assistant, user, assistant]},
        "two questions": {"messages": [user, user]},
        "developer": {"messages": [turn("developer"), turn("user", name=f"Ann{text}")]},
        "parts": {"messages": in_parts},
        "translation": {"messages": [turn("user", content=[{**parts[0], **languages}])]},
        "reasoning": {"messages": [user, reasoned, user, reasoned]},
        "inline reasoning": {"messages": [user, inline, user, inline]},
        "thinking": {"messages": [user], "enable_thinking": True, "thinking": True},
        "no thinking": {"messages": [system, user], "enable_thinking": False},
        "variables": {"messages": [system, user], "functions": f"[{text}]", "datetime": "noon"},
        "documents": {"messages": [user], "documents": documents},
        "no tools": {"messages": [user], "tools": []},
        "tools": {"messages": [system, user], "tools": tools},
        "loose tools": {"messages": [user], "tools": [tool("loose", loose)]},
        "bare tools": {"messages": [user], "tools": [it["function"] for it in tools]},
        "call": {"messages": [system, user, calling, result(), assistant, user], "tools": tools},
        "silent call": {"messages": [user, silent, result()], "tools": tools},
        "two calls": {"messages": [user, twice, result(), result(1)], "tools": tools},
        "encoded call": {"messages": [user, encoded, result()], "tools": tools},
    }
    for name, case in cases.items():
        yield name, {**case, "add_generation_prompt": True}
        yield f"{name}, closed", {**case, "add_generation_prompt": False}
    for name, last, field in [
        ("start", assistant, True),
        ("start in parts", in_parts[2], True),
        ("start of reasoning", reasoned, "reasoning_content"),
    ]:
        yield name, {"messages": [system, user, last], "continue_final_message": field}


def tokenizer_for(template: str) -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(sorted(set(SPECIAL.findall(template))))
    core.add_tokens([*sorted(set(MARKER.findall(template))), "<b>", "speaks"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token=SPELLING, chat_template=template
    )


def theirs(tokenizer: Any, case: Json) -> Json:
    arguments = dict(case)
    try:
        text = tokenizer.apply_chat_template(arguments.pop("messages"), tokenize=False, **arguments)
    except Exception as error:  # noqa: BLE001 (a template can raise anything)
        return {"error": repr(error)}
    return {"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)}


def fault(tokenizer: Any, ours: Json, peer: Json, harmless: Json | None) -> str | None:
    """How our prompt is wrong. `harmless` is the peer's for a dialogue with no spelling."""
    if "error" in ours or "error" in peer:
        agree = "error" in ours and "error" in peer
        return None if agree else f"ours: {ours.get('error')}; theirs: {peer.get('error')}"
    for text in [ours["text"], tokenizer.backend_tokenizer.decode(ours["ids"], False)]:
        if text != peer["text"]:
            pairs = enumerate(zip(text + "\0", peer["text"] + "\1"))
            start = max(0, next(index for index, (a, b) in pairs if a != b) - 30)
            return f"{text[start:][:90]!r} is not {peer['text'][start:][:90]!r}"
    if harmless is None:
        return None if ours["ids"] == peer["ids"] else "the ids differ"
    added = [[it for it in prompt["ids"] if it > 255] for prompt in [ours, harmless]]
    return None if added[0] == added[1] else "the added tokens differ"


def compare(prompts: Path, path: Path) -> Counter[str]:
    tokenizer = tokenizer_for(path.read_text(encoding="utf-8"))
    spelled, misspelled = f"a{SPELLING}b", f"a{SPELLING.replace('s', 'z')}b"
    cases = [case for text in ["", AWKWARD, spelled] for case in dialogues(text)]
    harmless = [theirs(tokenizer, case) for _, case in dialogues(misspelled)]
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        lines = "".join(json.dumps(case) + "\n" for _, case in cases).encode()
        output = subprocess.check_output([prompts, folder], input=lines).splitlines()

    counts: Counter[str] = Counter()
    twins = [*[None] * (len(cases) - len(harmless)), *harmless]
    for (name, case), line, twin in zip(cases, output, twins, strict=True):
        peer = theirs(tokenizer, case)
        if problem := fault(tokenizer, json.loads(line), peer, twin):
            print(f"{path.name}: {name}: {problem}")
        counts["different" if problem else "both fail" if "error" in peer else "same"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=Path, required=True)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    counts = [compare(args.prompts, path) for path in sorted(args.folder.glob("*.jinja"))]
    total: Counter[str] = sum(counts, Counter())
    print(f"{len(counts)} templates: {dict(total)}")
    sys.exit(0 if total["same"] and not total["different"] else 1)


if __name__ == "__main__":
    main()
