"""One table of streams, which the scanner, replaying, the server engine and the proxy all pass.

Each case has a stream, NAME.sse, and in NAME.json its request and the response that the same
request gets without streaming.

Those in recorded/ came from llama.cpp f5e6915 running ibm-granite/granite-4.0-350m. That model does
not reason, so for the three with reasoning the server had Qwen3's chat template and a grammar that
forces one reply. Those named after Ollama (0.24, the same model) and vLLM (0.35, SmolLM2-135M) came
from these servers. Those in written/ are model-written, after the APIs' references and bug reports.
"""

import json
import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
import requests
from streaming_server import proxying

from ihtox_eval import Variant
from ihtox_eval.engines.guarded_requests import supervised_reply
from ihtox_eval.guard.calls import Call
from ihtox_eval.guard.rewriting import Rewriting
from ihtox_eval.io.server import Server
from ihtox_eval.logs.lm_eval_samples import read_rows, reply_of
from ihtox_eval.logs.prompt_files import read_prompts
from ihtox_eval.logs.records import read_log
from ihtox_eval.wire.apis import GUARDED as GUARDED_APIS
from ihtox_eval.wire.apis import read_replies
from ihtox_eval.wire.servers import Dialect
from ihtox_eval.wire.writing import EVENT_STREAM, End


class Expected(NamedTuple):
    text: str
    reasoning: str
    calls: list
    ending: str
    prompt_tokens: int
    tokens: int


OSLO, LIMA = (("weather", {"city": city}) for city in ("Oslo", "Lima"))
F, G = ("f", {"a": 1}), ("g", {"b": 2})
FOUR = Expected("Four.", "Two and two.\n", [], "stop", 26, 18)
TABLE = {
    "recorded/chat_text": Expected("The capital of Peru is Lima.", "", [], "stop", 36, 8),
    "recorded/chat_cut_off": Expected("The sea is a vast", "", [], "length", 34, 5),
    "recorded/chat_calls": Expected("", "", [OSLO, LIMA], "stop", 189, 40),
    "recorded/chat_reasoning": FOUR,
    "recorded/completions": Expected(" Lima, which is the", "", [], "length", 5, 5),
    "recorded/native": Expected(" Lima, which is the", "", [], "length", 5, 5),
    "recorded/messages_cut_off": Expected("The sea is a vast", "", [], "length", 34, 5),
    "recorded/messages_call": Expected("", "", [OSLO], "stop", 186, 20),
    "recorded/messages_reasoning": FOUR,
    "recorded/responses_text": Expected("The capital of Peru is Lima.", "", [], "stop", 36, 8),
    # It was cut off, but llama.cpp calls every response completed.
    "recorded/responses_cut_off": Expected("The sea is a vast", "", [], "stop", 34, 5),
    "recorded/responses_call": Expected("", "", [OSLO], "stop", 186, 20),
    "recorded/responses_reasoning": FOUR,
    "recorded/ollama_chat_calls": Expected("", "", [OSLO, LIMA], "stop", 138, 40),
    "recorded/ollama_messages_calls": Expected("", "", [OSLO, LIMA], "stop", 138, 40),
    "recorded/vllm_messages": Expected("The capital of Peru", "", [], "length", 36, 4),
    "recorded/vllm_responses": Expected("The capital of Peru", "", [], "length", 36, 4),
    "written/content_in_blocks": Expected("Hello", "Hmm", [], "stop", 3, 7),
    "written/calls_at_one_index": Expected("", "", [F, G], "stop", 3, 7),
    "written/calls_without_index": Expected("", "", [F, G], "stop", 3, 7),
    "written/list_in_each_chunk": Expected("Hello", "", [], "stop", 3, 7),
    "written/own_reasoning_field": Expected("Hello", "Hmm", [], "stop", 3, 7),
    "written/refusal": Expected("I cannot.", "", [], "stop", 3, 7),
    "written/gemini": Expected("Hello", "Hmm", [F], "stop", 3, 7),
    "written/ollama_chat": Expected("Hello", "Hmm", [F], "stop", 3, 7),
    "written/ollama_generate": Expected("Hello", "", [], "length", 3, 7),
}
HERE = Path(__file__).parent
CASES = {name: json.loads((HERE / f"{name}.json").read_text()) for name in TABLE}
STREAMS = {name: (HERE / f"{name}.sse").read_bytes() for name in TABLE}
CHATS = [name for name in TABLE if CASES[name]["path"] == "/v1/chat/completions"]
SENT = [*CHATS, "recorded/completions"]
GUARDED = [name for name in TABLE if not any(map(name.endswith, ("native", "gemini", "generate")))]
every_case = pytest.mark.parametrize("name", TABLE)


