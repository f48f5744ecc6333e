"""`ihtox guard`: starting it, and its settings."""

import socket
import sys

import pytest
import typer
from streaming_server import MENDED

from ihtox_eval import Variant
from ihtox_eval.cli import _build_app
from ihtox_eval.remedies.settings_file import write_settings

UPSTREAM = ("--upstream", "http://127.0.0.1:8000/v1")


def saved(tmp_path, **settings):
    write_settings(path := tmp_path / "settings.json", Variant(**settings), "tiny", "abc")
    return path


@pytest.mark.parametrize(("kind", "name"), [("llamacpp", "repeat"), ("vllm", "repetition")])
def test_a_files_penalties_become_fields_under_the_guards_own(start, tmp_path, kind, name):
    file = saved(
        tmp_path, guard=True, guard_penalty=1.5, repetition_penalty=1.1, presence_penalty=1
    )
    pair = start(kind=kind, file=file)
    assert pair.ask(False, presence_penalty=0.5).text == MENDED
    sent = [(body[f"{name}_penalty"], body["presence_penalty"]) for body in pair.server.bodies]
    assert sent == [(1.1, 0.5), (1.65, 0.5)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"clock": "loop"}, "descaling, and a proxy cannot scale attention heads"),
        ({"no_repeat_ngram_size": 3}, "no_repeat_ngram, and a proxy cannot edit logits"),
        ({"cut": True}, "use cut"),
    ],
)
def test_settings_that_need_the_model_are_refused_by_name(ihtox, tmp_path, settings, words):
    status, _, errors = ihtox("guard", *UPSTREAM, "--settings", saved(tmp_path, **settings))
    assert status == 2 and words in errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--upstream", "localhost:8000"), "must be an address"),
        (("--upstream", "http://ann:hunter22@localhost/v1"), "takes no password"),
        ((*UPSTREAM, "--set", "guard_rewinds"), "NAME=VALUE"),
        ((*UPSTREAM, "--set", "guard_rewinds=99"), "guard_rewinds='99'"),
        ((*UPSTREAM, "--set", "guard=false"), "--observe"),
    ],
)
def test_bad_arguments_get_one_message(ihtox, arguments, words):
    status, _, errors = ihtox("guard", *arguments)
    assert status == 2 and words in errors and "hunter22" not in errors


def test_a_port_in_use_and_a_missing_extra_are_named(ihtox, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Cannot listen" in ihtox("guard", *UPSTREAM, "--port", port)[2]
    itself = ("--upstream", f"http://localhost:{port}", "--port", port)
    assert "the proxy itself" in ihtox("guard", *itself)[2]
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert 'pip install "ihtox-eval[proxy]"' in ihtox("guard", *UPSTREAM)[2]


def test_every_option_can_come_from_the_environment_and_a_flag_wins(ihtox, monkeypatch):
    for option in typer.main.get_command(_build_app()).commands["guard"].params:
        assert option.envvar == "IHTOX_" + option.opts[0][2:].upper().replace("-", "_")
    served = []
    monkeypatch.setattr("ihtox_eval.proxy.serving.serve", lambda o, _: served.append(o) or 0)
    given = {"UPSTREAM": UPSTREAM[1], "PORT": "0", "PROBE": "false", "HOLD_CALLS": "1"}
    given |= {"DRAIN": "7", "WORKERS": "3", "SET": "guard_rewinds=2 guard_fails=true"}
    for name, value in given.items():
        monkeypatch.setenv(f"IHTOX_{name}", value)
    assert ihtox("guard", "--workers", 2)[0] == 0
    (options,) = served
    assert (options.probe, options.hold_calls, options.drain, options.workers) == (
        False,
        True,
        7,
        2,
    )
    assert options.variant == Variant(guard=True, guard_rewinds=2, guard_fails=True)
    monkeypatch.setenv("IHTOX_DRAIN", "soon")
    status, _, errors = ihtox("guard")
    assert status == 2 and "IHTOX_DRAIN" in errors
