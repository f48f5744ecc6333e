"""The command as a process: its workers, its signals, and its health under load."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from streaming_server import HEALTHY, PATIENCE, STALL, Handler, said, streaming
from vendor_clients import CLIENTS, ERRORS

from ihtox_eval.proxy.pacing import Pacer
from ihtox_eval.proxy.upstream import GATHERING_STREAMS

MAIN = "from ihtox_eval.cli import main; main()"
CHAT = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}]}


@contextlib.contextmanager
def running(upstream, **variables):
    """`ihtox guard`, with all its options in the environment."""
    given = {"upstream": upstream, "port": 0} | variables
    environment = os.environ | {f"IHTOX_{name.upper()}": str(v) for name, v in given.items()}
    command = [sys.executable, "-c", MAIN, "guard"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stderr.readline().split()[-1]
        finally:
            process.kill()


def ask(url, api, stream, **fields):
    """The text, or the error that the vendor's SDK raises."""
    try:
        return CLIENTS[api](url.removesuffix("/v1"), stream, CHAT | fields).text
    except ERRORS as error:
        return str(error)


def until(condition):
    end = time.monotonic() + 3 * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return value


def samples(url, name):
    text = requests.get(url.replace("/v1", "/ihtox/metrics")).text
    found = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {next(iter(s.labels.values()), ""): s.value for s in found if s.name == name}


def is_listening(url):
    with socket.socket() as client:
        return not client.connect_ex(("127.0.0.1", int(url.split(":")[2].split("/")[0])))


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [
        int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()
    ]


@pytest.mark.parametrize("workers", [1, 2])
def test_at_the_end_of_a_drain_every_client_gets_an_error(workers, tmp_path):
    stalling = [(api, stream) for api in CLIENTS for stream in (False, True)]
    options = {"drain": 0.2, "workers": workers, "transcript": tmp_path / "kept.jsonl"}
    with (
        streaming(lambda _: [*said("Well. "), STALL]) as server,
        running(server.url, **options) as (process, url),
        ThreadPoolExecutor(16) as pool,
    ):
        answers = [pool.submit(ask, url, *how) for how in stalling]
        answers.append(pool.submit(ask, url, "chat", True, n=2))  # which is not guarded
        until(lambda: len(server.bodies) == len(answers))
        process.terminate()
        assert all("shutting down" in answer.result() for answer in answers)
        log = [json.loads(line) for line in process.stderr]
        assert process.wait() == 0
    interrupted = ["interrupted"] * len(answers)
    assert [line["outcome"] for line in log if line["event"] != "draining"] == interrupted
    kept = map(json.loads, options["transcript"].read_text().splitlines())
    assert [line["outcome"] for line in kept] == interrupted


def test_a_client_that_reads_nothing_does_not_hold_up_the_exit(tmp_path):
    path, is_sending = tmp_path / "kept.jsonl", threading.Event()
    script = [{"content": "a" * 2**20}]
    with (
        streaming(lambda _: [*script, is_sending.set, *script * 16, STALL]) as server,
        running(server.url, drain=0.5, transcript=path) as (process, url),
        requests.post(f"{url}/chat/completions", json=CHAT | {"stream": True, "n": 2}, stream=True),
    ):
        assert is_sending.wait(PATIENCE)
        process.terminate()
        assert [json.loads(line)["event"] for line in process.stderr] == ["draining", "request"]
        assert process.wait() == 0
    assert json.loads(path.read_text())["outcome"] == "interrupted"


def test_a_drain_lets_replies_finish_and_takes_no_more_until_a_second_interrupt():
    is_signalled = threading.Event()
    scripts = [[*said("Well. "), STALL], [*said("Well. "), is_signalled.wait, *said("Done.")]]
    with (
        streaming(lambda _: scripts.pop()) as server,
        running(server.url, drain=600) as (process, url),
        requests.Session() as kept_alive,
        ThreadPoolExecutor(2) as pool,
    ):
        short = pool.submit(ask, url, "chat", True)
        until(lambda: len(scripts) == 1)
        endless = pool.submit(ask, url, "chat", True)
        until(lambda: not scripts)
        assert kept_alive.get(health := url.replace("/v1", "/ihtox/health")).ok
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stderr.readline())["running"] == 2
        assert kept_alive.get(health).status_code == 503 and not is_listening(url)
        assert kept_alive.post(f"{url}/chat/completions", json=CHAT).status_code == 503
        process.terminate()  # a supervisor and a shell's wrapper may each send a signal
        is_signalled.set()
        assert short.result() == "Well. Done."
        process.send_signal(signal.SIGINT)
        assert "shutting down" in endless.result() and process.wait(PATIENCE) == 0
    assert len(server.bodies) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