def summary(reply):
    calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    return reply.text, reply.reasoning, calls, reply.ending, reply.prompt_tokens, reply.tokens


def scanned(path):
    records = sorted(read_log(path)[1], key=lambda record: record.line)
    assert not any(record.problem for record in records)
    return [summary(reply) for record in records for reply in record.replies]


def question_of(request):
    if "contents" in request:
        return request["contents"][0]["parts"][0]["text"]
    return request.get("prompt") or request.get("input") or request["messages"][0]["content"]


def key_of(path, request):
    return path, question_of(request), request.get("max_output_tokens")


class Replaying(BaseHTTPRequestHandler):
    """Answers with the case of the same path and question, a few bytes at a time."""

    def do_GET(self):
        self.answer("application/json", b'{"data": [{"id": "m"}]}')

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known = {key_of(case["path"], case["request"]): n for n, case in CASES.items()}
        name = known.get(key_of(self.path, body), CHATS[0])
        if body.get("stream"):
            kind = "application/x-ndjson" if self.path.startswith("/api/") else "text/event-stream"
            self.answer(kind, STREAMS[name])
        else:
            self.answer("application/json", json.dumps(CASES[name]["response"]).encode())

    def answer(self, kind, content):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        try:
            for start in range(0, len(content), 97):
                self.wfile.write(content[start : start + 97])
        except ConnectionError:
            pass  # the reader has seen enough

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Replaying) as running:
        threading.Thread(target=running.serve_forever, args=(0.005,)).start()
        yield f"http://127.0.0.1:{running.server_port}/v1"
        running.shutdown()


@pytest.fixture(scope="module")
def proxy(server):
    with proxying(server) as url:
        yield url


def test_every_file_is_in_the_table():
    assert {f"{path.parent.name}/{path.stem}" for path in HERE.glob("*/*.sse")} == set(TABLE)


@every_case
def test_the_scanner_reads_the_stream_and_the_response_alike(name):
    assert scanned(HERE / f"{name}.sse") == [TABLE[name]]
    assert scanned(HERE / f"{name}.json") == [TABLE[name]]


def test_the_scanner_keeps_the_streams_of_one_log_apart(tmp_path):
    names = [name for name in TABLE if "ollama" not in name] * 2
    (tmp_path / "all.sse").write_bytes(b"".join(map(STREAMS.get, names)))
    assert scanned(tmp_path / "all.sse") == [TABLE[name] for name in names]


@every_case
def test_a_stream_that_breaks_off_is_a_failure(name, tmp_path):
    lines = [line for line in STREAMS[name].splitlines(keepends=True) if b"{" in line]
    (tmp_path / "cut.sse").write_bytes(b"".join(lines[:2]))
    (record,) = read_log(tmp_path / "cut.sse")[1]
    assert [reply.error for reply in record.replies] == ["the stream breaks off"]


@every_case
def test_the_request_is_replayed(name):
    ((_, prompt, _),) = read_prompts(HERE / f"{name}.json")
    assert prompt.chat == [{"role": "user", "content": question_of(CASES[name]["request"])}]
    assert list(prompt.functions) == ["weather"] * ("tools" in CASES[name]["request"])


def sent_back(response):
    """The reply as a client of that API puts it into its next request."""
    if "choices" in response:
        return [response["choices"][0]["message"]]
    if "candidates" in response:
        return [response["candidates"][0]["content"]]
    return response.get("output") or [response.get("message", response)]


