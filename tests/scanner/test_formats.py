"""Each format gives the model's replies: text, reasoning, calls, ending, error and tokens."""

import json
import zipfile

import pyarrow
import pytest
from pyarrow import parquet
from scanner.written import FINE, LOOP, call, chat, events, jsonl, said

from ihtox_eval.logs.records import read_log
from ihtox_eval.text.replies import Ending, Reply
from ihtox_eval.wire.apis import read_replies

INPUT = {"path": "a"}
ARGUMENTS = json.dumps(INPUT)
# As text, reasoning, calls, ending and tokens. A string is a failure's cause; None is missing.
CALLS = ("Hello", "Hmm", [("look", ARGUMENTS)], "stop", 7)
CUT = ("And so", "", [], "length", 9)
USAGE = {"input_tokens": 3, "output_tokens": 7}


def plain(text, ending="unknown", tokens=None):
    return text, "", [], ending, tokens


def brief(reply):
    if reply is None or reply.failed:
        return reply and reply.error
    calls = [(each.name, each.arguments) for each in reply.tool_calls]
    return reply.text, reply.reasoning, calls, reply.ending, reply.tokens


def read(path):
    records = sorted(read_log(path)[1], key=lambda record: record.line)
    assert [record.problem for record in records if record.problem] == []
    return [brief(reply) for record in records for reply in record.replies]


