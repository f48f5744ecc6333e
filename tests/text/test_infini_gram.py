"""`ihtox vocab --infini-gram` against a stand-in on loopback. No test asks the live service."""

import json
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tiny import byte_tokenizer

from ihtox_eval.errors import InputError
from ihtox_eval.text.corpus import infinigram
from ihtox_eval.text.corpus.infinigram import infini_gram_counts
from ihtox_eval.text.frequencies import read_counts

COUNTS = {f"w{rank}": 3 * 10**10 // (rank + 1) for rank in range(100)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        word = request.pop("query")
        self.server.asked.append(word)
        reply = self.server.fault(word)
        if request != {"index": "v4_rpj_llama_s4", "query_type": "count"}:
            reply = 400, '{"error": "Invalid index"}'
        status, body = reply or (200, json.dumps({"count": COUNTS.get(word, 0), "approx": False}))
        if status:  # else hang up
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """`server.fault(word)` may return a status and a body to send in place of the count."""
    monkeypatch.setattr(infinigram, "_FIRST_WAIT_SECONDS", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.asked, server.fault = [], lambda word: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def command(server, tmp_path):
    (words := tmp_path / "words.txt").write_text("\n".join([*COUNTS, "unseen", "w1 OR w2"]))
    return ["vocab", "--infini-gram", "--url", server.url, "--dictionary", words, "-o", tmp_path]


def test_the_command_ranks_the_answers_and_sends_no_operator(ihtox, server, command, tmp_path):
    status, out, errors = ihtox(*command, "--percent", 2, "--json")
    result = json.loads(out)
    assert (status, result["common"], result["rare"]) == (0, ["w0", "w1"], ["w98", "w99"])
    assert read_counts(tmp_path / "counts.tsv") == COUNTS | {"unseen": 0}
    assert Counter(server.asked) == Counter([*COUNTS, "unseen"])
    assert "w1 OR w2" in errors


def test_without_a_dictionary_the_words_are_the_tokenizers(ihtox, server, tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([" w3", " w7", "w9", " AND"])
    tokenizer.save_pretrained(tmp_path)
    options = ["--url", server.url, "--tokenizer", tmp_path, "-o", tmp_path]
    assert ihtox("vocab", "--infini-gram", *options)[0] == 0
    assert sorted(server.asked) == ["w3", "w7"]


@pytest.mark.parametrize(
    "fault",
    [
        (500, "Internal error"),
        (429, ""),
        (None, ""),
        (200, "<html>"),
        (200, '{"error": "busy", "count": 0}'),
        (200, '{"count": 5, "approx": true}'),
        (200, '{"count": "5"}'),
        (200, "{}"),
    ],
)
def test_a_failure_is_retried_and_never_becomes_a_count(server, tmp_path, fault):
    server.fault = lambda word: fault if len(server.asked) <= 4 else None
    with pytest.raises(InputError, match="no count for 'w5'"):
        infini_gram_counts(["w5"], tmp_path / "saved", url=server.url, retries=1)
    assert len(server.asked) == 2
    counts = infini_gram_counts(["w5"], tmp_path / "saved", url=server.url, retries=2)
    assert counts == {"w5": COUNTS["w5"]}


def test_answers_before_a_lasting_failure_are_kept(ihtox, server, command, tmp_path):
    server.fault = lambda word: (503, "") if word == "w10" else None
    assert ihtox(*command)[0] == 2
    assert not (tmp_path / "rare.txt").exists()
    saved = json.loads((tmp_path / "infini-gram.json").read_text())
    assert saved["counts"] == dict(list(COUNTS.items())[:10])


def test_a_killed_run_resumes(ihtox, server, command, tmp_path):
    reached, killed = threading.Event(), threading.Event()

    def stall(word):
        if word == "w80":
            reached.set()
            killed.wait(60)
            return None, ""
        return None

    server.fault = stall
    program = [sys.executable, "-c", "from ihtox_eval.cli import main; main()"]
    with subprocess.Popen([*program, *map(str, command)]) as process:
        try:
            assert reached.wait(60)
        finally:
            process.kill()
            killed.set()
    server.fault = lambda word: None
    assert ihtox(*command)[0] == 0
    assert read_counts(tmp_path / "counts.tsv") == COUNTS | {"unseen": 0}
    assert all(server.asked.count(f"w{rank}") == 1 for rank in range(64))


def test_a_wrong_index_fails_at_once_and_counts_of_two_sources_never_mix(server, tmp_path):
    saved = tmp_path / "saved"
    with pytest.raises(InputError, match="Invalid index"):
        infini_gram_counts(["w1"], saved, url=server.url, index="other")
    assert server.asked == ["w1"]
    infini_gram_counts(["w1"], saved, url=server.url)
    for other in ({"url": server.url, "index": "other"}, {"url": server.url + "other"}):
        with pytest.raises(InputError, match="holds counts from v4_rpj_llama_s4"):
            infini_gram_counts(["w1"], saved, **other)
    saved.write_text(saved.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match=r"cannot resume.*format_version=2"):
        infini_gram_counts(["w1"], saved, url=server.url)
