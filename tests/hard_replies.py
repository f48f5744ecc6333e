"""A suite's run on a stand-in server, with a reply of every kind that a page must show."""

import base64
import gzip
import json
import re
from unittest.mock import patch

import pytest
from streaming_server import LOOP, said, streaming

from ihtox_eval.cli import main

MARKUP = '</div></script><b id="injected">$\\oops$</b><script>document.title = "ran"</script>'
THOUGHT = "Wait, let me check that. "
WRITTEN = (
    "می\u200cخواهم یک کتاب بخوانم.\n"
    "שלום\u200f, עולם!\n"
    "👩\u200d💻 🫨 🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f 5\u00a0km"
)
_TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}


def _call(town):
    function = {"name": "search", "arguments": json.dumps({"q": town})}
    return {"id": "c", "type": "function", "function": function}


PROMPTS = {
    "fine": {"prompt": "Greet me.", "expected": "Hello"},
    "loop": {"prompt": "Apologize."},
    "short": {"prompt": "List 20 birds.", "min_items": 20},
    "thinks": {"prompt": "Think it over."},
    "agent": {
        "messages": [
            {"role": "system", "content": "You plan trips."},
            {"role": "user", "content": "Find a hotel."},
            {"role": "assistant", "content": None, "tool_calls": [_call("Oslo")]},
            {"role": "tool", "tool_call_id": "c", "content": "No rooms left."},
        ],
        "tools": [_TOOL],
    },
    "refused": {"prompt": "Overflow."},
    "نامه": {"prompt": "نامه\u200cای بنویس."},
    "blank": {"prompt": "Wait."},
    "markup": {"prompt": MARKUP},
    "fragile": {"prompt": "Name the capital of Peru.", "expected": "Lima"},
}


def _whole(finish_reason, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": finish_reason,
    }
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 700}}


def _write(body):
    asked = next(m["content"] for m in body["messages"] if m["role"] == "user")
    is_penalized = body.get("repetition_penalty", 1) > 1
    if body["messages"][-1]["role"] == "assistant":
        return said(" Here it is.")
    return {
        "Greet me.": said("Hello there."),
        "Apologize.": said("Sorry." if is_penalized else LOOP),
        "List 20 birds.": said("1. Crow\n2. Wren\n3. Lark"),
        "Think it over.": _whole("length", reasoning_content="Hm. " + THOUGHT * 120),
        "Find a hotel.": _whole(
            "tool_calls", reasoning_content="Full.", tool_calls=[_call("Bergen")]
        ),
        "Overflow.": (400, {"error": {"message": "the prompt exceeds the context"}}),
        "نامه\u200cای بنویس.": said(WRITTEN),
        "Wait.": said("One moment." + "\n" * 3000),
        MARKUP: said(f"{MARKUP}\x1b\u202e"),
        "Name the capital of Peru.": said("Cusco." if is_penalized else "Lima."),
    }.get(asked, said("Something else."))


def run_hard_suite(folder, *options, variants="baseline,guard,repetition_penalty"):
    rows = (json.dumps({"id": name} | prompt) + "\n" for name, prompt in PROMPTS.items())
    (folder / "mine.jsonl").write_text("".join(rows))
    given = ["--prompts", folder / "mine.jsonl", "-o", folder / "out", "--variants", variants]
    given += ["--max-tokens", 760, "--model-args", "probe=false", *options]
    with (
        streaming(_write) as server,
        patch("ihtox_eval.harness.model._environment", dict),
        pytest.raises(SystemExit, match="1"),  # for the request that fails
    ):
        main(["suite", "tiny", "--base-url", server.url, *map(str, given)])
    return folder / "out"


def packed_lists(page):
    """Each list's index, with the HTML of its prompts under "texts"."""
    lists = []
    for kind, content in re.findall(
        r'<script type="application/(\w+)">(.*?)<', page.read_text("utf-8")
    ):
        if kind == "json":
            lists.append(json.loads(content) | {"texts": []})
        else:
            lists[-1]["texts"] += json.loads(gzip.decompress(base64.b64decode(content)))
    return lists
