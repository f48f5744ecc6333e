"""What the proxy leaves as it is, and what it does when either side fails."""

import contextlib
import http.client
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests
from streaming_server import (
    DIE,
    HEALTHY,
    LOOP,
    PATIENCE,
    STALL,
    called,
    prefill_of,
    proxying,
    said,
)

both_ways = pytest.mark.parametrize("stream", [False, True])
# It repeats enough to be suspected, and then moves on.
ECHOING = HEALTHY[:200] * 2 + HEALTHY[200:]


def count(pair, outcome):
    return pair.metrics()[f'ihtox_requests_total{{outcome="{outcome}"}}']


@pytest.mark.parametrize("kind", ["vllm", "llamacpp", "other"])
def test_a_healthy_reply_is_the_servers_own(start, kind):
    script = said(ECHOING, "reasoning_content") + said(ECHOING) + called("{}") + called("[]", 1)
    pair = start(lambda _: script, kind)
    for options in ({}, {"stream_options": {"include_usage": True}}, {"max_tokens": 50}):
        direct, guarded = (pair.post(d, stream=True, **options) for d in (True, False))
        assert guarded.content == direct.content
    assert (guarded.headers["x-request-id"], guarded.headers["x-ihtox-guard"]) == ("r1", "on")
    answer = pair.ask(False)
    assert (answer.text, answer.reasoning, answer.why) == (ECHOING, ECHOING, "tool_calls")
    assert answer.calls == [("call0", "search", "{}"), ("call1", "search", "[]")]
    pair.server.write = lambda _: said(HEALTHY)
    whole = pair.post().json()
    assert bool(whole.pop("timings", None)) == (kind == "llamacpp")
    assert whole == pair.post(direct=True).json()
    assert count(pair, "healthy") == 5


@pytest.mark.parametrize(
    ("script", "due"),
    [
        (said(HEALTHY), len(said(HEALTHY))),
        (called('{"q": "cats"}'), 5),
        # The prompt holds this, so no repair would drop its copies.
        (said(LOOP), len(said(LOOP))),
    ],
)
def test_a_stream_is_held_only_while_a_repair_might_drop_the_text(start, script, due):
    arrived, was_early = threading.Event(), []
    pair = start(lambda _: [*script, lambda: was_early.append(arrived.wait(PATIENCE))])
    chunks = pair.create(stream=True, messages=[{"role": "user", "content": LOOP}])
    for number, _ in enumerate(chunks):
        if number == due:
            arrived.set()
    assert was_early == [True] and number == len(script) + 1


def test_streams_at_once_are_neither_lost_nor_mixed(start):
    together = threading.Barrier(16, timeout=PATIENCE)

    def write(body):
        name = body["messages"][0]["content"]
        if prefill_of(body):
            return said(f" Bye {name}.")
        return [*said(f"Hi {name}. "), together.wait, *said(LOOP * (int(name) % 2))]

    pair = start(write)
    with ThreadPoolExecutor(16) as pool:
        chats = ([{"role": "user", "content": str(n)}] for n in range(16))
        answers = list(pool.map(lambda chat: pair.ask(True, messages=chat), chats))
    for n, answer in enumerate(answers):
        assert answer.text.startswith(f"Hi {n}. ")
        assert answer.text.endswith(f"that. Bye {n}." if n % 2 else f"Hi {n}. ")


def test_other_routes_and_errors_pass_unchanged(start):
    pair = start(lambda _: (429, {"error": {"message": "slow down"}}))
    assert [model.id for model in pair.client.models.list()] == ["tiny"]
    assert requests.get(f"{pair.url}/props?a=%2F&b").json() == {"no": "/props?a=%2F&b"}
    for path in ("embeddings", "chat/completions"):
        got = requests.post(f"{pair.url}/v1/{path}", data="no JSON")
        assert (got.status_code, got.json()) == (418, {"got": "no JSON"})
    for stream in (False, True):
        direct, guarded = (pair.post(d, stream=stream) for d in (True, False))
        assert (guarded.status_code, guarded.content) == (429, direct.content)
    moved = requests.get(f"{pair.url}/moved", allow_redirects=False)
    assert (moved.status_code, moved.headers["location"]) == (307, "/elsewhere")


def test_what_cannot_be_guarded_passes_and_says_so(start):
    pair = start(lambda _: said(LOOP))
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So"}]
    for fields, why in [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"messages": begun}, "prefill"),
        ({"stream_options": "odd"}, "stream_options"),
        ({"ihtox": False}, "opted out"),
        ({"headers": {"X-Ihtox-Guard": "off"}}, "opted out"),
    ]:
        got = pair.post(**fields)
        assert got.json()["choices"][0]["message"]["content"] == LOOP
        assert got.headers["x-ihtox-guard"] == f"off ({why})"
        assert pair.server.bodies[-1].keys().isdisjoint({"ihtox", "stream"})
    pair.server.refuses = {"stream_options"}
    assert pair.post().json() == pair.post(direct=True).json()
    assert pair.metrics()['ihtox_unguarded_total{reason="refused"}'] == 1