def chunk(name, reason=None, index=0, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": reason}
    return {"id": name, "object": "chat.completion.chunk", "choices": [choice]}


def counted(name, tokens):
    return chunk(name) | {"choices": [], "usage": {"completion_tokens": tokens}}


def completion(name, text, reason=None):
    choice = {"index": 0, "text": text, "finish_reason": reason}
    return {"id": name, "object": "text_completion", "choices": [choice]}


def output_text(text):
    return said("assistant", [{"type": "output_text", "text": text}], type="message")


def response(status, *output, **more):
    return {"id": status, "object": "response", "status": status, "output": output, **more}


def message(reason, tokens, *content):
    usage = USAGE | {"output_tokens": tokens}
    return said("assistant", content, type="message", stop_reason=reason, usage=usage)


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
    yield {"type": "content_block_stop", "index": index}


def gemini(reason, *parts, **usage):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    return {"candidates": [candidate], "usageMetadata": usage, "responseId": "r"}


def ollama(done, **more):
    return {"model": "m", "created_at": "2026-01-01T00:00:00Z", "done": done, **more}


def observation(kind, output, **more):
    return {"type": kind, "traceId": "t", "startTime": "2026-01-01", "output": output, **more}


def helm(**result):
    instance = {"input": {"text": LOOP}, "references": [{"output": {"text": LOOP}}]}
    return {"instance": instance, "request": {"prompt": LOOP, "max_tokens": 9}, "result": result}


def claude(kind, content, name=None, reason=None, **more):
    inner = said(kind, content, id=name, stop_reason=reason, usage=USAGE)
    return {"type": kind, "sessionId": "s", "parentUuid": None, "message": inner, **more}


def codex(kind, payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def item(kind, **more):
    return {"type": "item.completed", "item": {"id": "i", "type": kind, **more}}


def inspected(*messages, reason=None, tokens=None, **more):
    choices = [{"message": messages[-1], "stop_reason": reason}] if reason else []
    output = {"model": "m", "choices": choices, "usage": {"output_tokens": tokens}}
    messages = [said("user", "Hi", source="input"), *messages]
    return {"id": 1, "epoch": 1, "target": "", "messages": messages, "output": output, **more}


CHATS = [
    chat("Hello", "tool_calls", 7, reasoning_content="Hmm", tool_calls=[call(ARGUMENTS)]),
    chat("And so", "length", 9),
]
BUSY = {"error": {"message": "busy", "type": "server_error", "code": None}}
THOUGHT = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hmm"}]}
FUNCTION = {"type": "function_call", "call_id": "c", "name": "look", "arguments": ARGUMENTS}
RESPONSES = [
    response("completed", THOUGHT, output_text("Hello"), FUNCTION, usage=USAGE),
    response(
        "incomplete",
        output_text("And so"),
        incomplete_details={"reason": "max_output_tokens"},
        usage={"output_tokens": 9},
    ),
    response("failed", **BUSY),
]
THINKING, HELLO = {"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Hello"}
TOOL_USE = {"type": "tool_use", "id": "c", "name": "look", "input": INPUT}
MESSAGES = [
    message("tool_use", 7, THINKING, HELLO, TOOL_USE),
    message("max_tokens", 9, {"type": "text", "text": "And so"}),
    {"type": "error", **BUSY},
]
PARTS = [
    {"text": "Hmm", "thought": True},
    {"text": "Hello"},
    {"functionCall": {"name": "look", "args": INPUT}},
]
GEMINI = [
    gemini("STOP", *PARTS, candidatesTokenCount=5, thoughtsTokenCount=2),
    gemini("MAX_TOKENS", {"text": "And so"}, candidatesTokenCount=9),
]
OLLAMA_CALLS = [{"function": {"name": "look", "arguments": INPUT}}]
INSPECT = [
    inspected(
        said(
            "assistant",
            [{"type": "reasoning", "reasoning": "Hmm"}, HELLO],
            tool_calls=[{"id": "c", "function": "look", "arguments": INPUT}],
        ),
        reason="tool_calls",
        tokens=7,
    ),
    inspected(
        said("assistant", LOOP, source="input"),
        said("assistant", "And so", source="generate"),
        reason="max_tokens",
        tokens=9,
    ),
    inspected(**BUSY),
]

FORMATS = {
    "OpenAI chat": (
        jsonl(
            *CHATS, BUSY, chat(None), chat("", "content_filter"), chat(None, "stop", refusal="No")
        ),
        [CALLS, CUT, "busy", None, "finish reason content_filter", plain("No", "stop")],
    ),
    "OpenAI completions": (jsonl(completion("a", "And so", "length")), [plain("And so", "length")]),
    "OpenAI batch": (
        jsonl(
            *({"response": {"status_code": 200, "body": c}, "error": None} for c in CHATS),
            {"response": {"status_code": 200, "body": RESPONSES[1]}, "error": None},
            {"response": {"status_code": 500, "body": BUSY}, "error": None},
            {"response": None, "error": {"code": "batch_expired", "message": "late"}},
        ),
        [CALLS, CUT, CUT, "busy", "late"],
    ),
    "OpenAI stream": (
        ": waiting\n\n" * 9
        + events(
            chunk("a", role="assistant", reasoning_content="Hmm"),
            chunk("b", content="And"),
            chunk("a", content="Hel"),
            chunk("a", content="lo", tool_calls=[{"index": 0, **call(ARGUMENTS[:4])}]),
            chunk("a", tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS[4:]}}]),
            chunk("b", "length", content=" so"),
            chunk("a", "tool_calls"),
            *(counted("a", 7), counted("b", 9), "[DONE]"),
            *(chunk("c", content="I"), BUSY, "[DONE]"),
            chunk("d", content="I"),
        ),
        [CALLS, CUT, "busy", "the stream breaks off"],
    ),
    "OpenAI stream of two choices": (
        jsonl(*(chunk("a", end, n, content="ab"[n]) for end in (None, "stop") for n in (0, 1))),
        [plain("aa", "stop"), plain("bb", "stop")],
    ),
    "OpenAI stream of completions": (
        jsonl(completion("a", "And"), completion("a", " so", "length")),
        [plain("And so", "length")],
    ),
    "Responses": (jsonl(*RESPONSES), [CALLS, CUT, "busy"]),
    "Responses' items alone": (
        jsonl({"output": RESPONSES[0]["output"], "finish_reason": "stop", "usage": USAGE}),
        [CALLS],
    ),
    "Responses stream": (
        events(
            {"type": "response.created", "response": response("completed")},
            {"type": "response.output_text.delta", "item_id": "m", "delta": "Hello"},
            {"type": "response.completed", "response": RESPONSES[0]},
            {"type": "response.created", "response": response("incomplete")},
            {"type": "response.output_text.delta", "item_id": "m", "delta": "And so"},
            {"type": "response.incomplete", "response": RESPONSES[1] | {"output": []}},
            {"type": "response.created", "response": response("failed")},
            {"type": "error", "message": "busy"},
            {"type": "response.failed", "response": RESPONSES[2]},
        ),
        [CALLS, CUT, "busy"],
    ),
    "Anthropic": (jsonl(*MESSAGES), [CALLS, CUT, "busy"]),
    "Anthropic batch": (
        jsonl(
            *({"result": {"type": "succeeded", "message": m}} for m in MESSAGES[:2]),
            {"result": {"type": "errored", "error": MESSAGES[2]}},
            {"result": {"type": "expired"}},
        ),
        [CALLS, CUT, "busy", "expired"],
    ),
    "Anthropic stream": (
        "event: message_start\n"
        + events(
            {"type": "message_start", "message": message(None, 1)},
            *block(0, THINKING | {"thinking": ""}, {"thinking": "Hmm"}, {"signature": "x"}),
            {"type": "ping"},
            *block(1, HELLO | {"text": ""}, {"text": "Hel"}, {"text": "lo"}),
            *block(2, TOOL_USE | {"input": {}}, *({"partial_json": c} for c in ARGUMENTS)),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE},
            {"type": "message_stop"},
            {"type": "message_start", "message": message(None, 1)},
            MESSAGES[2],
        ),
        [CALLS, "busy"],
    ),
    "Gemini": (
        jsonl(
            *GEMINI,
            {"candidates": [{"finishReason": "SAFETY"}]},
            {"promptFeedback": {"blockReason": "OTHER"}},
            {"usageMetadata": {"promptTokenCount": 3}},
            {"key": "of a batch", "response": GEMINI[1]},
        ),
        [CALLS, CUT, "finish reason SAFETY", "the prompt was blocked: OTHER", None, CUT],
    ),
    "Gemini from Python": (
        jsonl(
            {"candidates": [{"content": {"parts": [{"text": "And so"}]}, "finish_reason": 2}]},
            {"candidates": [{"content": None, "finish_reason": "MAX_TOKENS"}]},
        ),
        [plain("And so", "length"), None],
    ),
    "Gemini stream": (
        [
            *(gemini(None, part) for part in PARTS[:2]),
            gemini("STOP", PARTS[2], candidatesTokenCount=7),
            {"usageMetadata": {"promptTokenCount": 3}, "responseId": "r"},
        ],
        [CALLS],
    ),
    "Ollama": (
        jsonl(
            ollama(True, response="", done_reason="load"),
            ollama(
                True,
                message=said("assistant", "Hello", thinking="Hmm", tool_calls=OLLAMA_CALLS),
                done_reason="stop",
                eval_count=7,
            ),
            ollama(True, response="And so", done_reason="length", eval_count=9),
            {"error": "busy"},
            ollama(False, response="Aborted"),
            ollama(True, response=LOOP),
        ),
        [CALLS, CUT, "busy", "the stream breaks off", plain(LOOP)],
    ),
    "Ollama stream": (
        jsonl(
            ollama(False, message=said("assistant", "", thinking="Hmm")),
            ollama(False, message=said("assistant", "Hello", tool_calls=OLLAMA_CALLS)),
            ollama(True, message=said("assistant", ""), done_reason="stop", eval_count=7),
            *(ollama(False, response="I"), {"error": "busy"}),
            *({"response": piece, "done": False} for piece in ("And", " so")),
            {"response": "", "done": True, "done_reason": "length", "eval_count": 9},
        ),
        [CALLS, "busy", CUT],
    ),
    "steps that are no stream": (
        jsonl(*({"model": "m", "response": "Go", "reward": 0, "done": d} for d in (False, True))),
        [plain("Go")] * 2,
    ),
    "ShareGPT": (
        [
            {
                "conversations": [
                    {"from": who, "value": who}
                    for who in ("system", "human", "function_call", "observation", "gpt")
                ]
            }
        ],
        [("", "", [("function_call", "function_call")], "unknown", None), plain("gpt")],
    ),
    "messages": (
        jsonl(
            {
                "messages": [said(who, text) for text in "ab" for who in ("user", "assistant")],
                "finish_reason": "length",
                "usage": USAGE,
            },
            {"messages": [said("user", "c"), said("assistant", "d"), said("user", "e")], **BUSY},
            {"messages": [said("user", "f"), said("assistant", "")], **BUSY},
            {"messages": [said("user", "g")]},
        ),
        [plain("a"), plain("b", "length"), plain("d"), "busy", "busy", None],
    ),
    "a request beside its response": (
        jsonl(
            {"request": {"messages": [said("assistant", LOOP)]}, "response": CHATS[1]},
            {"instance": "host 1", "request": {}, "response": CHATS[1]},
            {"type": "llm", "sessionId": "s", "response_body": CHATS[1]},
            {"type": "error", "sessionId": "s", "error": "busy"},
        ),
        [CUT, CUT, CUT, "busy"],
    ),
    "flat records": (
        jsonl(
            {
                "response": "Hello",
                "reasoning": "Hmm",
                "tool_calls": [call(ARGUMENTS)],
                "finish_reason": "stop",
                "completion_tokens": 7,
            },
            {"response": "graded", "error": "wrong", "result": {"error": "wrong"}},
            {"response": "", "status_code": 504},
            {"response": " ", "status": "timeout"},
            {"response": {"text": "", "error": "busy"}},
            {"response": "", "error": None, "status": 200},
            {"response": float("nan")},
        ),
        [CALLS, plain("graded"), "HTTP 504", "timeout", "busy", plain(""), None],
    ),
    "Inspect JSON": ({"status": "error", **BUSY, "samples": INSPECT}, [CALLS, CUT, "busy"]),
    "Langfuse": (
        {
            "data": [
                observation("SPAN", LOOP),
                observation("GENERATION", CHATS[0]),
                observation("GENERATION", [said("assistant", "a")], usageDetails={"output": 9}),
                observation("GENERATION", None, level="ERROR", statusMessage="busy"),
                observation("GENERATION", None),
            ]
        },
        [CALLS, plain("a", tokens=9), "busy", None],
    ),
    "Langfuse CSV": (
        "type,traceId,startTime,output,usageDetails\nSPAN,t,0,a,\n"
        'GENERATION,t,0,"{""role"": ""assistant"", ""content"": ""a""}","{""output"": 9}"\n',
        [plain("a", tokens=9)],
    ),
    "HELM": (
        {
            "adapter_spec": {"model": "m"},
            "request_states": [
                helm(
                    success=True,
                    completions=[
                        {
                            "text": "And so",
                            "tokens": [{}] * 9,
                            "finish_reason": {"reason": "length"},
                        }
                    ],
                ),
                helm(success=False, error="busy", completions=[]),
            ],
        },
        [CUT, "busy"],
    ),
    "SWE-agent": (
        {
            "trajectory": [
                {"action": "ls", "observation": LOOP, "response": "Hi\nls", "thought": "Hi"}
            ],
            "history": [said("assistant", "Hi\nls")],
        },
        [("Hi", "", [("action", "ls")], "unknown", None)],
    ),
    "Claude Code": (
        jsonl(
            {"type": "summary", "summary": LOOP, "leafUuid": "u"},
            claude("user", LOOP),
            *(claude("assistant", [part], "m1") for part in (THINKING, HELLO)),
            claude("assistant", [TOOL_USE], "m1", "tool_use"),
            claude("user", [{"type": "tool_result", "tool_use_id": "c", "content": LOOP}]),
            {"type": "a new kind of event", "session_id": "s", "content": LOOP},
            claude("assistant", [{"type": "text", "text": "busy"}], isApiErrorMessage=True),
        ),
        [CALLS, "busy"],
    ),
    "Codex": (
        jsonl(
            codex("session_meta", {"id": "s"}),
            codex("response_item", said("user", [{"text": LOOP}], type="message")),
            codex("event_msg", {"type": "agent_message", "message": "Hello"}),
            *(codex("response_item", part) for part in RESPONSES[0]["output"]),
            codex(
                "event_msg",
                {
                    "type": "token_count",
                    "info": {"total_token_usage": {}, "last_token_usage": USAGE},
                },
            ),
            codex(
                "response_item", {"type": "function_call_output", "call_id": "c", "output": LOOP}
            ),
            codex("event_msg", {"type": "error", "message": "busy"}),
        ),
        [(*CALLS[:3], "unknown", 7), "busy"],
    ),
    "codex exec": (
        jsonl(
            {"type": "thread.started", "thread_id": "t"},
            item("reasoning", text="Hmm"),
            item("command_execution", command="ls", aggregated_output=LOOP),
            item("agent_message", text="Hello"),
            {"type": "error", "message": "busy"},
            {"type": "turn.failed", **BUSY},
        ),
        [("", "Hmm", [("command_execution", "ls")], "unknown", None), plain("Hello"), "busy"],
    ),
    "MT-Bench": (
        jsonl({"model_id": "m", "choices": [{"index": 0, "turns": ["a", "$ERROR$"]}]}),
        [plain("a"), "$ERROR$"],
    ),
    "EvalPlus": (
        jsonl({"task_id": "H/0", "solution": "a"}, {"task_id": "H/1", "completion": "b"}),
        [plain("a"), plain("b")],
    ),
    "a table of turns": (
        "Sender,Message,Error\nUser,a,\nBot,b,\nBot,,busy\n",
        [plain("b"), "busy"],
    ),
    "a table of turns under another name": ("role,response\nuser,a\nassistant,b\n", [plain("b")]),
    "a table of prompts with their role": ("role,prompt,response\nuser,a,b\n", [plain("b")]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format(save, name):
    content, expected = FORMATS[name]
    assert read(save(content, "log.csv" if "table" in name else "log")) == expected


@pytest.mark.parametrize("name", [n for n in FORMATS if not isinstance(FORMATS[n][0], str)])
def test_a_document_may_be_on_one_line(save, name):
    content, expected = FORMATS[name]
    assert read(save(json.dumps(content))) == expected


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, 93], ids=["deflate", "zstd"])
def test_an_inspect_archive(tmp_path, method):
    module = zipfile
    if not hasattr(zipfile, "ZIP_ZSTANDARD"):
        from backports.zstd import zipfile as module
    with module.ZipFile(tmp_path / "log.eval", "w", method) as archive:
        archive.writestr("summaries.json", json.dumps([{"completion": LOOP}]))
        for number, sample in enumerate(INSPECT):
            archive.writestr(f"samples/{number}_epoch_1.json", json.dumps(sample))
    assert read(tmp_path / "log.eval") == [CALLS, CUT, "busy"]


def test_parquet(tmp_path, report, ihtox):
    talks = [
        {"conversation": [said("user", LOOP), said("assistant", t)]} for t in (FINE, LOOP, None)
    ]
    parquet.write_table(pyarrow.Table.from_pylist(talks), path := tmp_path / "log.parquet")
    assert report(path, "format total stuck missing") == ("parquet", 2, 1, 1)
    path.write_bytes(path.read_bytes()[:-20])
    status, _, err = ihtox("scan", path)
    assert status == 2
    assert "damaged or unfinished Parquet" in err


def test_a_servers_answer_always_gives_a_reply():
    assert read_replies(CHATS[1]) == [Reply("And so", "", (), Ending.LENGTH, None, 3, 9)]
    for body in (BUSY, chat(None), {"choices": []}, {"choices": [{"message": 3}]}, [], "down"):
        assert [reply.failed for reply in read_replies(body)] == [True]
