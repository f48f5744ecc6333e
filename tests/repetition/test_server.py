"""The tasks through lm-eval's API clients and a real `transformers serve`, against `hf`."""

import os
import re
import subprocess
import sys
import time

import pytest
from harness import stock
from lm_eval import evaluate
from lm_eval.api.registry import get_model
from lm_eval.tasks import TaskManager
from tiny import save_checkpoint, tiny_model

from ihtox_eval.model_wrappers.served import ServedLM
from ihtox_eval.remedies.variant import Variant

_STARTED = re.compile(r"Uvicorn running on (http://127\.0\.0\.1:\d+)")


@pytest.fixture
def served(tmp_path):
    """A tiny checkpoint's folder, and the address that serves it."""
    model = tiny_model(num_hidden_layers=1)
    model.generation_config.update(do_sample=True, repetition_penalty=1.5)
    folder, log = save_checkpoint(tmp_path / "model", model), tmp_path / "server.log"
    # Port 0 lets the system choose, so that parallel test runs cannot collide.
    options = ["--host", "127.0.0.1", "--port", "0", "--device", "cpu", "--dtype", "float32"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "transformers.cli.transformers", "serve", folder, *options],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
        )
    try:
        deadline = time.monotonic() + 180
        while not (started := _STARTED.search(log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield folder, started[1]
    finally:
        server.terminate()  # it stops the model's process itself
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def answers(lm, arguments, task, chat, **settings):
    """Each document's text and scores."""
    metadata = arguments | {"words": ["x"], "prefill": 0 if chat else 8}
    loaded = TaskManager(include_defaults=False, metadata=metadata).load([task])
    loaded["tasks"][task].set_config("generation_kwargs", settings, update=True)
    samples = evaluate(lm, loaded, limit=2, apply_chat_template=chat)["samples"][task]
    return [(s["doc_hash"], s["resps"][0][0], [s[name] for name in s["metrics"]]) for s in samples]


@pytest.mark.thorough
def test_a_served_model_gives_the_texts_and_scores_of_hf(served, caplog):
    folder, address = served
    local = stock(folder)
    text = {"base_url": f"{address}/v1/completions", "tokenized_requests": False}
    plain = {"max_gen_toks": 48, "frequency_penalty": 0}  # or the checkpoint's penalty applies
    chat = {"base_url": f"{address}/v1/chat/completions"}
    for name, client in {"local-completions": text, "local-chat-completions": chat}.items():
        arguments = client | {"model": folder, "tokenizer": folder, "max_retries": 1}
        remote, is_chat = get_model(name)(**arguments), client is chat

        expected = answers(local, {"pretrained": folder}, "repetition_16", is_chat)
        assert len(expected[0][1]) > 50
        assert answers(remote, arguments, "repetition_16", is_chat, frequency_penalty=0) == expected
        if is_chat:  # the server obeys the checkpoint's penalty, as the warning says
            assert answers(remote, arguments, "repetition_16", is_chat) != expected
            assert "frequency_penalty=0" in caplog.text

        expected = answers(local, {}, "loops_open", is_chat, max_gen_toks=48)
        assert answers(remote, arguments, "loops_open", is_chat, **plain) == expected

    remote = ServedLM(address, max_retries=1)
    assert answers(remote, {}, "loops_open", True, **plain) == expected
    reasons = [
        remote.engine.why_not_run(Variant(**{name: 1.5}))
        for name in ("frequency_penalty", "presence_penalty", "repetition_penalty")
    ]
    assert reasons[:2] == [None, "the server ignores presence_penalty"]
    assert reasons[2].startswith("the server refuses repeat_penalty (HTTP 422")