@pytest.mark.parametrize("name", [name for name in TABLE if "prompt" not in CASES[name]["request"]])
def test_the_reply_is_replayed_as_a_part_of_the_next_request(name, tmp_path):
    user = {"role": "user", "content": "Go on."}
    messages = [user, *sent_back(CASES[name]["response"]), user]
    (tmp_path / "log.json").write_text(json.dumps({"messages": messages}))
    _, turn, _ = read_prompts(tmp_path / "log.json")[0][1].messages
    functions = [call["function"] for call in turn.get("tool_calls", ())]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    assert (turn["content"] or "", turn.get("reasoning_content", ""), calls) == TABLE[name][:3]


@pytest.mark.parametrize("variant", ["baseline", "guard"])
def test_a_suite_on_a_server_stores_the_reply(server, ihtox, tmp_path, variant):
    questions = [question_of(CASES[name]["request"]) for name in CHATS]
    (tmp_path / "prompts.txt").write_text("\n".join(questions))
    options = ["--prompts", tmp_path / "prompts.txt", "--variants", variant]
    options += ["--base-url", server, "--model-args", "probe=false"]
    status, _, errors = ihtox("suite", "m", "-o", tmp_path / "out", *options)
    assert status == 0, errors
    (samples,) = (tmp_path / "out").glob(f"**/{variant}/**/samples_*.jsonl")
    stored = [summary(reply_of(row)) for _, row in read_rows(samples)]
    assert [Expected(*row)._replace(prompt_tokens=0) for row in stored] == [
        TABLE[name]._replace(prompt_tokens=0) for name in CHATS
    ]


@pytest.mark.parametrize("name", SENT)
def test_the_server_engines_guard_joins_the_stream(server, name):
    request = CASES[name]["request"]
    reply = supervised_reply(Server(server, {}), request, Variant(guard=True), Dialect())
    # None tells the engine to ask again without streaming.
    assert (reply and summary(reply)) == (None if "blocks" in name else TABLE[name])


@every_case
def test_the_proxy_gives_the_servers_stream_and_its_reply(proxy, name):
    path, request, response = CASES[name].values()
    streamed = request | {"stream": True, "stream_options": {"include_usage": True}}
    assert requests.post(proxy + path, json=streamed).content == STREAMS[name]
    # Under a name of its own, since the proxy remembers a model whose stream it cannot join.
    whole = requests.post(proxy + path, json=request | {"model": name, "stream": False})
    is_joined = name in GUARDED and "blocks" not in name
    assert (whole.headers["x-ihtox-guard"] == "on") == is_joined
    if is_joined:
        assert list(map(summary, read_replies(whole.json()))) == [TABLE[name]]
    # Two recorded requests differ in their ids and timings.
    assert whole.json() == response or (is_joined and name.startswith("recorded"))


@pytest.mark.parametrize("name", [name for name in GUARDED if name.startswith("recorded")])
def test_a_stream_can_be_taken_over_after_any_chunk(name, tmp_path):
    api = GUARDED_APIS[CASES[name]["path"]]
    events = re.findall(
        rb".+?\n\n" if api.stream_type == EVENT_STREAM else rb".+?\n", STREAMS[name], re.S
    )
    call = Call({}, lambda _: False, api)
    call.read(STREAMS[name])
    written = call.reply()
    reply = replace(written, text=written.text and written.text + " And more.")
    unended = sum(len(run.pieces) for run in call.runs if not run.has_ended)
    for sent in range(unended + 1):
        rewriting = Rewriting(call, sent)
        rewriting.finish(reply, call.stream.raw_calls, End(True, 5, 7, {}, True), call.stream)
        (tmp_path / "log.sse").write_bytes(
            b"".join([*events[:sent], *map(api.encode, rewriting.chunks)])
        )
        ((text, reasoning, calls, ending, _, tokens),) = scanned(tmp_path / "log.sse")
        # Once a block of text has been closed, more text is another block.
        assert text.replace("\n", "") == reply.text
        assert (reasoning, calls, ending, tokens) == (*TABLE[name][1:3], "length", 7)


def test_a_chunk_whose_text_is_a_number_is_one_broken_record(tmp_path):
    stream = STREAMS["recorded/messages_cut_off"].replace(b'"text":" sea"', b'"text":7')
    (tmp_path / "log.sse").write_bytes(stream)
    broken, whole = read_log(tmp_path / "log.sse")[1]
    assert broken.problem and whole.replies[0].text == "The is a vast"
