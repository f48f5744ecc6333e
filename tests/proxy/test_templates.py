"""Continuing a reply on a server that, as vLLM does, leaves the prefill to the chat template.

The templates written here have one trap each. With IHTOX_TEMPLATES set to llama.cpp's folder
models/templates, the real ones of the common families are tested too.
"""

import contextlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from streaming_server import COPY, proxying, said
from transformers.utils.chat_template_utils import render_jinja_template

from ihtox_eval.guard.policy import TURN

FINDING, ROWS = "The key is 4.", "| a | 1 |\n| b | 2 |\n"
LOOPING_ROW = "| this row comes again and again | and says nothing new |\n"
END_TAGS = ("</think>", "<channel|>")


def written(assistant, opening=""):
    return (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'user' %}{{ m.content }}"
        f"{{% else %}}{assistant}{{% endif %}}<end>{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<assistant>{opening}{{% endif %}}"
    )


CLOSING = "<think>{{ m.reasoning_content }}</think>{{ m.content }}"
TEMPLATES = {
    "keeps the field": written(CLOSING),
    "reads only `reasoning`": written(CLOSING.replace("reasoning_content", "reasoning")),
    "drops the field": written("{{ m.content }}"),
    "drops closed tags": written("{{ m.content.split('</think>')[-1] }}", "<think>"),
    "trims": written(CLOSING.replace("m.content", "m.content | trim")),
    "needs its switch": written(f"{{% if thinking %}}{CLOSING}{{% else %}}</think>{{% endif %}}"),
}
REASONING_FAMILIES = [
    *("Qwen-Qwen3-0.6B", "Qwen3.5-4B", "Qwen-QwQ-32B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"),
    *("MiniMax-M2", "deepseek-ai-DeepSeek-V3.1", "Kimi-K2-Thinking", "google-gemma-4-31B-it"),
    *("HuggingFaceTB-SmolLM3-3B", "GLM-4.6", "GLM-4.7-Flash"),
]
OTHER_FAMILIES = ["meta-llama-Llama-3.1-8B-Instruct", "ibm-granite-granite-4.0"]


class Templated(BaseHTTPRequestHandler):
    """Its model knows only what the rendered prompt holds."""

    def do_GET(self):
        self.answer(200, json.dumps({"data": [{"id": "m", "owned_by": "vllm"}]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        continues = body.get("continue_final_message", False)
        try:
            (prompt,), _ = render_jinja_template(
                [body["messages"]],
                chat_template=self.server.template,
                continue_final_message=continues,
                add_generation_prompt=not continues,
                bos_token="",
                eos_token="",
                **body.get("chat_template_kwargs", {}),
            )
        except ValueError as error:
            return self.answer(400, json.dumps({"error": {"message": str(error)}}))
        turn = prompt.rpartition(body["messages"][0]["content"])[2]
        is_open = self.server.has_parser and not any(tag in turn for tag in END_TAGS)
        part = "reasoning_content" if is_open else "content"
        if "quick brown fox" in turn:
            deltas = said(" lazy dog", part)
        elif body["max_tokens"] == 4:
            deltas = said("Hello", part)
        else:
            deltas = self.server.write(turn, part) if continues else self.server.first
        usage = {"prompt_tokens": len(re.findall(r"\w+|\W", prompt)), "completion_tokens": 0}
        chunks = [
            {
                "choices": [{"delta": delta, "finish_reason": None if delta else "stop"}],
                "usage": usage | {"completion_tokens": count},
            }
            for count, delta in enumerate([*deltas, {}], 1)
        ]
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return self.answer(200, events + "data: [DONE]\n\n", "text/event-stream")

    def answer(self, status, content, kind="application/json"):
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(content.encode())

    def log_message(self, *_):
        pass


def template_of(name):
    if name in TEMPLATES:
        return TEMPLATES[name]
    if not (folder := os.environ.get("IHTOX_TEMPLATES")):
        pytest.skip("IHTOX_TEMPLATES is not set")
    return Path(folder, f"{name}.jinja").read_text("utf-8")


def guarded(name, first, write, *settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), Templated) as server:
        server.template, server.first, server.write = template_of(name), first, write
        server.has_parser = name not in OTHER_FAMILIES
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        request = {"messages": [{"role": "user", "content": "A question"}], "max_tokens": 4000}
        request["chat_template_kwargs"] = {"thinking": True, "enable_thinking": True}
        try:
            with proxying(f"http://127.0.0.1:{server.server_port}/v1", *settings) as url:
                response = requests.post(f"{url}/v1/chat/completions", json=request).json()
        finally:
            server.shutdown()
    return response["choices"][0]["message"], response["ihtox"]


@pytest.mark.parametrize("rethinks", [0, 1])
@pytest.mark.parametrize("name", [*TEMPLATES, *REASONING_FAMILIES])
def test_the_answer_is_made_from_the_reasoning_that_was_kept(name, rethinks):
    def write(turn, part):
        # A line break comes before the end tag, unless the template itself trims it.
        assert name.startswith("GLM") or not turn.endswith(f"{TURN}</think>")
        closing = said(" Done.", part) * (part != "content")
        return closing + said("It is 4." if FINDING in turn else "No idea.")

    first = said(f"{FINDING} {COPY * 400}", "reasoning_content")
    message, record = guarded(name, first, write, f"guard_rethinks={rethinks}")
    assert (message["content"], record["outcome"]) == ("It is 4.", "repaired")
    assert message["reasoning_content"].startswith(f"{FINDING} {COPY.strip()}")
    assert message["reasoning_content"].count(COPY.strip()) == 1


@pytest.mark.parametrize("name", [*TEMPLATES, *REASONING_FAMILIES, *OTHER_FAMILIES])
def test_a_repaired_table_is_one_table_in_the_answer(name):
    def write(turn, part):
        assert turn.rstrip().endswith(LOOPING_ROW.strip())
        return said("\n" * (not turn.endswith("\n")) + "| z | 9 |", part)

    thought = said(FINDING, "reasoning_content") * (name not in OTHER_FAMILIES)
    message, record = guarded(name, thought + said(ROWS + LOOPING_ROW * 200), write)
    assert (message["content"], record["outcome"]) == (f"{ROWS}{LOOPING_ROW}| z | 9 |", "repaired")
