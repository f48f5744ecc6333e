"""Healthy replies in any server's shape: the client gets what it would get without the proxy."""

import gzip
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from streaming_server import proxying
from watched_texts import prose

from ihtox_eval.guard.supervisor import Supervisor

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}
HEAD = {"id": "r1", "created": 1, "model": "tiny"}
EVENTS = "text/event-stream"


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send(404, {}, [b"{}"])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        whole = 200, {"Content-Type": "application/json"}, [json.dumps(self.server.whole).encode()]
        self.send(*self.server.streamed if body.get("stream") else whole)

    def send(self, status, headers, writes):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        try:
            for data in writes:
                self.wfile.write(data)
        except OSError:
            pass  # the proxy has hung up

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def compare():
    """Gives the guard's header, and how many requests a reply that is not streamed took."""
    server, models = ThreadingHTTPServer(("127.0.0.1", 0), Handler), iter(range(10**6))
    threading.Thread(target=server.serve_forever, args=(0.005,)).start()
    direct = f"http://127.0.0.1:{server.server_port}"

    def views(whole, writes, status=200, headers=None, model=None):
        server.whole, server.streamed = whole, (status, headers or {"Content-Type": EVENTS}, writes)
        server.bodies = []
        asked = CHAT | {"model": model or str(next(models))}
        without, through = (
            requests.post(f"{root}/v1/chat/completions", json=asked | {"stream": True})
            for root in (direct, proxy)
        )
        assert (through.status_code, through.content) == (without.status_code, without.content)
        server.bodies = []
        through = requests.post(f"{proxy}/v1/chat/completions", json=asked)
        assert (through.status_code, through.json()) == (200, whole)
        assert len(server.bodies) == 1 or server.bodies[-1] == asked
        return through.headers["x-ihtox-guard"], len(server.bodies)

    with server, proxying(f"{direct}/v1") as proxy:
        views.proxy = proxy
        yield views
        server.shutdown()


def whole(message, why="stop", **fields):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": why}
    return HEAD | {"object": "chat.completion", "choices": [choice], **fields}


def events(deltas, why="stop", end="\n\n", done=True, **fields):
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": why})
    head = HEAD | {"object": "chat.completion.chunk"} | fields
    lines = [json.dumps(head | {"choices": [c]}, ensure_ascii=False) for c in choices]
    return [f"data: {line}{end}".encode() for line in lines + ["[DONE]"] * done]


def call(name, arguments):
    return {
        "id": f"id-{name}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


HELLO = whole({"content": "Hello"})
PIECES = [{"content": "Hel"}, {"content": "lo"}]


def test_content_in_blocks_is_asked_for_again_and_only_once(compare):
    blocks = [{"type": "thinking", "thinking": [{"type": "text", "text": t}]} for t in ("Hm", "m")]
    joined = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}]
    reply = whole({"content": [*joined, {"type": "text", "text": "Hello"}]})
    stream = events([{"content": [block]} for block in blocks] + PIECES)
    assert compare(reply, stream, model="blocks") == ("off (unknown shape)", 2)
    assert compare(reply, stream, model="blocks") == ("off (unknown shape)", 1)


def test_parallel_calls_that_share_an_index_stay_apart(compare):
    calls = [call("f", '{"a":1}'), call("g", '{"b":2}')]
    stream = events([{"tool_calls": [{"index": 0, **one}]} for one in calls], "tool_calls")
    assert compare(whole({"content": None, "tool_calls": calls}, "tool_calls"), stream) == ("on", 1)


def test_a_list_in_every_chunk_is_given_once(compare):
    cited = {"citations": ["a.example", "b.example"]}
    assert compare(HELLO | cited, events(PIECES, **cited)) == ("on", 1)


def test_a_text_field_of_the_servers_own_is_joined_and_a_label_is_not(compare):
    deltas = [{"plan": piece, "name": "Ada"} for piece in ("First ", "this.")] + PIECES
    reply = whole({"content": "Hello", "plan": "First this.", "name": "Ada"})
    assert compare(reply, events(deltas)) == ("on", 1)


@pytest.mark.parametrize("with_signature", ["", "HmHm, yes."])
def test_a_gateways_signed_thinking_is_joined_into_the_blocks_that_were_signed(
    compare, with_signature
):
    def block(text, signature=""):
        return {"type": "thinking", "thinking": text, "signature": signature}

    hidden = {"type": "redacted_thinking", "data": "abc"}
    pieces = [*map(block, ["Hm", "Hm", ", yes."]), block(with_signature, "one"), hidden]
    pieces += [block("So."), block("", "two")]
    blocks = [block("HmHm, yes.", "one"), hidden, block("So.", "two")]
    deltas = [{"thinking_blocks": [piece]} for piece in pieces] + PIECES
    reply = whole({"content": "Hello", "thinking_blocks": blocks})
    assert compare(reply, events(deltas)) == ("on", 1)


