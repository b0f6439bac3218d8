"""Fill chat.json with what transformers makes of each of its templates: a text, or null for an error.

To add a case, add its template there with any value, and run `python make_chat.py`.
"""

import json
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

PATH = Path(__file__).with_name("chat.json")


def render(template: str, variables: dict[str, Any]) -> str | None:
    messages = [{"role": "user", "content": "Hi"}]
    try:
        texts, _ = render_jinja_template(
            [messages], chat_template=template, add_generation_prompt=True, **variables
        )
    except Exception:  # noqa: BLE001 (a template can raise anything)
        return None
    return texts[0]


def main() -> None:
    data = json.loads(PATH.read_text(encoding="utf-8"))
    texts = {template: render(template, data["variables"]) for template in data["texts"]}
    variables = json.dumps(data["variables"])
    PATH.write_text(f'{{"variables": {variables},\n"texts": {json.dumps(texts, indent=1)}}}\n')


if __name__ == "__main__":
    main()