def test_workers_share_a_port_and_their_counts_outlive_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a killed proxy leaves its folder behind
    with streaming() as server, running(server.url, workers=2) as (process, url):
        pids = until(lambda: len(found := workers_of(process)) == 2 and found)
        for count, paused in enumerate(pids, 1):  # so each answers one
            os.kill(paused, signal.SIGSTOP)
            try:
                reply = requests.post(f"{url}/chat/completions", json=CHAT).json()
                assert reply["ihtox"]["outcome"] == "repaired"
                assert samples(url, "ihtox_requests_total")["repaired"] == count
            finally:
                os.kill(paused, signal.SIGCONT)
        assert samples(url, "process_cpu_seconds_total").keys() == {"0", "1"}

        server.write = lambda _: [*said("Well. "), STALL]
        with requests.post(f"{url}/chat/completions", json=CHAT | {"stream": True}, stream=True):
            assert samples(url, "ihtox_requests_running") == {"": 1}
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            until(lambda: len(set(workers_of(process)).difference(pids)) == 2)
        assert samples(url, "ihtox_requests_total")["repaired"] == 2
        assert samples(url, "ihtox_requests_running") == {"": 0}
        process.kill()
        until(lambda: not is_listening(url))


def test_a_busy_loop_still_looks_at_its_sockets_and_serves_all_in_turn(monkeypatch):
    """Each piece of work takes a millisecond on a clock of the test's own."""
    done, passes = [], [0]
    monkeypatch.setattr("ihtox_eval.proxy.pacing.monotonic", lambda: 1 + len(done) / 1000)

    async def work(pacer, name):
        for _ in range(50):
            await pacer.wait()
            done.append(name)

    async def main():
        pacer = Pacer()
        busy = asyncio.gather(*(work(pacer, name) for name in range(20)))
        while not busy.done():
            await asyncio.sleep(0)
            passes.append(len(done))

    asyncio.run(main())
    assert len(done) == 1000 and len(set(done[: 20 * 7])) == 20
    assert max(b - a for a, b in itertools.pairwise(passes)) <= 7


def test_a_server_too_busy_for_the_health_check_is_up_while_it_sends(start, monkeypatch):
    pair, is_over = start(lambda _: said(HEALTHY)), threading.Event()
    pair.ask(True)
    monkeypatch.setattr(Handler, "do_GET", lambda _: is_over.wait(PATIENCE))
    try:
        assert requests.get(f"{pair.url}/ihtox/health").status_code == 200
        monkeypatch.setattr("ihtox_eval.proxy.upstream._GET_SECONDS", 0.05)
        assert requests.get(f"{pair.url}/ihtox/health").status_code == 503
    finally:
        is_over.set()


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes a certificate")
def test_streams_over_tls_that_end_between_two_reads_hold_up_no_others(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    together = threading.Barrier(count := 2 * GATHERING_STREAMS, timeout=PATIENCE)

    def answer(handler):
        """It has no length, so only closing the connection ends it."""
        body = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        handler.start(200, "text/event-stream")
        together.wait()
        for delta in said(HEALTHY)[: body["max_tokens"]]:
            chunk = {"id": "r1", "choices": [{"index": 0, "delta": delta}]}
            handler.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            time.sleep(0.04)
        handler.wfile.write(b"data: [DONE]\n\n")
        with contextlib.suppress(OSError):
            handler.connection.unwrap()

    def read(url, tokens):
        body = CHAT | {"stream": True, "max_tokens": tokens}
        return requests.post(f"{url}/chat/completions", json=body, timeout=PATIENCE).text

    monkeypatch.setattr(Handler, "do_POST", answer)
    with streaming() as server:
        accept = server.get_request
        server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("", 0))
        with (
            running(server.url.replace("http", "https")) as (_, url),
            ThreadPoolExecutor(count) as pool,
        ):
            streams = list(pool.map(read, [url] * count, range(20, 20 + count)))
    assert [text.count("data: ") for text in streams] == list(range(21, 21 + count))


@pytest.mark.parametrize("status", [403, 503])
def test_requests_do_not_queue_for_a_list_of_models_that_is_refused(start, monkeypatch, status):
    pair, asked = start(lambda _: said("Hi")), []

    def refuse(handler):
        if not asked:
            until(lambda: pair.metrics()["ihtox_requests_running"] == 8)
        asked.append(handler.path)
        handler.answer(status, {})

    monkeypatch.setattr(Handler, "do_GET", refuse)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: pair.ask(False).text, range(8))) == {"Hi"}
    assert asked == ["/v1/models"]
    pair.ask(False)  # its key may be a better one
    assert len(asked) == 2