def test_encrypted_blocks_that_share_an_index_stay_apart(compare):
    blocks = [{"type": "reasoning.encrypted", "data": data, "index": 0} for data in ("ab", "cd")]
    deltas = [{"reasoning_details": [block]} for block in blocks] + PIECES
    reply = whole({"content": "Hello", "reasoning_details": blocks})
    assert compare(reply, events(deltas)) == ("on", 1)


@pytest.mark.parametrize("status", [400, 404, 500, 501])
def test_a_server_that_cannot_stream_gets_the_request_as_it_came(compare, status):
    assert compare(HELLO, [b'{"error": "no streaming"}'], status) == ("off (refused)", 2)


@pytest.mark.parametrize(
    ("headers", "writes", "result"),
    [
        ({"Content-Type": "text/plain"}, events(PIECES), ("on", 1)),
        (
            {"Content-Type": "application/json"},
            [json.dumps(HELLO).encode()],
            ("off (no stream)", 1),
        ),
        (
            {"Content-Type": "application/x-ndjson"},
            [b'{"a": 1}\n{"a": 2}\n'],
            ("off (no stream)", 2),
        ),
        (
            {"Content-Encoding": "gzip"},
            [gzip.compress(b"".join(events(PIECES)))],
            ("off (no stream)", 2),
        ),
        (None, events(PIECES, end="\n"), ("off (unknown shape)", 2)),
        (None, events(PIECES, why=None), ("off (unknown shape)", 2)),
        (None, events(PIECES, why=None, done=False), ("off (refused)", 2)),
        (None, [*events(PIECES)[:1], b'data: {"error": "bad diff"}\n\n'], ("off (refused)", 2)),
        (None, [b'data: {"choices": 7}\n\n', *events(PIECES)], ("off (unknown shape)", 2)),
    ],
    ids=range(9),
)
def test_odd_streams_pass_and_never_fail_a_whole_reply(compare, headers, writes, result):
    assert compare(HELLO, writes, headers=headers) == result


@pytest.mark.parametrize("method", ["feed", "release", "after"])
def test_a_fault_in_the_guard_fails_no_request(compare, monkeypatch, caplog, method):
    monkeypatch.setattr(Supervisor, method, lambda *_: {}["a private word"])
    compare(HELLO, events(PIECES))
    assert "KeyError" in caplog.text and "private" not in caplog.text


def test_a_route_that_is_not_guarded_says_so(compare):
    compare(HELLO, events(PIECES))
    for path, why in [("embeddings", "route"), ("rerank", "route"), ("chat/completions", "body")]:
        got = requests.post(f"{compare.proxy}/v1/{path}", json={"input": "Hi"})
        assert (got.json(), got.headers["x-ihtox-guard"]) == (HELLO, f"off ({why})")
    metrics = requests.get(f"{compare.proxy}/ihtox/metrics").text
    assert 'ihtox_unguarded_total{reason="route"} 2.0' in metrics


def cut(rng, text):
    ends = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(40)))
    return [text[a:b] for a, b in zip([0, *ends], [*ends, len(text)], strict=True) if b > a]


@pytest.mark.parametrize("seed", range(120))
def test_any_healthy_stream_gives_the_same_view_with_and_without_the_proxy(compare, seed):
    rng = random.Random(seed)
    # Said twice, so that the proxy holds some of it back for a while.
    texts = (prose(2, seed + n) * 2 + "é我\u2028😀 data: [DONE]\n\n" for n in range(9))
    names = [
        *rng.sample(["reasoning_content", "reasoning", "thinking"], rng.randrange(2)),
        "content",
    ]
    message = dict(zip(names, texts, strict=False))
    deltas = [{name: piece} for name, text in message.items() for piece in cut(rng, text)]
    calls = [call(f"f{n}", json.dumps({"q": next(texts)})) for n in range(rng.randrange(3))]
    indexing = rng.choice([lambda n: {"index": n}, lambda n: {"index": 0}, lambda n: {}])
    for n, one in enumerate(calls):
        first, *rest = cut(rng, one["function"]["arguments"])
        again = rng.choice([{}, {"id": one["id"]}, {"id": None, "type": "function"}])
        pieces = [call(f"f{n}", first), *({"function": {"arguments": a}} | again for a in rest)]
        deltas += [{"tool_calls": [indexing(n) | piece]} for piece in pieces]
    always = rng.choice([{}, {"role": "assistant"}, {"content": None}, {"tool_calls": []}])
    fields = rng.choice([{}, {"citations": ["a", "b"]}, {"x_info": {"region": "eu"}}])
    why, end = rng.choice(["stop", "length"]), rng.choice(["\n\n", "\r\n\r\n", "\r\r"])
    stream = events([always | delta for delta in deltas], why, end, rng.random() < 0.8, **fields)
    for _ in range(rng.randrange(3)):
        stream.insert(rng.randrange(len(stream)), f": keep-alive{end}".encode())
    reply = whole(message | ({"tool_calls": calls} if calls else {}), why, **fields)
    kind = rng.choice([EVENTS, f"{EVENTS}; charset=utf-8", "text/plain"])
    assert compare(reply, cut(rng, b"".join(stream)), 200, {"Content-Type": kind}) == ("on", 1)