@both_ways
def test_observing_counts_and_changes_nothing(start, stream):
    pair = start(lambda _: said(LOOP), observe=True, settings=["presence_penalty=1"])
    assert pair.post(stream=stream).content == pair.post(True, stream=stream).content
    assert pair.server.bodies[0] == pair.server.bodies[1]
    pair.server.write = lambda _: said(HEALTHY)
    pair.post(stream=stream)
    assert (count(pair, "stuck"), count(pair, "healthy")) == (1, 1)


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [(DIE, 502, "broke off"), (STALL, 504, "too long"), (b'{"error":{"code":503}}', 503, "")],
)
def test_a_server_that_fails_midway_is_an_error(start, fault, status, words, observe):
    pair = start(
        lambda _: [*said(HEALTHY[:200] * 2), fault],
        observe=observe,
        timeout=0.5 if fault == STALL else PATIENCE,
    )
    pieces = []
    with pytest.raises(openai.APIError, match=words or None):
        for chunk in pair.create(stream=True):
            pieces.append(chunk.choices[0].delta.content or "")
    assert "".join(pieces) == HEALTHY[:200] * 2  # with what was held
    # Any failure but a stall may come from streaming, so the client gets that of its own request.
    assert observe or pair.post().status_code == (status if fault == STALL else 500)


def test_a_server_that_is_down_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with proxying(f"http://127.0.0.1:{unused.getsockname()[1]}/v1") as url:
            health = requests.get(f"{url}/ihtox/health")
            assert (health.status_code, health.json()["upstream"]) == (503, "down")
            asked = requests.post(f"{url}/v1/completions", json={"prompt": "a", "stream": True})
            assert (asked.status_code, requests.get(f"{url}/v1/models").status_code) == (502, 502)


@pytest.mark.parametrize("body", ['{"prompt": "a"}', '{"prompt": "a", "stream": true, "n": 2}'])
def test_a_client_that_leaves_cancels_the_request(start, body):
    begun = threading.Event()
    pair = start(lambda _: [*said("Well"), begun.set, STALL])
    with contextlib.closing(http.client.HTTPConnection(pair.url[7:])) as client:
        client.request("POST", "/v1/completions", body)
        assert begun.wait(PATIENCE)
    assert pair.server.cancelled.wait(PATIENCE)
    assert (count(pair, "abandoned"), pair.metrics()["ihtox_requests_running"]) == (1, 0)


def test_a_large_body_is_refused_before_it_is_sent(start):
    pair = start(max_body=1000)
    with contextlib.closing(http.client.HTTPConnection(pair.url[7:], timeout=PATIENCE)) as client:
        client.request("POST", "/v1/completions", headers={"Content-Length": "1001"})
        assert client.getresponse().status == 413
        client.request(
            "POST", "/v1/files", b"3e9\r\n" + b"x" * 1001, {"Transfer-Encoding": "chunked"}
        )
        assert client.getresponse().status == 413
        client.request("GET", "/v1/../props")
        assert client.getresponse().status == 400
    assert not pair.server.seen and count(pair, "refused") == 3


def test_a_key_reaches_the_server_and_no_log_and_no_other_clients_request(start, caplog):
    caplog.set_level(logging.INFO)
    pair = start()
    pair.ask(False)
    assert {headers["authorization"] for _, headers in pair.server.seen} == {
        "Bearer sk-private-key"
    }
    assert requests.get(f"{pair.url}/ihtox/health").json() == {"mode": "guarding", "upstream": "up"}
    assert {"authorization", "cookie"}.isdisjoint(map(str.lower, pair.server.seen[-1][1]))
    assert pair.metrics()['ihtox_repairs_total{repair="went back"}'] == 1
    assert "went back" in caplog.text
    assert not any(word in caplog.text + str(pair.metrics()) for word in ("private", "sorry"))


def test_a_request_and_its_answer_pass_with_their_own_headers_and_encoding(start):
    pair = start()
    # Java's client offers HTTP/2 in this way, and some tokens are this long.
    headers = {"Connection": "Upgrade", "Upgrade": "h2c", "Authorization": "x" * 20_000}
    assert pair.post(headers=headers).json()["ihtox"]["outcome"] == "repaired"
    got = requests.post(f"{pair.url}/v1/files%0A", "as it is", headers={"Content-Encoding": "gzip"})
    assert (got.json(), pair.server.seen[-1][0]) == ({"got": "as it is"}, "/v1/files%0A")
    assert got.headers["server"].startswith("BaseHTTP")


def test_a_malformed_request_is_not_quoted_in_the_log(start, caplog):
    caplog.set_level(logging.DEBUG)
    with socket.create_connection(("127.0.0.1", start().url.rpartition(":")[2])) as client:
        client.sendall(b"GET /v1/models HTTP/1.1\r\nAuthorization: sk-private\x00\r\n\r\n")
        assert b" 400 " in client.recv(100)
    assert "private" not in caplog.text
